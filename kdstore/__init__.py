"""Labelled points and a kd-tree over them in one SQLite file."""

__version__ = "0.1.0"
