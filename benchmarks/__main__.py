"""Run benchmark suites, and print each as a Markdown table."""

import argparse
import importlib
import json
import os
import sys
import tempfile
import traceback
from pathlib import Path
from typing import Any

MODULES = (
    "cases",
    "search",
    "learning",
    "graphs",
    "change",
    "live",
    "tables",
    "history",
    "sweep",
    "processes",
)


def choose_kdstore() -> argparse.ArgumentParser:
    """Settle which kdstore is timed, and how. This must come before it is imported."""
    parser = argparse.ArgumentParser("python -m benchmarks", add_help=False, allow_abbrev=False)
    parser.add_argument("--checkout", type=Path, metavar="DIR", help="time the kdstore in DIR")
    parser.add_argument("--avx2", action="store_true", help="hold Numba to AVX2, on x86-64")
    options = parser.parse_known_args()[0]
    if options.avx2:
        # With no list of features, Numba would add this machine's own to Haswell's.
        os.environ.update(NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES="+avx2")
    if checkout := options.checkout:
        if not (checkout / "kdstore/__init__.py").is_file():
            parser.error(f"{checkout} has no kdstore package; give the top of a clone")
        sys.path.insert(0, str(checkout.resolve()))
        # Child processes would otherwise find the kdstore in the working folder first.
        os.environ.update(PYTHONPATH=sys.path[0], PYTHONSAFEPATH="1")
    os.environ["KDSTORE_JIT"] = "always"
    return parser


def parse(suites: dict[str, Any], parent: argparse.ArgumentParser) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description="Time kdstore and its peers on the same work, and check the answers.",
        epilog="suites:\n" + "\n".join(f"  {name:9} {s.__doc__}" for name, s in suites.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        parents=[parent],
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help="default: all")
    add("--data", type=Path, metavar="DIR", help="the real data that benchmarks/README.md lists")
    add("--quick", action="store_true", help="small sizes: checks answers; times mean nothing")
    add("--only", action="append", default=[], metavar="TEXT", help="rows with TEXT in the name")
    add("--json", type=Path, metavar="FILE", help="save the rows; others in FILE are kept")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(suites):
        parser.error(f"no suite {min(unknown)}; choose from {', '.join(suites)}")
    return options


def main() -> int:
    parent = choose_kdstore()
    from benchmarks.harness import HEADER, Run
    from benchmarks.machine import describe, start_scikit_learn

    start_scikit_learn()
    modules = [importlib.import_module(f"benchmarks.{name}") for name in MODULES]
    suites = {suite.__name__: suite for module in modules for suite in module.SUITES}
    options = parse(suites, parent)
    saved = {"suites": {}}
    if options.json and options.json.exists():
        saved = json.loads(options.json.read_text())
    saved["machine"] = describe()
    print("\n".join(f"- {name}: {text}" for name, text in saved["machine"].items()))
    failed = []
    for name in options.suites or suites:
        print(f"\n### {name}\n\n{suites[name].__doc__}\n\n{HEADER}", flush=True)
        with tempfile.TemporaryDirectory(prefix="kdstore-benchmark-") as folder:
            with Run(Path(folder), options.data, options.quick, options.only) as run:
                try:
                    suites[name](run)
                except Exception:
                    traceback.print_exc()
                    failed.append(name)
            saved["suites"].setdefault(name, {}).update(run.rows)
        if options.json:
            options.json.write_text(json.dumps(saved, indent=1))
    if failed:
        print(f"\nFailed, or gave a wrong answer: {', '.join(failed)}", file=sys.stderr)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
