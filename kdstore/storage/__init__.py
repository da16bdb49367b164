"""The SQLite file: its tables, connections and migrations. Nothing here knows geometry."""
