"""The SQLAlchemy engine that opens and closes every connection to a store.

There is one for the process, so that each statement is compiled once. It pools nothing, and leaves
transactions to `Database`.
"""

import contextvars
import sqlite3

import sqlalchemy as sa

from kdstore.storage import dates

_target: contextvars.ContextVar[str] = contextvars.ContextVar("target")
_open: set[sa.Connection] = set()  # or the garbage collector could close one before its owner does


def _connect() -> sqlite3.Connection:
    target = _target.get()
    connection = sqlite3.connect(
        target,
        timeout=0.005,
        isolation_level=None,
        check_same_thread=False,
        uri=target.startswith("file:"),
    )
    connection.create_function("exact_float", 1, float, deterministic=True)
    connection.create_function("comparable_date", 1, dates.comparable, deterministic=True)
    return connection


ENGINE = sa.create_engine(
    "sqlite://", creator=_connect, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT"
)


@sa.event.listens_for(ENGINE, "handle_error")
def _keep_connection(context: sa.engine.ExceptionContext) -> None:
    """After Ctrl-C SQLAlchemy would close the connection, and so lose a store in memory."""
    context.is_disconnect = False


def connect(target: str) -> sa.Connection:
    """Connect to a URI, or to one of SQLite's names for a database with no file."""
    _target.set(target)
    connection = ENGINE.connect()
    _open.add(connection)
    connection.begin()  # only in SQLAlchemy's books: it keeps an error from rolling back by itself
    return connection


def close(connection: sa.Connection) -> None:
    _open.discard(connection)
    connection.close()
