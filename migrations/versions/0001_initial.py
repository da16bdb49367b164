"""The first format."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def columns(kind: type, names: str, nullable: bool = True) -> list[sa.Column]:
    return [sa.Column(name, kind, nullable=nullable) for name in names.split()]


def upgrade() -> None:
    op.create_table(
        "points",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("stamp", sa.Integer, nullable=False),
        sa.Column("name", sa.Text),
        sa.Column("label", sa.LargeBinary),
        sa.Column("value", sa.Float),
        sa.Column("coords", sa.LargeBinary, nullable=False),
        sa.Column("meta", sa.Text),
    )
    named = sa.text("name IS NOT NULL")
    op.create_index("points_name", "points", ["name"], unique=True, sqlite_where=named)
    op.create_table(
        "nodes",
        sa.Column("id", sa.Integer, primary_key=True),
        *columns(sa.Integer, "axis left_id right_id weight min_id generation checksum"),
        *columns(sa.LargeBinary, "point box body"),
    )
    op.create_table(
        "labels",
        sa.Column("code", sa.Integer, primary_key=True),
        sa.Column("label", sa.LargeBinary, nullable=False, unique=True),
        sa.Column("uses", sa.Integer, nullable=False),
    )
    op.create_table(
        "fields",
        *columns(sa.Text, "name kind", nullable=False),
        sa.PrimaryKeyConstraint("name", "kind"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "settings",
        *columns(sa.Text, "name value", nullable=False),
        sa.PrimaryKeyConstraint("name"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "state",
        *columns(sa.Integer, "generation clock revision root_id next_node", nullable=False),
        *columns(sa.Integer, "next_id next_label points labelled valued log_from", nullable=False),
        sa.Column("log", sa.LargeBinary, nullable=False),
    )
