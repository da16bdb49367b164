"""Index lists of unequal length that lie end to end in one flat array."""

import numpy as np

from kdstore.typing import Array


def offsets_of(counts: Array) -> Array:
    """Where each list starts, and where the last one ends."""
    if len(counts) == 1:
        return np.array([0, counts.item()])
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def runs(starts: Array, counts: Array) -> Array:
    """The numbers `starts[i]:starts[i] + counts[i]`, one run after another."""
    offsets = offsets_of(counts)
    return np.repeat(starts - offsets[:-1], counts) + np.arange(offsets[-1])
