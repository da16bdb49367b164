"""The `points` table, read and written a column at a time."""

import functools
import json
import operator
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import sqlalchemy as sa

from kdstore.storage import hot
from kdstore.storage.database import Database
from kdstore.storage.schema import points
from kdstore.storage.where import Condition, Filter, clauses
from kdstore.typing import Array

Columns = dict[str, Sequence[Any]]
TEXTS = ("name", "label", "meta")  # the columns whose size is not known
PAGE_ROWS, PAGE_BYTES = 50_000, 4 << 20
IDS_A_PASS = 500_000
ROWS_A_STATEMENT = 128  # far fewer statements to run, and still quick to compile
LOWEST_ID, HIGHEST_ID = -(2**63), 2**63 - 1


class Clash(Exception):
    """An id or name is taken. Rows before it may have been inserted."""


_SPAN = sa.select(
    *(
        sa.select(sa.func.ifnull(end(points.c.id), 0)).scalar_subquery()
        for end in (sa.func.min, sa.func.max)
    )
)


@functools.cache
def _in_table_order(*names: str) -> tuple[str, ...]:
    return tuple(column.name for column in points.c if column.name in names)


def _columns(names: tuple[str, ...], rows: list[Any]) -> Columns:
    if 0 < len(rows) < 1000:  # for many, `zip` would keep the garbage collector busy
        return dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))
    return {name: [row[i] for row in rows] for i, name in enumerate(names)}


def _json(items: Sequence[Any]) -> str:
    """A list of ids as JSON. Python's own spelling of ints is that, and is quicker to get."""
    return (
        repr(items)
        if type(items) is list and items and type(items[0]) is int
        else json.dumps(items)
    )


def pick(columns: Columns, rows: Sequence[int]) -> Columns:
    """Some rows of each column."""
    return {name: [items[i] for i in rows] for name, items in columns.items()}


def as_runs(keys: Array) -> Array:
    """Distinct, ascending numbers as the first and last of each run, one run after another."""
    if len(keys) < 2:
        return keys.repeat(2)
    breaks = (keys[1:] != keys[:-1] + 1).nonzero()[0]
    return np.column_stack([keys[np.append(0, breaks + 1)], keys[np.append(breaks, -1)]]).ravel()


def blobs(coords: Array) -> list[bytes]:
    """Points as the `coords` column holds them."""
    if len(coords) == 1:
        return [coords.tobytes()]
    return coords.view(f"V{coords.shape[1] * coords.itemsize}").ravel().tolist()


def _insert_runs(db: Database, columns: Columns, coords: Array, stamp: int) -> None:
    """Insert whole statements of rows."""
    ids, step = columns["id"], ROWS_A_STATEMENT
    # SQLite appends sooner to a table whose next id it chooses itself.
    counts_on = isinstance(ids, range) and ids[0] == span(db)[1] + 1
    names = tuple(name for name in columns if not (name == "id" and counts_on))
    data, size, width = coords.reshape(-1).view(np.uint8).data, coords[0].nbytes, len(names)
    flat: list[Any] = [None] * (width * len(coords))
    for i, name in enumerate(names):
        flat[i::width] = columns[name]
    runs = (
        [
            stamp,
            bytearray(data[at * size : (at + step) * size]),
            *flat[at * width : (at + step) * width],
        ]
        for at in range(0, len(coords), step)
    )
    db.run_many(hot.insert_points(names, step, size), runs)


def insert(db: Database, columns: Columns, coords: Array, stamp: int) -> None:
    """Insert rows that have these coordinates, which are in C order."""
    count = len(coords)
    first = count if count < 4 * ROWS_A_STATEMENT else (count - 1) % ROWS_A_STATEMENT + 1
    head = {name: cells[:first] for name, cells in columns.items()}
    head |= {"coords": blobs(coords[:first]), "stamp": [stamp] * first}
    names = _in_table_order(*head)
    try:
        db.run_many(hot.insert_point(names), zip(*(head[name] for name in names), strict=True))
        if first < count:
            _insert_runs(
                db, {name: cells[first:] for name, cells in columns.items()}, coords[first:], stamp
            )
    except sqlite3.IntegrityError as error:
        raise Clash from error


def update(db: Database, ids: Sequence[int], columns: Columns) -> None:
    names = _in_table_order(*columns)
    db.run_many(hot.update_points(names), zip(*(columns[name] for name in names), ids, strict=True))


