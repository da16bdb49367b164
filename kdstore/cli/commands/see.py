"""The verbs that describe a store in text or in a picture: info, explain, tree and plot."""

from collections.abc import Iterator, Sequence
from typing import Any

import click

from kdstore import Store
from kdstore.cli import options
from kdstore.cli.options import FORMATS, NUMBERS, PATH, POSITIVE, Options
from kdstore.cli.output.formats import Output, as_columns, write, write_object
from kdstore.cli.output.image import DEFAULT_SIZE, IMAGE_FORMATS, ImageFile
from kdstore.cli.output.points import PointColumns
from kdstore.cli.output.reports import as_flags, spell_infinity, tuned
from kdstore.cli.output.table import file_size, name_value_lines
from kdstore.cli.output.terminal import counted, emit, emit_lines, note
from kdstore.cli.parsing import parse_axis, parse_point
from kdstore.typing import Where

_HANDLE_COUNTERS = ("nodes_loaded", "cache_bytes", "rows_written")
_STEP_FIELDS = ("kind", "node", "depth", "axis", "distance", "id", "loaded")
_MOST_LISTED = 8
_IMAGE_SIDES = range(300, 8001)


@click.command()
@options.store_snapshot
@options.output_format
def info(store: Store, form: str) -> None:
    """Show a store's size and settings.

    \b
    Example:
      kdstore info places.db
    """
    found = {**store.info(), "saved": spell_infinity(store.saved)}
    found |= {"classes": len(store.classes), "fields": list(store.fields)}
    if form == "table":
        emit(name_value_lines(dict(_readable(found))))
    elif form == "csv":
        write([{"name": list(found), "value": list(found.values())}], form)
    else:
        write_object(found)


def _readable(found: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in found.items():
        if name in _HANDLE_COUNTERS or value in (None, "", (), [], {}):
            continue
        if name in ("file_bytes", "history_bytes"):
            name, value = name.replace("bytes", "size"), file_size(value)
        elif name == "saved":
            name, value = "tuned", as_flags(value)
        elif isinstance(value, list | tuple):
            value = _listed(value, 3 * _MOST_LISTED)
        elif type(value) is int:
            value = f"{value:,}"
        yield name.replace("_", " "), value


def _listed(values: Sequence[Any], most: int = _MOST_LISTED) -> str:
    shown = [f"{value:.7g}" if isinstance(value, float) else str(value) for value in values[:most]]
    return ", ".join(shown + ["..."] * (len(values) > most))


@click.command()
@options.store_snapshot
@options.point
@options.k
@options.where
@options.p
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", *FORMATS]),
    default="text",
    help="Any but text gives one row a step.  [default: text]",
)
def explain(
    store: Store, point: str | None, k: int, where: Where, p: float | None, form: str
) -> None:
    """Show a search step by step.

    The steps are each descent, backtrack, improvement of the best distance, and pruned branch.

    \b
    Example:
      kdstore explain places.db --point 48.86,2.29
    """
    if point is None:
        raise click.UsageError("give the query with --point.")
    explained = store.explain(parse_point(point, store), k, p=p, where=where)
    if form == "text":
        emit_lines([*str(explained).split("\n"), ""])
        answer = PointColumns(Output(store, "table", None)).of_neighbors(
            explained.neighbors, queries={}
        )
        write([answer], "table", store.unit)
    else:
        write([as_columns(explained.steps, _STEP_FIELDS)], form, store.unit)


@click.command()
@options.store_snapshot
@click.option(
    "--depth", type=POSITIVE, default=4, show_default=True, metavar="N", help="Levels to show."
)
def tree(store: Store, depth: int) -> None:
    """Print the top of the tree.

    Haversine and cosine trees split unit vectors, so those are the coordinates shown.

    \b
    Example:
      kdstore tree places.db --depth 3
    """
    names = ("x", "y", "z") if store.lat_lon else store.axis_names
    emit_lines(_branch(store.outline(depth), names, depth))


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


def _size(ctx: click.Context, param: click.Parameter, text: str) -> list[int]:
    sides = [click.INT(side, param, ctx) for side in text.lower().split("x")]
    if len(sides) != 2 or not all(side in _IMAGE_SIDES for side in sides):
        raise click.BadParameter(
            f"give WIDTHxHEIGHT, each from {_IMAGE_SIDES[0]} to {_IMAGE_SIDES[-1]}."
        )
    return sides


@click.command()
@options.store_snapshot
@click.option(
    "-o", "--output", required=True, type=PATH, metavar="IMAGE", help=", ".join(IMAGE_FORMATS)
)
@click.option(
    "--axes",
    metavar="X,Y",
    help="By name, or by number from 1.  [default: 1,2, or the principal axes of 8 or more]",
)
@click.option(
    "--window", type=NUMBERS, metavar="LEFT,RIGHT,BOTTOM,TOP", help="The part of the plane to show."
)
@options.where
@click.option("--color", metavar="FIELD", help="[default: label, if there is one]")
@click.option("--names", metavar="FIELD", help="Beside the neighbours.  [default: name, or id]")
@click.option(
    "--splits",
    type=click.IntRange(0, 12),
    is_flag=False,
    flag_value=6,
    default=0,
    metavar="[LEVELS]",
    help="Draw the tree's splitting lines, 6 levels deep unless told.",
)
@options.point
@click.option("--regions", is_flag=True, help="Tint the plane by what is predicted there.")
@options.voting
@click.option("--tune", is_flag=True, help="Instead, draw leave-one-out score against k, up to -k.")
@click.option(
    "--size",
    default="{}x{}".format(*DEFAULT_SIZE),
    show_default=True,
    callback=_size,
    metavar="WxH",
    help="The most pixels across and up.",
)
def plot(
    store: Store,
    output: str,
    axes: str | None,
    where: Where,
    point: str | None,
    rule: Options,
    tune: bool,
    size: list[int],
    **layers: Any,
) -> None:
    """Draw the points, the tree's splits, a query, or the decision regions.

    With --point, the picture shows that query, its neighbours and the circle that holds them.

    \b
    Example:
      kdstore plot places.db -o world.png --splits
      kdstore plot places.db -o alps.svg --point 46.5,8.0 -k 7 --regions
    """
    image = ImageFile(output, size)
    if tune:
        if "k" in rule:
            rule["k"] = range(1, min(rule["k"], len(store) + 1) + 1)
        image.draw_tuning(tuning := tuned(store, **rule, target=layers["color"], where=where))
        if tuning.advice:
            note(tuning.advice)
        return

    from kdstore.plot import plot_store

    plot_store(
        image.ax,
        store,
        axes=None if axes is None else [parse_axis(axis, store) for axis in axes.split(",")],
        where=where,
        query=None if point is None else parse_point(point, store),
        **layers,
        **rule,
    )
    image.save()
