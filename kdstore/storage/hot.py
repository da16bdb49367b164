"""The hot statements. Only these, pragmas and transaction control use the driver's cursor.

Core's execution costs several times what SQLite takes for one of these, and they are on the path
of every call, or carry every row of a load. Each is built with Core and compiled once. Its
parameters are named, and are passed in the order in which they stand in the SQL.
"""

import functools
from collections.abc import Callable
from typing import Any

import sqlalchemy as sa

from kdstore.storage.engine import ENGINE
from kdstore.storage.schema import (
    NODE_HEAD,
    changes,
    constant,
    history,
    items_of,
    labels,
    nodes,
    points,
    state,
    versions,
)

Names = tuple[str, ...]


def _compiled(build: Callable[..., Any]) -> Callable[..., str]:
    return functools.cache(lambda *key: str(build(*key).compile(dialect=ENGINE.dialect)))


@_compiled
def select_state() -> Any:
    return sa.select(state)


@_compiled
def update_state() -> Any:
    return sa.update(state)


@_compiled
def select_points(names: Names, by: str) -> Any:
    wanted = points.c[by].in_(items_of(sa.bindparam("wanted")))
    return sa.select(*points.c[names]).where(wanted).order_by(points.c.id)


@_compiled
def select_page(names: Names) -> Any:
    span = points.c.id.between(sa.bindparam("low"), sa.bindparam("high"))
    return sa.select(*points.c[names]).where(span).order_by(points.c.id)


@_compiled
def insert_point(names: Names) -> Any:
    # OR FAIL needs no statement journal; the caller's savepoint undoes a partial batch.
    return sa.insert(points).prefix_with("OR FAIL").values({n: sa.bindparam(n) for n in names})


@_compiled
def insert_points(names: Names, rows: int, point_bytes: int) -> Any:
    """Takes the stamp, the coordinates of all the rows as one blob, then `names` for each row.

    The driver binds a blob ten times as slowly as a number. With no "id", ids count on.
    """
    cells = ", ?" * len(names)  # Core would take a tenth of a second over this many parameters
    values = ", ".join(f"({row * point_bytes + 1}{cells})" for row in range(rows))
    columns: list[Any] = [sa.literal_column(f"column{n + 1}") for n in range(len(names) + 1)]
    start, *rest = columns
    coords = sa.func.substr(sa.bindparam("coords"), start, constant(point_bytes))
    select = sa.select(sa.bindparam("stamp"), coords, *rest).select_from(
        sa.text(f"(VALUES {values})")
    )
    return sa.insert(points).prefix_with("OR FAIL").from_select(["stamp", "coords", *names], select)


@_compiled
def update_points(names: Names) -> Any:
    values: Any = {name: sa.bindparam(f"new_{name}") for name in names}
    return sa.update(points).values(values).where(points.c.id == sa.bindparam("key"))


@_compiled
def delete_points() -> Any:
    return sa.delete(points).where(points.c.id.in_(items_of(sa.bindparam("keys"))))


@_compiled
def count_uses() -> Any:
    uses = labels.c.uses + sa.bindparam("change")
    return sa.update(labels).values(uses=uses).where(labels.c.label == sa.bindparam("which"))


@_compiled
def select_nodes() -> Any:
    head = [
        nodes.c[name] if null is None else sa.func.ifnull(nodes.c[name], constant(null))
        for name, null in NODE_HEAD.items()
    ]
    rest = nodes.c.checksum, nodes.c.point, nodes.c.box, nodes.c.body
    wanted = nodes.c.id.in_(items_of(sa.bindparam("ids")))
    return sa.select(*head, *rest).where(wanted).order_by(nodes.c.id)


@_compiled
def write_nodes() -> Any:
    row: dict[str, Any] = {name: sa.bindparam(f"new_{name}") for name in nodes.c.keys()}  # noqa: SIM118
    for name, null in NODE_HEAD.items():
        if null is not None:
            row[name] = sa.func.nullif(row[name], constant(null))
    return sa.insert(nodes).prefix_with("OR REPLACE").values(row)


@_compiled
def delete_nodes() -> Any:
    return sa.delete(nodes).where(nodes.c.id.in_(items_of(sa.bindparam("ids"))))


@_compiled
def insert_change() -> Any:
    return sa.insert(changes).prefix_with("OR REPLACE")


@_compiled
def keep_rows(every_row: bool) -> Any:
    """Copy rows into `history`, unless this version has written them: their stamp tells."""
    names = history.c.keys()[1:]
    old = sa.select(sa.bindparam("version"), *points.c[tuple(names)])
    old = old.where(points.c.stamp <= sa.bindparam("clock"))
    if not every_row:
        old = old.where(points.c.id.in_(items_of(sa.bindparam("keys"))))
    return sa.insert(history).prefix_with("OR IGNORE").from_select(["version", *names], old)


def is_as_kept() -> Any:
    """Whether a row of `points` equals one of `history`."""
    names = history.c.keys()[1:]
    return sa.and_(*(points.c[name].is_not_distinct_from(history.c[name]) for name in names))


@_compiled
def count_kept() -> Any:
    """A version's rows in `history`: all, those that still exist, and those that are unchanged."""
    counts = sa.func.count(), sa.func.count(points.c.id), sa.func.total(is_as_kept())
    joined = history.outerjoin(points, points.c.id == history.c.id)
    return (
        sa.select(*counts).select_from(joined).where(history.c.version == sa.bindparam("version"))
    )


@_compiled
def insert_version() -> Any:
    return sa.insert(versions)
