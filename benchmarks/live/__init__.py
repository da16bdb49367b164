"""Stores in use: filters that change, writers at work, and one call at a time."""

from benchmarks.harness import Run
from benchmarks.live import filters, first_use, groups, singles, vehicles


def live(run: Run) -> None:
    """Default stores in use. One call at a time, k=10, on 1M 2-D points, unless named."""
    for part in (filters, singles, vehicles, groups, first_use):
        part.measure(run)


SUITES = [live]
