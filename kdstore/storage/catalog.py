"""The small tables: a store's counters, settings, labels and meta fields."""

import dataclasses
import functools
import json
import operator
import os
from collections.abc import Iterable
from typing import Any, NamedTuple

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
    log_from: int = 0  # `node_log` is complete for the generations after this
    next_term: int = 0
    changes: int = 0  # entries made in the table of that name
    version: int = 0  # the latest, if history is on
    identity: bytes = b""  # random; its backups share it
    commit_id: bytes = schema.NO_COMMIT  # random
    parent_id: bytes = schema.NO_COMMIT  # that of the commit before
    node_log: bytes = b""  # (generation, node id) for the last few nodes that were rewritten

    def advance(self) -> None:
        """Become the state of the next commit."""
        self.generation += 1
        self.parent_id, self.commit_id = self.commit_id, os.urandom(8)

    def branch(self) -> None:
        """Become a state that no commit leads to, so that no earlier WAL seems to continue it."""
        self.parent_id = self.commit_id = os.urandom(8)


as_row = operator.attrgetter(*schema.state.c.keys())
_TYPES = list(map(type, as_row(State())))


class CodeTable(NamedTuple):
    """A table that gives each of some items a code, and the counter in `state` of the next."""

    table: sa.Table
    item: str
    counter: str


LABELS = CodeTable(labels, item="label", counter="next_label")
TERMS = CodeTable(schema.terms, item="term", counter="next_term")

_TEXT_KEY = (schema.fields.c.name == sa.bindparam("key")) & (schema.fields.c.kind == "text")
_COUNT_TERMS = (
    sa.update(schema.fields)
    .where(_TEXT_KEY)
    .values(terms=schema.fields.c.terms + sa.bindparam("new"))
)
_TERMS_OF = sa.select(schema.fields.c.terms).where(_TEXT_KEY)
_CHANGES_SINCE = sa.select(schema.changes).where(schema.changes.c.number > sa.bindparam("since"))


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


def replace_fields(db: Database, kinds: dict[str, list[str]]) -> None:
    db.execute(sa.delete(schema.fields))
    if kinds:
        add_fields(db, ((name, kind) for name in kinds for kind in kinds[name]))


def count_terms(db: Database, key: str, new: int) -> int:
    """Add to the terms that a meta key has brought, and return how many those are."""
    db.execute(_COUNT_TERMS, {"key": key, "new": new})
    return db.execute(_TERMS_OF, {"key": key})[0].terms


def clear_terms(db: Database) -> None:
    db.execute(sa.delete(schema.terms))
    db.execute(sa.update(schema.fields).values(terms=0))


@functools.cache
def _code_select(table: CodeTable, by: str) -> sa.Executable:
    code, item = table.table.c.code, table.table.c[table.item]
    if by == "first":
        return sa.select(item, code).where(code >= sa.bindparam("wanted"))
    return sa.select(item, code).where(table.table.c[by].in_(items_of(sa.bindparam("wanted"))))


def items_of_codes(db: Database, table: CodeTable, codes: list[int]) -> dict[int, Any]:
    rows = db.execute(_code_select(table, "code"), {"wanted": json.dumps(codes)})
    return {code: item for item, code in rows}


def codes_of(db: Database, table: CodeTable, items: list[Any]) -> dict[Any, int]:
    return dict(db.execute(_code_select(table, table.item), {"wanted": json.dumps(items)}))


def codes_from(db: Database, table: CodeTable, first: int) -> dict[Any, int]:
    return dict(db.execute(_code_select(table, "first"), {"wanted": first}))


def add_codes(db: Database, table: CodeTable, codes: dict[Any, int]) -> None:
    uses = {"uses": 0} if table is LABELS else {}
    _replace(db, table.table, [{"code": c, table.item: item, **uses} for item, c in codes.items()])


def log_change(db: Database, number: int, ids: bytes | None, keep: int) -> None:
    """Make an entry in `changes`. Now and then, drop all but the last `keep`."""
    db.run(hot.insert_change(), [number, ids])
    if number % 100 == 0:
        db.execute(sa.delete(schema.changes).where(schema.changes.c.number <= number - keep))


def changes_since(db: Database, number: int) -> list[Any]:
    return [row.ids for row in db.execute(_CHANGES_SINCE, {"since": number})]


def label_uses(db: Database) -> dict[Any, int]:
    """How many points have each label that is in use, in the order of the labels."""
    in_use = sa.select(labels).where(labels.c.uses != 0).order_by(labels.c.label)
    return {row.label: row.uses for row in db.execute(in_use)}


def count_uses(db: Database, changes: dict[Any, int]) -> None:
    db.run_many(hot.count_uses(), [(change, label) for label, change in changes.items() if change])


def clear_labels(db: Database) -> None:
    db.execute(sa.delete(labels))


def clear_uses(db: Database) -> None:
    db.execute(sa.update(labels).values(uses=0))


def widen_labels(db: Database) -> None:
    db.execute(sa.update(labels).values(label=sa.cast(labels.c.label, sa.Text)))


def schema_version(db: Database) -> int:
    """A number that SQLite changes when the whole file is written anew, as by a restore."""
    return db.run("PRAGMA schema_version")[0][0]
