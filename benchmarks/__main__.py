"""Run benchmark suites, and print each as a Markdown table."""

import argparse
import json
import sys
import tempfile
import traceback
from pathlib import Path

from benchmarks import cases, change, learning, processes, search, sweep
from benchmarks.harness import HEADER, Run
from benchmarks.machine import describe
from kdstore.kernels import engine

SUITES = {
    suite.__name__: suite
    for module in (cases, search, learning, change, sweep, processes)
    for suite in module.SUITES
}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description="Time kdstore and its peers on the same work, and check the answers.",
        epilog="suites:\n" + "\n".join(f"  {name:9} {s.__doc__}" for name, s in SUITES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help="default: all")
    add("--data", type=Path, metavar="DIR", help="the real data that benchmarks/README.md lists")
    add("--quick", action="store_true", help="small sizes: checks answers; times mean nothing")
    add("--only", action="append", default=[], metavar="TEXT", help="rows with TEXT in the name")
    add("--json", type=Path, metavar="FILE", help="save the rows; others in FILE are kept")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no suite {min(unknown)}; choose from {', '.join(SUITES)}")
    return options


def main() -> int:
    options = parse()
    engine.mode = "always"
    saved = {"suites": {}}
    if options.json and options.json.exists():
        saved = json.loads(options.json.read_text())
    saved["machine"] = describe()
    print("\n".join(f"- {name}: {text}" for name, text in saved["machine"].items()))
    failed = []
    for name in options.suites or SUITES:
        print(f"\n### {name}\n\n{SUITES[name].__doc__}\n\n{HEADER}", flush=True)
        with tempfile.TemporaryDirectory(prefix="kdstore-benchmark-") as folder:
            with Run(Path(folder), options.data, options.quick, options.only) as run:
                try:
                    SUITES[name](run)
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
