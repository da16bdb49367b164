"""The tables of history: a row for each version, the rows that it replaced, and its tags."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from kdstore.storage import hot
from kdstore.storage.database import Database
from kdstore.storage.schema import history, items_of, points, tags, versions
from kdstore.typing import Array

ROW = tuple(history.c.keys()[1:])  # what is kept of a point
ABSENT = -1  # in place of the version that holds a point's earlier row, if it had none


class Entry(NamedTuple):
    """A row of `versions`."""

    number: int
    time: str
    message: str | None
    added: int
    changed: int
    deleted: int
    settings: str | None  # as JSON, the earlier value of each that it changed
    arrivals: bytes  # the keys that it added, as the first and last of each run


def runs_in(entry: Entry) -> Array:
    """The first and last key of each run that a version added, (runs, 2)."""
    return np.frombuffer(entry.arrivals, "<i8", len(entry.arrivals) // 16 * 2).reshape(-1, 2)


def keep_rows(db: Database, version: int, clock: int, keys: Sequence[int] | None) -> None:
    """Keep the rows with these keys, or all, that were last written no later than `clock`."""
    wanted = [] if keys is None else [json.dumps(keys)]
    db.run(hot.keep_rows(keys is None), [version, clock, *wanted])


def settle_rows(db: Database, version: int) -> tuple[int, int]:
    """Drop a version's rows that are as they were. Returns how many are changed and deleted."""
    kept, existing, same = db.run(hot.count_kept(), [version])[0]
    if same:
        is_same = sa.select(points.c.id).where(points.c.id == history.c.id, hot.is_as_kept())
        db.execute(sa.delete(history).where(history.c.version == version, is_same.exists()))
    return existing - int(same), kept - existing


def add(db: Database, entry: Entry) -> None:
    db.run(hot.insert_version(), entry)


def entries(db: Database, after: int = -1, until: int | None = None) -> list[Entry]:
    """The versions after one number and up to another, oldest first."""
    chosen = sa.select(versions).where(versions.c.number > after).order_by(versions.c.number)
    if until is not None:
        chosen = chosen.where(versions.c.number <= until)
    return [Entry(*row) for row in db.execute(chosen)]


def oldest(db: Database) -> int:
    return db.execute(sa.select(sa.func.min(versions.c.number)))[0][0]


def latest_by(db: Database, time: str) -> int | None:
    """The last version that was made no later than a time."""
    return db.execute(sa.select(sa.func.max(versions.c.number)).where(versions.c.time <= time))[0][
        0
    ]


def replaced_keys(db: Database, after: int, until: int) -> tuple[Array, Array]:
    """The key and version of each row that these versions replaced."""
    texts = sa.func.group_concat(history.c.id), sa.func.group_concat(history.c.version)
    row = db.execute(sa.select(*texts).where(history.c.version.between(after + 1, until)))[0]
    keys, numbers = (np.fromstring(text or "", np.int64, sep=",") for text in row)
    return keys, numbers


def kept_rows(db: Database, numbers: Array, keys: Array) -> list[tuple[Any, ...]]:
    """The row that each version kept for each key, in no order."""
    pairs = sa.func.json_each(json.dumps(np.column_stack([numbers, keys]).tolist()))
    pair = pairs.table_valued("value").c.value
    wanted = sa.select(sa.func.json_extract(pair, "$[0]"), sa.func.json_extract(pair, "$[1]"))
    found = sa.select(*history.c[ROW]).where(sa.tuple_(history.c.version, history.c.id).in_(wanted))
    return list(map(tuple, db.execute(found)))


def page(db: Database, after: tuple[int, int], size: int) -> Sequence[Any]:
    """Rows of `history` in order, after a version and key."""
    place = history.c.version, history.c.id
    return db.execute(
        sa.select(history).where(sa.tuple_(*place) > after).order_by(*place).limit(size)
    )


def keys_named(db: Database, name: str) -> set[int]:
    """The keys that a text id has had in the kept rows."""
    return {row.id for row in db.execute(sa.select(history.c.id).where(history.c.name == name))}


def replacing(db: Database, keys: Sequence[int]) -> set[int]:
    """The versions that changed or deleted any of these points."""
    kept = history.c.version == versions.c.number, history.c.id.in_(items_of(json.dumps(keys)))
    found = sa.select(versions.c.number).where(sa.select(history.c.id).where(*kept).exists())
    return {row.number for row in db.execute(found)}


def read_tags(db: Database) -> dict[str, int]:
    return dict(db.execute(sa.select(tags)))


def add_tag(db: Database, name: str, version: int) -> None:
    db.execute(sa.insert(tags).values(name=name, version=version))


def drop(db: Database, first: int, last: int) -> None:
    """Drop some versions, with their rows and tags."""
    for column in (versions.c.number, history.c.version, tags.c.version):
        db.execute(sa.delete(column.table).where(column.between(first, last)))


def make_oldest(db: Database, number: int) -> None:
    """Drop what a version holds of the state before it."""
    db.execute(sa.delete(history).where(history.c.version == number))
    emptied = sa.update(versions).values(settings=None, arrivals=b"")
    db.execute(emptied.where(versions.c.number == number))


def size(db: Database) -> int:
    """About how many bytes history takes: those of its cells, and a few for each row."""
    total = 0
    for table in (history, versions):
        cells = [sa.func.ifnull(sa.func.length(sa.cast(c, sa.LargeBinary)), 0) for c in table.c]
        total += db.execute(sa.select(sa.func.total(sum(cells, sa.literal(8)))))[0][0]
    return int(total)