def delete(db: Database, ids: Sequence[int]) -> None:
    db.run(hot.delete_points(), [_json(ids)])


def rows(db: Database, names: tuple[str, ...], by: str, wanted: Sequence[Any]) -> list[Any]:
    """`select`, as a tuple for each row."""
    return db.run(hot.select_points(names, by), [_json(wanted)])


def select(db: Database, names: tuple[str, ...], by: str, wanted: Sequence[Any]) -> Columns:
    """The rows whose column `by` is among `wanted`, each once, in the order of their ids."""
    return _columns(names, rows(db, names, by, wanted))


def cells(db: Database, name: str, ids: list[int]) -> dict[int, Any]:
    """One column of some rows, by their ids."""
    return dict(rows(db, ("id", name), "id", ids))


def span(db: Database) -> tuple[int, int]:
    """The lowest and highest id."""
    low, high = db.execute(_SPAN)[0]
    return low, high


def page_rows(dims: int) -> int:
    """How many rows to read at a time, if they hold little text."""
    return min(PAGE_ROWS, 4 * PAGE_BYTES // (8 * dims))


def _text_budget(names: tuple[str, ...], budget: float) -> Callable[[list[Any]], bool]:
    """A test of whether the rows shown to it so far hold `budget` bytes of text."""
    texts = [operator.itemgetter(i) for i, name in enumerate(names) if name in TEXTS]

    def is_full(rows: list[Any]) -> bool:
        nonlocal budget
        for text in texts:
            budget -= sum(map(operator.length_hint, filter(None, map(text, rows))))
        return budget <= 0

    return is_full


def matching_ids(db: Database, where: Filter | None) -> Iterator[Array]:
    """The ids that match, in long runs: SQLite reads the filter's lists anew for each."""
    low, high = span(db)
    in_span = points.c.id.between(sa.bindparam("low"), high)
    page = sa.select(points.c.id).where(*clauses(where), in_span).order_by(points.c.id)
    # One text is far quicker to fetch than a row for each.
    as_text = sa.select(sa.func.group_concat(page.limit(IDS_A_PASS).subquery().c.id))
    while low <= high and (text := db.execute(as_text, {"low": low})[0][0]):
        ids = np.sort(np.fromstring(text, np.int64, sep=","))
        low = int(ids[-1]) + 1 if len(ids) == IDS_A_PASS else high + 1
        yield ids


def pages_of(
    db: Database, names: tuple[str, ...], ids: Array, size: int, budget: float = PAGE_BYTES
) -> Iterator[Columns]:
    """The rows with these ascending ids, in pages of `size` rows or about `budget` bytes."""
    step = size
    while len(ids):
        asked = ids[:step].tolist()
        rows = db.run_until(
            hot.select_points(names, "id"), [_json(asked)], size, _text_budget(names, budget)
        )
        done = int(ids.searchsorted(rows[-1][0], "right")) if rows else len(asked)
        ids, step = ids[done:], min(2 * done, size)
        if rows:
            yield _columns(names, rows)


def pages(
    db: Database,
    names: tuple[str, ...],
    where: Filter | None,
    size: int,
    budget: float = PAGE_BYTES,
) -> Iterator[Columns]:
    """The matching rows in the order of their ids, which `names` must begin with.

    No cursor stays open between pages, and rows added past the last id are not met.
    """
    if where is not None:
        for ids in matching_ids(db, where):
            yield from pages_of(db, names, ids, size, budget)
        return
    low, high = span(db)
    while low <= high:
        rows = db.run_until(hot.select_page(names), [low, high], size, _text_budget(names, budget))
        if not rows:
            return
        yield _columns(names, rows)
        low = rows[-1][0] + 1


def matching(db: Database, where: Filter | None, among: Sequence[int]) -> set[int]:
    """Those of some ids that match."""
    if not among:
        return set()
    listed_ids = Condition("id", None, "in", (("number", tuple(among)),))
    listed = tuple((*each, listed_ids) for each in (((),) if where is None else where))
    return {key for ids in matching_ids(db, listed) for key in ids.tolist()}


def count(db: Database, where: Filter | None) -> int:
    return db.execute(sa.select(sa.func.count()).select_from(points).where(*clauses(where)))[0][0]


def widen(db: Database, target: str, source: str, stamp: int) -> None:
    """Set a column to another, as text."""
    db.execute(
        sa.update(points).values({target: sa.cast(points.c[source], sa.Text), "stamp": stamp})
    )
