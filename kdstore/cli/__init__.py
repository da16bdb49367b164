"""The `kdstore` command line."""

import gc

from kdstore.cli.main import main

__all__ = ["main", "run"]


def run() -> None:
    """Be the whole process."""
    gc.freeze()  # what was imported lives to the end, and searching it for garbage takes 20 ms
    main(prog_name="kdstore")
