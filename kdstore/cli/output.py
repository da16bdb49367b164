"""Results on stdout: named columns, a chunk at a time, as a table, CSV, JSON or JSON Lines."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

import click
import numpy as np

from kdstore import Store
from kdstore.cli.options import gathered
from kdstore.cli.table import Table
from kdstore.cli.terminal import emit
from kdstore.files import text_out

Chunk = dict[str, Any]
"""Columns by name, each an array or a list."""

_MOST_AXES_IN_A_TABLE = 4
_OWN_COLUMNS = frozenset({"query", "query_id", "rank", "id", "distance", "label", "value"})
_MEASURED = frozenset({"distance", "share", "accuracy", "rmse", "precision", "recall"})

# The verb receives `detail`: keyword arguments for `Layout`.
detail_options = gathered(
    "detail",
    with_coords=click.option(
        "--with-coords/--no-coords",
        "with_coords",
        default=None,
        help="Show the coordinates of the points found.",
    ),
    meta=click.option("--with-meta/--no-meta", "meta", default=None, help="Show their meta."),
)


def chosen(form: str | None) -> str:
    """The format that was asked for, or else the one that suits stdout."""
    return form or ("table" if sys.stdout.isatty() else "csv")


class Layout:
    """Which columns show a store's points. Only JSON nests `point` and `meta`."""

    def __init__(
        self, store: Store, form: str, with_coords: bool | None = None, meta: bool = True
    ) -> None:
        self.nested = form in ("json", "jsonl")
        self.label = self.nested or store.labelled > 0
        self.value = self.nested or store.valued > 0
        if with_coords is None:
            with_coords = self.nested or (form == "table" and store.dims <= _MOST_AXES_IN_A_TABLE)
        self.coords, self.meta = with_coords, meta
        taken = set(_OWN_COLUMNS)
        self.axes = [_free(name, "point.", taken) for name in axis_names(store)]
        self.keys = {_free(key, "meta.", taken): key for key in store.fields}

    def columns(self, found: Any) -> Chunk:
        """What follows the id and distance of flat results or records.

        Points and meta cost a read of the file, so they are touched only if they are shown.
        """
        chunk: Chunk = {}
        if self.label:
            chunk["label"] = found.labels
        if self.value:
            chunk["value"] = found.values
        if self.coords and self.nested:
            chunk["point"] = found.points
        elif self.coords:
            chunk |= zip(self.axes, found.points.T, strict=True)
        if self.meta:
            metas = found.meta if self.keys else [{}] * (len(found.ids) * self.nested)
            if self.nested:
                chunk["meta"] = metas
            else:
                chunk |= {name: [m.get(key) for m in metas] for name, key in self.keys.items()}
        return chunk


def axis_names(store: Store) -> Sequence[str]:
    return store.axes or [f"x{axis + 1}" for axis in range(store.dims)]


def _free(name: str, prefix: str, taken: set[str]) -> str:
    """Claim a column name, so that a meta key called `rank` can't hide the rank."""
    while name in taken:
        name = prefix + name
    taken.add(name)
    return name


def write(chunks: Iterable[Chunk], form: str, unit: str = "") -> None:
    """Write chunks that all have the same columns. Tables head distances with `unit`."""
    table = None
    begun = False
    for chunk in chunks:
        names, columns = list(chunk), list(chunk.values())
        if form == "csv":
            emit(("" if begun else text_out.csv_header(names)) + text_out.csv_rows(columns))
            begun = True
        elif form == "jsonl":
            emit(text_out.jsonl_rows(names, columns))
        elif form == "json":
            if objects := text_out.json_objects(names, columns):
                emit((",\n" if begun else "[\n") + ",\n".join(objects))
                begun = True
        else:
            table = table or Table([_heading(name, unit) for name in names])
            lists = [c.tolist() if isinstance(c, np.ndarray) else c for c in columns]
            emit(table.lines(lists, [name in _MEASURED or name[:2] == "p(" for name in names]))
    if form == "json":
        emit("\n]\n" if begun else "[]\n")


def _heading(name: str, unit: str) -> str:
    return f"{name} ({unit})" if unit and name in ("distance", "radius") else name


def write_object(value: dict[str, Any]) -> None:
    """Write one JSON object, on one line so that it is JSON Lines too."""
    emit(text_out.to_json(value) + "\n")


def as_columns(rows: Sequence[Sequence[Any]], names: Sequence[str]) -> Chunk:
    return {name: [row[at] for row in rows] for at, name in enumerate(names)}
