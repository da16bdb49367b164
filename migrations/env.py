"""Alembic's entry point. kdstore passes in a connection that is already in a transaction."""

from alembic import context

from kdstore.storage.schema import metadata

connection = context.config.attributes.get("connection")
if connection is None:
    raise SystemExit("kdstore migrates a store when it opens it, after making a backup")
context.configure(connection=connection, target_metadata=metadata, render_as_batch=True)
with context.begin_transaction():
    context.run_migrations()
