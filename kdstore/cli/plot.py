"""The `plot` verb, and the image file that it and `tune --plot` write."""

import io
from pathlib import Path
from typing import Any

import click

from kdstore.cli.options import (
    NUMBERS,
    StoreFile,
    point_option,
    rule_options,
    store_argument,
    where_option,
)
from kdstore.cli.parsing import parse_axis, parse_point, parse_where
from kdstore.cli.terminal import note, progress
from kdstore.errors import ExistsError, InputError, NotFoundError, require

_FORMATS = ("png", "svg", "pdf", "jpg")
_DPI = 150
_DEFAULT_SIZE = (1500, 1000)
_SIZES = range(300, 8001)


class Picture:
    """A figure bound for a file. What could be wrong with the file is found before any work."""

    def __init__(self, path: str, store_file: StoreFile, size: Any = _DEFAULT_SIZE) -> None:
        self.path = Path(path)
        self.format = self.path.suffix[1:].lower()
        if self.format not in _FORMATS:
            raise InputError(f"{path} is no image's name; end it in .{', .'.join(_FORMATS)}")
        if not self.path.parent.is_dir():
            raise NotFoundError(f"there is no folder {self.path.parent} for the image")
        store = Path(store_file.path)
        if self.path.exists() and store.exists() and self.path.samefile(store):
            raise ExistsError(f"{path} is the store itself; give the image another name")
        figure = require("matplotlib.figure", "plot").Figure
        self.figure = figure([pixels / _DPI for pixels in size], _DPI, layout="compressed")
        self.ax = self.figure.subplots()

    def draw_tuning(self, tuning: Any) -> None:
        from kdstore.plot import plot_tuning

        plot_tuning(self.ax, tuning)
        self.save()

    def save(self) -> None:
        image = io.BytesIO()  # so that a failure to draw leaves no half file
        self.figure.savefig(image, format=self.format, bbox_inches="tight")
        self.path.write_bytes(image.getvalue())
        note(f"wrote {self.path}")


def _size(ctx: click.Context, param: click.Parameter, text: str) -> list[int]:
    sides = [click.INT(side, param, ctx) for side in text.lower().split("x")]
    if len(sides) != 2 or not all(side in _SIZES for side in sides):
        raise click.BadParameter(f"give WIDTHxHEIGHT, each from {_SIZES[0]} to {_SIZES[-1]}.")
    return sides


@click.command()
@store_argument
@click.option(
    "-o", "--output", required=True, type=click.Path(), metavar="IMAGE", help=", ".join(_FORMATS)
)
@click.option("--axes", metavar="X,Y", help="By name, or by number from 1.  [default: 1,2]")
@click.option(
    "--window", type=NUMBERS, metavar="LEFT,RIGHT,BOTTOM,TOP", help="The part of the plane to show."
)
@where_option
@click.option(
    "--color", type=click.Choice(["label", "value"]), help="[default: label, if there is one]"
)
@click.option(
    "--splits",
    type=click.IntRange(0, 12),
    is_flag=False,
    flag_value=6,
    default=0,
    metavar="[LEVELS]",
    help="Draw the tree's splitting lines, 6 levels deep unless told.",
)
@point_option
@click.option("--regions", is_flag=True, help="Tint the plane by what is predicted there.")
@rule_options
@click.option("--tune", is_flag=True, help="Instead, draw leave-one-out score against k, up to -k.")
@click.option(
    "--size",
    default="{}x{}".format(*_DEFAULT_SIZE),
    show_default=True,
    callback=_size,
    metavar="WxH",
    help="The most pixels across and up.",
)
def plot(
    store_file: StoreFile,
    output: str,
    axes: str | None,
    where: tuple[str],
    point: str | None,
    rule: dict[str, Any],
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
    picture = Picture(output, store_file, size)
    with store_file.snapshot() as store:
        conditions = parse_where(where, store)
        if tune:
            if "k" in rule:
                rule["k"] = range(1, min(rule["k"], len(store) + 1) + 1)
            with progress("tuning", "points") as report:
                tuning = store.tune(
                    **rule, target=layers["color"], where=conditions, progress=report
                )
            picture.draw_tuning(tuning)
            return

        from kdstore.plot import plot_store

        plot_store(
            picture.ax,
            store,
            axes=None if axes is None else [parse_axis(axis, store) for axis in axes.split(",")],
            where=conditions,
            query=None if point is None else parse_point(point, store),
            **layers,
            **rule,
        )
    picture.save()
