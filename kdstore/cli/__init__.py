"""The `kdstore` command line."""

from kdstore.cli.main import main

__all__ = ["main"]
