"""The `points` table, read and written a column at a time."""

import functools
import itertools
import json
import operator
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import sqlalchemy as sa

from kdstore.storage.database import Database
from kdstore.storage.schema import constant, given, listed, points, statement
from kdstore.storage.where import Condition, compile_page

Columns = dict[str, Sequence[Any]]
Array = np.ndarray[Any, Any]
TEXTS = ("name", "label", "meta")  # the columns whose size is not known
PAGE_ROWS, PAGE_BYTES = 50_000, 4 << 20
IDS_A_PASS = 500_000
ROWS_A_STATEMENT = 128  # far fewer statements to run, and still quick to compile
LOWEST_ID, HIGHEST_ID = -(2**63), 2**63 - 1


class Clash(Exception):
    """An id or name is taken. Rows before it may have been inserted."""


@statement
def _insert(names: tuple[str, ...], rows: int) -> Any:
    # OR FAIL needs no statement journal; the caller's savepoint undoes a partial batch.
    return sa.insert(points).prefix_with("OR FAIL").values([{n: given() for n in names}] * rows)


@statement
def _update(names: tuple[str, ...]) -> Any:
    return sa.update(points).values({n: given() for n in names}).where(points.c.id == given())


@statement
def _select(names: tuple[str, ...], by: str) -> Any:
    return sa.select(*points.c[names]).where(points.c[by].in_(listed())).order_by(points.c.id)


@statement
def _delete() -> Any:
    return sa.delete(points).where(points.c.id.in_(listed()))


@statement
def _span() -> Any:
    ends = (sa.select(end(points.c.id)).scalar_subquery() for end in (sa.func.min, sa.func.max))
    return sa.select(*(sa.func.ifnull(end, constant(0)) for end in ends))


@statement
def _to_text(target: str, source: str) -> Any:
    return sa.update(points).values({target: sa.cast(points.c[source], sa.Text), "stamp": given()})


@functools.cache
def _in_table_order(*names: str) -> tuple[str, ...]:
    return tuple(column.name for column in points.c if column.name in names)


def _columns(names: tuple[str, ...], rows: list[Any]) -> Columns:
    return {name: [row[i] for row in rows] for i, name in enumerate(names)}


def pick(columns: Columns, rows: Sequence[int]) -> Columns:
    """Some rows of each column."""
    return {name: [items[i] for i in rows] for name, items in columns.items()}


def insert(db: Database, columns: Columns, stamp: int) -> None:
    columns = {**columns, "stamp": [stamp] * len(columns["id"])}
    names = _in_table_order(*columns)
    width, count = len(names), len(columns["id"])
    whole = count - count % ROWS_A_STATEMENT if count >= 8 * ROWS_A_STATEMENT else 0
    rest = [columns[name] for name in names]
    try:
        if whole:
            flat: list[Any] = [None] * (width * count)
            for i, column in enumerate(rest):
                flat[i::width], rest[i] = column, column[whole:]
            step = ROWS_A_STATEMENT * width
            runs = (flat[at : at + step] for at in range(0, whole * width, step))
            db.run_many(_insert(names, ROWS_A_STATEMENT), runs)
        db.run_many(_insert(names, 1), zip(*rest, strict=True))
    except sqlite3.IntegrityError as error:
        raise Clash from error


def update(db: Database, ids: Sequence[int], columns: Columns) -> None:
    names = _in_table_order(*columns)
    db.run_many(_update(names), zip(*(columns[name] for name in names), ids, strict=True))


def delete(db: Database, ids: Sequence[int]) -> None:
    db.run(_delete(), [json.dumps(ids)])


def select(db: Database, names: tuple[str, ...], by: str, wanted: Sequence[Any]) -> Columns:
    """The rows whose column `by` is among `wanted`, each once, in the order of their ids."""
    return _columns(names, db.run(_select(names, by), [json.dumps(wanted)]))


def span(db: Database) -> tuple[int, int]:
    """The lowest and highest id."""
    return db.run(_span())[0]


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


def _matches(db: Database, where: Sequence[Condition]) -> Iterator[Array]:
    """The ids that match, in long runs: SQLite reads the filter's lists anew for each."""
    sql, parameters = compile_page(("id",), where)
    low, high = span(db)
    while low <= high and (rows := db.run(sql, [*parameters, low, high, IDS_A_PASS])):
        low = rows[-1][0] + 1 if len(rows) == IDS_A_PASS else high + 1
        ids, rows = np.fromiter(itertools.chain.from_iterable(rows), np.int64, len(rows)), []
        yield ids


def pages_of(
    db: Database, names: tuple[str, ...], ids: Array, size: int, budget: float = PAGE_BYTES
) -> Iterator[Columns]:
    """The rows with these ascending ids, in pages of `size` rows or about `budget` bytes."""
    step = size
    while len(ids):
        asked = ids[:step].tolist()
        rows = db.run_until(_select(names, "id"), [json.dumps(asked)], _text_budget(names, budget))
        done = int(ids.searchsorted(rows[-1][0], "right")) if rows else len(asked)
        ids, step = ids[done:], min(2 * done, size)
        if rows:
            yield _columns(names, rows)


def pages(
    db: Database,
    names: tuple[str, ...],
    where: Sequence[Condition],
    size: int,
    budget: float = PAGE_BYTES,
) -> Iterator[Columns]:
    """The matching rows in the order of their ids, which `names` must begin with.

    No cursor stays open between pages, and rows added past the last id are not met.
    """
    if where:
        for ids in _matches(db, where):
            yield from pages_of(db, names, ids, size, budget)
        return
    sql, _ = compile_page(names, ())
    low, high = span(db)
    while low <= high and (
        rows := db.run_until(sql, [low, high, size], _text_budget(names, budget))
    ):
        yield _columns(names, rows)
        low = rows[-1][0] + 1


def matching(db: Database, where: Sequence[Condition], among: Sequence[int]) -> set[int]:
    """Those of some ids that match."""
    if not among:
        return set()
    listed_ids = Condition("id", None, "in", (("number", tuple(among)),))
    return {key for ids in _matches(db, (*where, listed_ids)) for key in ids.tolist()}


def count(db: Database, where: Sequence[Condition]) -> int:
    sql, parameters = compile_page((), where)
    return db.run(sql, [*parameters, LOWEST_ID, HIGHEST_ID, 1])[0][0]


def widen(db: Database, target: str, source: str, stamp: int) -> None:
    """Set a column to another, as text."""
    db.run(_to_text(target, source), [stamp])
