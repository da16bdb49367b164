"""What a reader is told besides the file's content."""

from typing import NamedTuple

from kdstore.files.options import Note, ReadOptions


class ReadRequest(NamedTuple):
    """The caller's options, and what it knows about the columns. Names are folded."""

    options: ReadOptions
    note: Note
    coords: frozenset[str]  # the names that were given for the coordinates
    expected: frozenset[str]  # all the names that are looked for, which give a header away
    for_queries: bool
