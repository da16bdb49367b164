"""The small tables: a store's counters, settings, labels and meta fields."""

import dataclasses
import json
import operator
import os
from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa

from kdstore import errors
from kdstore.storage import schema
from kdstore.storage.database import Database
from kdstore.storage.schema import constant, given, labels, listed, statement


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


@statement
def _select(table: sa.Table) -> Any:
    return sa.select(table)


@statement
def _replace(table: sa.Table) -> Any:
    return sa.insert(table).prefix_with("OR REPLACE")


@statement
def _update_state() -> Any:
    return sa.update(schema.state)


def start(db: Database, settings: dict[str, Any]) -> None:
    state = State(identity=schema.IDENTITY_MARK + os.urandom(10))
    state.branch()
    db.run(_replace(schema.state), as_row(state))
    write_settings(db, settings)


def read_state(db: Database) -> State:
    rows = db.run(_select(schema.state))
    if len(rows) != 1 or list(map(type, rows[0])) != _TYPES:
        raise errors.DamagedError(f"the state table of {db.path} is damaged. {errors.RESTORE}")
    return State(*rows[0])


def write_state(db: Database, state: State) -> None:
    db.run(_update_state(), as_row(state))


def read_settings(db: Database) -> dict[str, Any]:
    return {name: json.loads(value) for name, value in db.run(_select(schema.settings))}


def write_settings(db: Database, settings: dict[str, Any]) -> None:
    db.run_many(_replace(schema.settings), [(k, json.dumps(v)) for k, v in settings.items()])


def read_fields(db: Database) -> dict[str, frozenset[str]]:
    kinds: dict[str, frozenset[str]] = {}
    for name, kind in db.run(_select(schema.fields)):
        kinds[name] = kinds.get(name, frozenset()) | {kind}
    return kinds


def add_fields(db: Database, names_and_kinds: Iterable[tuple[str, str]]) -> None:
    db.run_many(_replace(schema.fields), names_and_kinds)


@statement
def _labels_by(column: str) -> Any:
    return sa.select(labels.c.code, labels.c.label).where(labels.c[column].in_(listed()))


@statement
def _labels_in_use() -> Any:
    return sa.select(labels).where(labels.c.uses != constant(0)).order_by(labels.c.label)


@statement
def _count_uses() -> Any:
    return sa.update(labels).values(uses=labels.c.uses + given()).where(labels.c.label == given())


@statement
def _clear_uses() -> Any:
    return sa.update(labels).values(uses=constant(0))


@statement
def _labels_to_text() -> Any:
    return sa.update(labels).values(label=sa.cast(labels.c.label, sa.Text))


def labels_of(db: Database, codes: list[int]) -> dict[int, Any]:
    return dict(db.run(_labels_by("code"), [json.dumps(codes)]))


def codes_of(db: Database, names: list[Any]) -> dict[Any, int]:
    return {label: code for code, label in db.run(_labels_by("label"), [json.dumps(names)])}


def add_labels(db: Database, codes: dict[Any, int]) -> None:
    db.run_many(_replace(labels), [(code, label, 0) for label, code in codes.items()])


def label_uses(db: Database) -> dict[Any, int]:
    """How many points have each label that is in use, in the order of the labels."""
    return {label: uses for _, label, uses in db.run(_labels_in_use())}


def count_uses(db: Database, changes: dict[Any, int]) -> None:
    db.run_many(_count_uses(), [(change, label) for label, change in changes.items() if change])


def clear_uses(db: Database) -> None:
    db.run(_clear_uses())


def widen_labels(db: Database) -> None:
    db.run(_labels_to_text())


def schema_version(db: Database) -> int:
    """A number that SQLite changes when the whole file is written anew, as by a restore."""
    return db.run("PRAGMA schema_version")[0][0]
