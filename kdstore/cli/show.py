"""The verbs that describe a store in text: info, explain and tree."""

from collections.abc import Iterator, Sequence
from typing import Any

import click
import numpy as np

from kdstore.cli.options import (
    StoreFile,
    format_option,
    k_option,
    p_option,
    point_option,
    store_argument,
    where_option,
)
from kdstore.cli.output import Layout, as_columns, axis_names, chosen, write, write_object
from kdstore.cli.parsing import parse_point, parse_where
from kdstore.cli.queries import Queries
from kdstore.cli.search import hit_columns
from kdstore.cli.table import facts, file_size
from kdstore.cli.terminal import counted, emit, printable

_OF_THE_HANDLE = ("nodes_loaded", "cache_bytes", "rows_written")
_STEP_FIELDS = ("kind", "node", "depth", "axis", "distance", "id", "loaded")
_MOST_LISTED = 8


@click.command()
@store_argument
@format_option
def info(store_file: StoreFile, form: str) -> None:
    """Show a store's size and settings.

    \b
    Example:
      kdstore info places.db
    """
    with store_file.snapshot() as store:
        found: dict[str, Any] = store.info() | {
            "classes": len(store.classes),
            "fields": list(store.fields),
        }
    found["saved"] = spelled_rule(found["saved"] or {})
    form = chosen(form)
    if form == "table":
        emit(facts(dict(_readable(found))))
    elif form == "csv":
        write([{"name": list(found), "value": list(found.values())}], form)
    else:
        write_object(found)


def spelled_rule(rule: dict[str, Any]) -> dict[str, Any]:
    """JSON has no infinity, so that order or radius is given as the text `inf`."""
    return {name: "inf" if value == float("inf") else value for name, value in rule.items()}


def rule_flags(rule: dict[str, Any]) -> str:
    """A decision rule as it would be typed."""
    flags = {"k": "-k", "radius": "--radius", "p": "-p", "weights": "--weights"}
    return " ".join(
        f"{flag} {rule[name]}".removesuffix(".0")
        for name, flag in flags.items()
        if rule.get(name) is not None
    )


def _readable(found: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in found.items():
        if name in _OF_THE_HANDLE or value in (None, "", [], {}):
            continue
        if name == "file_bytes":
            name, value = "file size", file_size(value)
        elif name == "saved":
            name, value = "tuned", rule_flags(value)
        elif isinstance(value, list | tuple):
            value = _listed(value, 3 * _MOST_LISTED)
        elif type(value) is int:
            value = f"{value:,}"
        yield name.replace("_", " "), value


def _listed(values: Sequence[Any], most: int = _MOST_LISTED) -> str:
    shown = [f"{value:.7g}" if isinstance(value, float) else str(value) for value in values[:most]]
    return ", ".join(shown + ["..."] * (len(values) > most))


@click.command()
@store_argument
@point_option
@k_option
@where_option
@p_option
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "table", "csv", "json", "jsonl"]),
    default="text",
    help="Any but text gives one row a step.  [default: text]",
)
def explain(
    store_file: StoreFile, point: str | None, k: int, where: tuple[str], p: float | None, form: str
) -> None:
    """Show a search step by step.

    The steps are each descent, backtrack, improvement of the best distance, and pruned branch.

    \b
    Example:
      kdstore explain places.db --point 48.86,2.29
    """
    if point is None:
        raise click.UsageError("give the query with --point.")
    with store_file.snapshot() as store:
        query = parse_point(point, store)
        told = store.explain(query, k, p=p, where=parse_where(where, store))
        if form == "text":
            emit("".join(printable(line) + "\n" for line in str(told).split("\n")) + "\n")
            found = hit_columns(
                Queries(0, np.array([query])), told.neighbors, Layout(store, "table")
            )
            del found["query"]
            write([found], "table", store.unit)
        else:
            rows = [[getattr(step, name) for name in _STEP_FIELDS] for step in told.steps]
            write([as_columns(rows, _STEP_FIELDS)], form, store.unit)


@click.command()
@store_argument
@click.option(
    "--depth",
    type=click.IntRange(min=1),
    default=4,
    show_default=True,
    metavar="N",
    help="Levels to show.",
)
def tree(store_file: StoreFile, depth: int) -> None:
    """Print the top of the tree.

    Haversine and cosine trees split unit vectors, so those are the coordinates shown.

    \b
    Example:
      kdstore tree places.db --depth 3
    """
    with store_file.snapshot() as store:
        root = store.outline(depth)
        names = ("x", "y", "z") if store.lat_lon else axis_names(store)
    emit("".join(printable(line) + "\n" for line in _branch(root, names, depth)))


def _branch(node: Any, names: Sequence[str], depth: int) -> Iterator[str]:
    if node is None:
        yield "empty"
        return
    where = "" if node.point is None else f"({_listed([*map(float, node.point)])})"
    if node.axis is None:
        yield f"leaf {where}" if where else f"leaf of {counted(node.count, 'point')}"
        return
    leaves = "1 leaf" if node.leaves == 1 else f"{node.leaves:,} leaves"
    yield f"{names[node.axis]} = {node.point[node.axis]:.7g} at {where}, over {leaves}"
    if depth > 1:
        for child, first, rest in [(node.left, "├─ ", "│  "), (node.right, "└─ ", "   ")]:
            for at, line in enumerate(_branch(child, names, depth - 1)):
                yield (rest if at else first) + line
