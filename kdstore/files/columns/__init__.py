"""Decide which column of a table is what, and give its cells their types."""
