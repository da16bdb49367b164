"""Index lists of unequal length that lie end to end in one flat array."""

import numpy as np

from kdstore.kernels.jit.engine import kernel
from kdstore.kernels.jit.lanes import assume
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


@kernel
def put_lists(items: Array, counts: Array, starts: Array, out: Array) -> None:
    """Copy list i, of `counts[i]` items, to `out[starts[i]]` and on."""
    source = 0
    for i in range(len(counts)):
        start = starts[i]
        assume(start >= 0 and source >= 0)
        for j in range(counts[i]):
            out[start + j] = items[source + j]
        source += counts[i]


@kernel
def drop_own(
    counts: Array, distances: Array, keys: Array, labels: Array, values: Array, own: Array, k: int
) -> int:
    """Close up lists of neighbours in place: list i loses the key `own[i]`, and keeps at most k.

    `labels` and `values` may be empty. Returns how many neighbours are left in all.
    """
    start = size = 0
    for i in range(len(counts)):
        first, end = size, start + counts[i]
        for at in range(start, end):
            assume(at >= 0 and size >= 0)
            if keys[at] != own[i] and size - first < k:
                distances[size], keys[size] = distances[at], keys[at]
                if len(labels):
                    labels[size] = labels[at]
                if len(values):
                    values[size] = values[at]
                size += 1
        start, counts[i] = end, size - first
    return size
