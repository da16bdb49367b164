"""A store gets an identity, ids for its commits, a fixed order of axes, and meta in its tree."""

import json
import os

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

settings = sa.table("settings", sa.column("name"), sa.column("value"))
state = sa.table("state", sa.column("identity"), sa.column("commit_id"))


def lat_lon(metric: str, axes: list[str] | None) -> list[int] | None:
    """Which axes format 0001 took for latitude and longitude."""
    if metric != "haversine":
        return None
    names = [name.strip().lower() for name in axes or ()]
    latitudes = [name in ("lat", "latitude") for name in names]
    longitudes = [name in ("lon", "lng", "long", "longitude") for name in names]
    return [1, 0] if latitudes == [False, True] or longitudes == [True, False] else [0, 1]


def counter(name: str) -> sa.Column:
    return sa.Column(name, sa.Integer, nullable=False, server_default=sa.text("0"))


def upgrade() -> None:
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
    op.add_column("fields", counter("terms"))
    # The new name also stops a handle of the earlier version, if one is still open, from writing.
    op.execute("ALTER TABLE state RENAME COLUMN log TO node_log")
    op.add_column("state", counter("next_term"))
    op.add_column("state", counter("changes"))
    for name in ("identity", "commit_id", "parent_id"):
        zeros = sa.text("x'0000000000000000'")
        op.add_column(
            "state", sa.Column(name, sa.LargeBinary, nullable=False, server_default=zeros)
        )
    op.execute(
        state.update().values(identity=b"\0kdst\xff" + os.urandom(10), commit_id=os.urandom(8))
    )
    held = {name: json.loads(value) for name, value in op.get_bind().execute(settings.select())}
    if held:
        added: dict[str, object] = {"lat_lon": lat_lon(held["metric"], held["axes"]), "thin": False}
        added |= {"index": "auto", "carried": {}, "tree_columns": 2}
        op.bulk_insert(settings, [{"name": k, "value": json.dumps(v)} for k, v in added.items()])
