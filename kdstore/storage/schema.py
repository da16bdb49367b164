"""The tables of a store, which docs/format.md describes."""

from typing import Any

import sqlalchemy as sa

APPLICATION_ID = int.from_bytes(b"kdst")
REVISION = "0002"  # the newest migration
PAGE_SIZE, WIDE_PAGE_SIZE = 4096, 32768  # in small pages, long rows would waste up to half
SETTINGS = {
    *("dims", "axes", "metric", "scale", "dtype", "split", "leaf_size", "lat_lon", "thin"),
    *("id_type", "label_type", "signed_keys", "saved", "columns"),
    *("index", "carried", "tree_columns", "unit", "crs", "period", "history", "erase_due"),
}
IDENTITY_MARK = b"\0kdst\xff"  # starts `state.identity`, so that the row can be found in a WAL
NO_COMMIT = bytes(8)  # the `commit_id` of a store of format 0001

# The head of a node's row, and the number that stands for NULL in each column that can be NULL.
NODE_HEAD = {"id": None, "axis": -1, "left_id": 0, "right_id": 0, "weight": None, "min_id": None}

metadata = sa.MetaData()


class IntOrText(sa.types.UserDefinedType[int | str]):
    """A BLOB column has no affinity, so it keeps the integer 1 and the text '01' apart."""

    cache_ok = True

    def get_col_spec(self, **_: Any) -> str:
        return "BLOB"


def _record_columns() -> list[sa.Column[Any]]:
    """What `points` holds of a point, and `history` keeps of it."""
    return [
        sa.Column("name", sa.Text),
        sa.Column("label", IntOrText),
        sa.Column("value", sa.Float),
        sa.Column("coords", sa.LargeBinary, nullable=False),
        sa.Column("meta", sa.Text),
    ]


points = sa.Table(
    "points",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("stamp", sa.Integer, nullable=False),
    *_record_columns(),
    sa.Index("points_name", "name", unique=True, sqlite_where=sa.text("name IS NOT NULL")),
)

nodes = sa.Table(
    "nodes",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("axis", sa.Integer),
    sa.Column("left_id", sa.Integer),
    sa.Column("right_id", sa.Integer),
    sa.Column("weight", sa.Integer),
    sa.Column("min_id", sa.Integer),
    sa.Column("generation", sa.Integer),
    sa.Column("checksum", sa.Integer),
    sa.Column("point", sa.LargeBinary),
    sa.Column("box", sa.LargeBinary),
    sa.Column("body", sa.LargeBinary),
)

labels = sa.Table(
    "labels",
    metadata,
    sa.Column("code", sa.Integer, primary_key=True),
    sa.Column("label", IntOrText, nullable=False, unique=True),
    sa.Column("uses", sa.Integer, nullable=False),
)

fields = sa.Table(
    "fields",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("kind", sa.Text, primary_key=True),
    sa.Column("terms", sa.Integer, nullable=False, server_default=sa.text("0")),
    sqlite_with_rowid=False,
)

terms = sa.Table(
    "terms",
    metadata,
    sa.Column("code", sa.Integer, primary_key=True),
    sa.Column("term", sa.Text, nullable=False, unique=True),
)

changes = sa.Table(
    "changes",
    metadata,
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("ids", sa.LargeBinary),
)

versions = sa.Table(
    "versions",
    metadata,
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("time", sa.Text, nullable=False),
    sa.Column("message", sa.Text),
    sa.Column("added", sa.Integer, nullable=False),
    sa.Column("changed", sa.Integer, nullable=False),
    sa.Column("deleted", sa.Integer, nullable=False),
    sa.Column("settings", sa.Text),
    sa.Column("arrivals", sa.LargeBinary, nullable=False),
)

history = sa.Table(
    "history",
    metadata,
    sa.Column("version", sa.Integer, primary_key=True),
    sa.Column("id", sa.Integer, primary_key=True),
    *_record_columns(),
    sqlite_with_rowid=False,
)

tags = sa.Table(
    "tags",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("version", sa.Integer, nullable=False),
    sqlite_with_rowid=False,
)

settings = sa.Table(
    "settings",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("value", sa.Text, nullable=False),
    sqlite_with_rowid=False,
)

COUNTERS = (
    *("generation", "clock", "revision", "root_id", "next_node", "next_id", "next_label"),
    *("points", "labelled", "valued", "log_from", "next_term", "changes", "version"),
)
# The log is last, as its end may overflow into other pages.
state = sa.Table(
    "state",
    metadata,
    *(sa.Column(name, sa.Integer, nullable=False) for name in COUNTERS),
    *(
        sa.Column(name, sa.LargeBinary, nullable=False)
        for name in ("identity", "commit_id", "parent_id", "node_log")
    ),
)

version = sa.Table(
    "alembic_version", metadata, sa.Column("version_num", sa.String(32), primary_key=True)
)


def constant(value: int) -> Any:
    """A number of our own, written into the SQL so that it uses up no parameter."""
    return sa.literal_column(str(value))


def items_of(array: Any) -> Any:
    """The items of a JSON array. One parameter holds any number of ids."""
    return sa.select(sa.func.json_each(array).table_valued("value").c.value)
