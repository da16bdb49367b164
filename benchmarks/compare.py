"""Compare two saved runs row by row: `python -m benchmarks.compare old.json new.json`."""

import argparse
import json
from pathlib import Path
from typing import Any

from benchmarks.harness import show

Row = dict[str, Any]
HEADER = "| suite | measure | old | new | change | beside the other |\n|---|---|--:|--:|--:|--:|"


def _rows(path: Path) -> dict[tuple[str, str], Row]:
    suites = json.loads(path.read_text())["suites"]
    return {(suite, name): row for suite, rows in suites.items() for name, row in rows.items()}


def _figure(row: Row | None) -> str:
    return show(row["value"], row["unit"]) if row else "not run"


def _changes(old: Row | None, new: Row | None) -> tuple[str, str]:
    """The new figure over the old: as it is, and with each divided by its peer's or baseline's."""
    if not (old and new):
        return "", ""
    if isinstance(old["value"], str) or not old["value"]:
        return "same" if old["value"] == new["value"] else "differs", ""
    change = new["value"] / old["value"]
    if "other" not in old or "other" not in new:
        return show(change, "x"), ""
    return show(change, "x"), show(change * old["other"] / new["other"], "x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.compare", description=__doc__)
    parser.add_argument("old", type=Path)
    parser.add_argument("new", type=Path)
    options = parser.parse_args()
    old_rows, new_rows = _rows(options.old), _rows(options.new)
    print(HEADER)
    for key in old_rows | new_rows:
        pair = old_rows.get(key), new_rows.get(key)
        print("|", " | ".join([*key, *map(_figure, pair), *_changes(*pair)]), "|")
