"""The `kdstore` command line."""

import gc

from kdstore.cli.main import exit_on_signals, main

__all__ = ["main", "run"]


def run() -> None:
    """Run the command line as the whole process."""
    exit_on_signals()
    gc.freeze()  # what was imported lives to the end, and searching it for garbage takes 20 ms
    gc.set_threshold(200_000)  # and searching each batch of a million cells takes longer still
    main(prog_name="kdstore")
