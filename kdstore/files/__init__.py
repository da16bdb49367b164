"""Tables of named columns, in and out: import, export, fixes and query files."""

from kdstore.files.options import Columns, ReadOptions

__all__ = ["Columns", "ReadOptions"]
