"""A store gets an identity, commit ids, a fixed order of axes, meta in its tree, and history."""

import json
import os

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

settings = sa.table("settings", sa.column("name"), sa.column("value"))
COUNTERS = "generation clock revision root_id next_node next_id next_label points labelled valued"


def lat_lon(metric: str, axes: list[str] | None) -> list[int] | None:
    """Which axes format 0001 took for latitude and longitude."""
    if metric != "haversine":
        return None
    names = [name.strip().lower() for name in axes or ()]
    latitudes = [name in ("lat", "latitude") for name in names]
    longitudes = [name in ("lon", "lng", "long", "longitude") for name in names]
    return [1, 0] if latitudes == [False, True] or longitudes == [True, False] else [0, 1]


def upgrade_state() -> None:
    """A column's new name also stops an open handle of the earlier version from writing."""
    rows = op.get_bind().execute(sa.text("SELECT * FROM state")).mappings().all()
    op.drop_table("state")
    counters = f"{COUNTERS} log_from next_term changes version".split()
    state = op.create_table(
        "state",
        *(sa.Column(name, sa.Integer, nullable=False) for name in counters),
        *(
            sa.Column(name, sa.LargeBinary, nullable=False)
            for name in ("identity", "commit_id", "parent_id", "node_log")
        ),
    )
    for row in rows:
        ids = {
            "identity": b"\0kdst\xff" + os.urandom(10),
            "commit_id": os.urandom(8),
            "parent_id": bytes(8),
        }
        numbers = {name: row.get(name, 0) for name in counters}
        op.execute(state.insert().values(**numbers, **ids, node_log=row["log"]))


def create_history() -> None:
    op.create_table(
        "versions",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("time", sa.Text, nullable=False),
        sa.Column("message", sa.Text),
        *(sa.Column(name, sa.Integer, nullable=False) for name in ("added", "changed", "deleted")),
        sa.Column("settings", sa.Text),
        sa.Column("arrivals", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "history",
        sa.Column("version", sa.Integer, primary_key=True),
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("name", sa.Text),
        sa.Column("label", sa.LargeBinary),
        sa.Column("value", sa.Float),
        sa.Column("coords", sa.LargeBinary, nullable=False),
        sa.Column("meta", sa.Text),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "tags",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("version", sa.Integer, nullable=False),
        sqlite_with_rowid=False,
    )


def upgrade() -> None:
    create_history()
    op.create_table(
        "terms",
        sa.Column("code", sa.Integer, primary_key=True),
        sa.Column("term", sa.Text, nullable=False, unique=True),
    )
    op.create_table(
        "changes",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("ids", sa.LargeBinary),
    )
    op.add_column(
        "fields", sa.Column("terms", sa.Integer, nullable=False, server_default=sa.text("0"))
    )
    upgrade_state()
    held = {name: json.loads(value) for name, value in op.get_bind().execute(settings.select())}
    if held:
        added: dict[str, object] = {"lat_lon": lat_lon(held["metric"], held["axes"]), "thin": False}
        added |= {"index": "auto", "carried": {}, "tree_columns": 2, "crs": None}
        added |= {"history": False, "erase_due": False, "period": None}
        added["unit"] = "km" if held["metric"] == "haversine" else None
        op.bulk_insert(settings, [{"name": k, "value": json.dumps(v)} for k, v in added.items()])
