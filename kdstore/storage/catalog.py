"""The small tables: a store's counters, settings, labels and meta fields."""

import dataclasses
import functools
import json
import operator
import os
from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa

from kdstore import errors
from kdstore.storage import hot, schema
from kdstore.storage.database import Database
from kdstore.storage.schema import items_of, labels


@dataclasses.dataclass(slots=True)
class State:
    """The one row of `state`."""

    generation: int = 0  # commits so far
    clock: int = 0  # writing calls so far; a point's stamp is the one that last wrote it
    revision: int = 0  # changes to settings and fields so far
    root_id: int = 0
    next_node: int = 1
    next_id: int = 0
    next_label: int = 0
    points: int = 0
    labelled: int = 0
    valued: int = 0
    log_from: int = 0  # `log` is complete for the generations after this
    log: bytes = b""  # (generation, node id) for the last few nodes that were rewritten
    identity: bytes = b""  # random; its backups share it
    commit_id: bytes = schema.NO_COMMIT  # random
    parent_id: bytes = schema.NO_COMMIT  # that of the commit before

    def advance(self) -> None:
        """Become the state of the next commit."""
        self.generation += 1
        self.parent_id, self.commit_id = self.commit_id, os.urandom(8)

    def branch(self) -> None:
        """Become a state that no commit leads to, so that no earlier WAL seems to continue it."""
        self.parent_id = self.commit_id = os.urandom(8)


as_row = operator.attrgetter(*schema.state.c.keys())
_TYPES = list(map(type, as_row(State())))


def start(db: Database, settings: dict[str, Any]) -> None:
    state = State(identity=schema.IDENTITY_MARK + os.urandom(10))
    state.branch()
    db.execute(sa.insert(schema.state), dataclasses.asdict(state))
    write_settings(db, settings)


def read_state(db: Database) -> State:
    rows = db.run(hot.select_state())
    if len(rows) != 1 or list(map(type, rows[0])) != _TYPES:
        raise errors.DamagedError(f"the state table of {db.path} is damaged. {errors.RESTORE}")
    return State(*rows[0])


def write_state(db: Database, state: State) -> None:
    db.run(hot.update_state(), as_row(state))


def _replace(db: Database, table: sa.Table, rows: list[dict[str, Any]]) -> None:
    db.execute(sa.insert(table).prefix_with("OR REPLACE"), rows)


def read_settings(db: Database) -> dict[str, Any]:
    return {row.name: json.loads(row.value) for row in db.execute(sa.select(schema.settings))}


def write_settings(db: Database, settings: dict[str, Any]) -> None:
    rows = [{"name": name, "value": json.dumps(value)} for name, value in settings.items()]
    _replace(db, schema.settings, rows)


def read_fields(db: Database) -> dict[str, frozenset[str]]:
    kinds: dict[str, frozenset[str]] = {}
    for row in db.execute(sa.select(schema.fields)):
        kinds[row.name] = kinds.get(row.name, frozenset()) | {row.kind}
    return kinds


def add_fields(db: Database, names_and_kinds: Iterable[tuple[str, str]]) -> None:
    _replace(db, schema.fields, [{"name": name, "kind": kind} for name, kind in names_and_kinds])


@functools.cache
def _labels_by(column: str) -> sa.Executable:
    return sa.select(labels).where(labels.c[column].in_(items_of(sa.bindparam("wanted"))))


def labels_of(db: Database, codes: list[int]) -> dict[int, Any]:
    rows = db.execute(_labels_by("code"), {"wanted": json.dumps(codes)})
    return {row.code: row.label for row in rows}


def codes_of(db: Database, names: list[Any]) -> dict[Any, int]:
    rows = db.execute(_labels_by("label"), {"wanted": json.dumps(names)})
    return {row.label: row.code for row in rows}


def add_labels(db: Database, codes: dict[Any, int]) -> None:
    _replace(db, labels, [{"code": c, "label": label, "uses": 0} for label, c in codes.items()])


def label_uses(db: Database) -> dict[Any, int]:
    """How many points have each label that is in use, in the order of the labels."""
    in_use = sa.select(labels).where(labels.c.uses != 0).order_by(labels.c.label)
    return {row.label: row.uses for row in db.execute(in_use)}


def count_uses(db: Database, changes: dict[Any, int]) -> None:
    db.run_many(hot.count_uses(), [(change, label) for label, change in changes.items() if change])


def clear_uses(db: Database) -> None:
    db.execute(sa.update(labels).values(uses=0))


def widen_labels(db: Database) -> None:
    db.execute(sa.update(labels).values(label=sa.cast(labels.c.label, sa.Text)))


def schema_version(db: Database) -> int:
    """A number that SQLite changes when the whole file is written anew, as by a restore."""
    return db.run("PRAGMA schema_version")[0][0]
