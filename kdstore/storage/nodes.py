"""The `nodes` table: rows with checksums, and which of them a commit has rewritten."""

import json
import struct
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from kdstore import errors
from kdstore.storage import hot, schema
from kdstore.storage.catalog import State
from kdstore.storage.database import TEMPORARY, Database
from kdstore.storage.schema import constant, items_of, nodes

LOG_ENTRIES = 128  # these fit in the page of `state`, which every commit writes anyway
MOST_ENTRIES = 4096  # a commit of up to this many nodes keeps them all, in more pages
HEADS = np.dtype([(name, "<i8") for name in schema.NODE_HEAD], align=True)
LOG_ENTRY = struct.Struct("<qq")


class Rows(NamedTuple):
    """Some rows, column by column. tree/codec.py turns them into nodes and back."""

    heads: np.ndarray[Any, Any]  # laid out as HEADS
    points: Any  # one blob a node, as are boxes and bodies
    boxes: Any
    bodies: Any


def _checksums(rows: Rows) -> list[int]:
    heads, size = rows.heads.tobytes(), HEADS.itemsize
    sums: Any = [zlib.crc32(heads[at : at + size]) for at in range(0, len(heads), size)]
    for blobs in (rows.points, rows.boxes, rows.bodies):
        sums = map(zlib.crc32, blobs, sums)
    return list(sums)


def _depth(root_id: int) -> sa.Executable:
    walk = sa.select(sa.literal(root_id).label("id"), constant(1).label("level")).cte(
        recursive=True
    )
    sides = sa.union_all(*(sa.select(constant(side).label("side")) for side in (0, 1))).subquery()
    child = sa.case((sides.c.side == 0, nodes.c.left_id), else_=nodes.c.right_id)
    below = sa.select(child, walk.c.level + 1).select_from(walk.join(sides, sa.true()))
    sound = nodes.c.id == walk.c.id, child.is_not(None), walk.c.level < 200
    return sa.select(sa.func.max(walk.union(below.where(*sound)).c.level))


_CREATE = sa.schema.CreateTable(nodes, if_not_exists=True)
_NEWER = sa.select(nodes.c.id).where(
    nodes.c.id.in_(items_of(sa.bindparam("ids"))), nodes.c.generation > sa.bindparam("since")
)


class NodeTable:
    """Reads and writes node rows. Their ids come from the owner's state, and are never reused."""

    def __init__(self, db: Database, get_state: Callable[[], State]) -> None:
        self.db, self._get_state = db, get_state
        self.written = 0

    @property
    def state(self) -> State:
        return self._get_state()

    @classmethod
    def scratch(cls) -> "NodeTable":
        """A table in a file that vanishes, for a throwaway tree that outgrows its cache."""
        db = Database(TEMPORARY)
        db.begin_write()
        db.execute(_CREATE)
        state = State()
        return cls(db, lambda: state)

    def damaged(self, what: str) -> errors.DamagedError:
        return errors.DamagedError(
            f"the index of {self.db.path} is damaged or out of step: {what}. rebuild() or "
            "`kdstore rebuild` repairs it, and asks first if it could lose anything"
        )

    def read(self, ids: list[int]) -> Rows:
        """The rows with these ids, which must ascend."""
        found = self.db.run(hot.select_nodes(), [json.dumps(ids)])
        if len(found) != len(ids):
            lost = set(ids).difference(row[0] for row in found)
            raise self.damaged(f"node {min(lost)} is missing" if lost else "a node has two parents")
        *head, checksums, points, boxes, bodies = zip(*found, strict=True)
        try:
            heads = np.array(head, np.int64).T.copy().view(HEADS)[:, 0]
            rows = Rows(heads=heads, points=points, boxes=boxes, bodies=bodies)
            wrong = [i for i, a, b in zip(ids, _checksums(rows), checksums, strict=True) if a != b]
        except (TypeError, ValueError, OverflowError):
            raise self.damaged("a node has a column of the wrong type") from None
        if wrong:
            raise self.damaged(f"node {wrong[0]} does not match its checksum")
        return rows

    def new_ids(self, count: int) -> np.ndarray[Any, Any]:
        self.state.next_node += count
        return np.arange(self.state.next_node - count, self.state.next_node)

    def write(self, rows: Rows) -> None:
        """Write rows as part of the next generation."""
        state, heads = self.state, rows.heads.tolist()
        generation = state.generation + 1
        rest = zip(heads, _checksums(rows), rows.points, rows.boxes, rows.bodies, strict=True)
        self.db.run_many(
            hot.write_nodes(), [(*head, generation, *others) for head, *others in rest]
        )
        self.written += len(heads)
        entries = [LOG_ENTRY.pack(generation, head[0]) for head in heads[: MOST_ENTRIES + 1]]
        log = b"".join([state.node_log, *entries])
        kept = max(LOG_ENTRIES, len(entries) if len(entries) <= MOST_ENTRIES else 0)
        lost = len(log) - LOG_ENTRY.size * kept
        if lost > 0:
            state.log_from = LOG_ENTRY.unpack_from(log, lost - LOG_ENTRY.size)[0]
        state.node_log = log[max(lost, 0) :]

    def delete(self, ids: list[int]) -> None:
        self.db.run(hot.delete_nodes(), [json.dumps(ids)])

    def clear(self) -> None:
        """Start again with no rows."""
        self.db.execute(_CREATE)
        self.db.execute(sa.delete(nodes))
        self.state.root_id = 0

    def abandon(self) -> None:
        """`clear`, reading none of the table's pages. They stay in the file until a VACUUM."""
        self.db.execute(_CREATE)
        self.db.execute(sa.text("ALTER TABLE nodes RENAME TO abandoned"))
        self.db.execute(_CREATE)
        self.db.run("PRAGMA writable_schema = ON")
        self.db.execute(sa.text("DELETE FROM sqlite_master WHERE tbl_name = 'abandoned'"))
        self.db.run("PRAGMA writable_schema = OFF")
        self.state.root_id = 0

    def count(self) -> tuple[int, int]:
        """How many rows there are, and how many of them are leaves."""
        rows, inner = self.db.execute(sa.select(sa.func.count(), sa.func.count(nodes.c.axis)))[0]
        return rows, rows - inner

    def depth(self) -> int:
        """How many levels the tree has. This reads only the links, and caches nothing."""
        return self.db.execute(_depth(self.state.root_id))[0][0] if self.state.root_id else 0

    def rewritten(self, since: int, cached: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
        """The ids written after generation `since`: at least all such among `cached`.

        Deleted rows need no mention, because the row that led to one was rewritten.
        """
        if since >= self.state.log_from:
            log = np.frombuffer(self.state.node_log, "<i8").reshape(-1, 2)
            return log[log[:, 0] > since, 1]
        newer = self.db.execute(
            _NEWER, {"ids": json.dumps(cached[cached > 0].tolist()), "since": since}
        )
        return np.array([row.id for row in newer], np.int64)
