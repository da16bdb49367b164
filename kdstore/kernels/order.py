"""Selection and sorting by (key, id). `items` moves with `keys`, and indexes `ids`."""

from typing import Any, NamedTuple

import numpy as np

from kdstore.kernels.jit.engine import helper, kernel
from kdstore.kernels.jit.lanes import LANES, above, assume, load, pick, splat, store
from kdstore.typing import Array

SHORT = 6 * LANES  # up to this many, counting ranks beats partitioning


class SortWorkspace(NamedTuple):
    """Working memory for a sort."""

    stack: Array
    keys: Array
    items: Array
    ranks: Array
    taken: Array


def sort_workspace() -> SortWorkspace:
    keys, ranks = np.zeros((2, SHORT))
    items, taken = np.zeros((2, SHORT), np.int64)
    return SortWorkspace(
        stack=np.empty(128, np.int64), keys=keys, items=items, ranks=ranks, taken=taken
    )


@helper
def ranks_of(lanes: Any, keys: Array, size: int) -> Any:
    """For each lane, how many of the first `size` keys are below it."""
    ranks = splat(0.0)
    for i in range(size):
        ranks = pick(above(lanes, keys[i]), ranks + 1.0, ranks)
    return ranks


@helper
def swap(keys: Array, items: Array, a: int, b: int) -> None:
    keys[a], keys[b] = keys[b], keys[a]
    items[a], items[b] = items[b], items[a]


@helper
def precedes(key: float, item: int, other_key: float, other_item: int, ids: Array) -> bool:
    if key == other_key:
        return ids[item] < ids[other_item]
    return key < other_key


@helper
def partition(keys: Array, items: Array, ids: Array, low: int, high: int) -> int:
    """Split low..high around the median of three entries, and return where that one ends up."""
    size, last = high - low, high - 1
    # Offsets that vary with the size keep regular inputs, such as grids, from picking badly.
    a, b = low + size * 7919 % 251 * size // 512, low + size // 2
    if precedes(keys[b], items[b], keys[a], items[a], ids):
        a, b = b, a
    if precedes(keys[b], items[b], keys[last], items[last], ids):
        swap(keys, items, b, last)
    elif precedes(keys[last], items[last], keys[a], items[a], ids):
        swap(keys, items, a, last)
    pivot, pivot_item = keys[last], items[last]
    edge = low
    assume(low >= 0)
    for i in range(low, last):  # always swapping is faster than a branch that can't be predicted
        assume(edge >= 0)
        key, item = keys[i], items[i]
        swap(keys, items, i, edge)
        edge += int(precedes(key, item, pivot, pivot_item, ids))
    swap(keys, items, edge, last)
    return edge


@helper
def sort_short(
    keys: Array, items: Array, ids: Array, low: int, size: int, sorting: SortWorkspace
) -> None:
    """Move each entry straight to its rank, which takes no branch, and then order the ties."""
    assume(low >= 0)
    for i in range(size):
        sorting.keys[i], sorting.items[i], sorting.taken[i] = keys[low + i], items[low + i], 0
    for at in range(0, size, LANES):
        store(sorting.ranks, at, ranks_of(load(sorting.keys, at), sorting.keys, size))
    for i in range(size):
        rank = int(sorting.ranks[i])
        assume(rank >= 0)
        at = low + rank + sorting.taken[rank]
        sorting.taken[rank] += 1
        keys[at] = sorting.keys[i]
        while at > low + rank and ids[items[at - 1]] > ids[sorting.items[i]]:
            items[at] = items[at - 1]
            at -= 1
        items[at] = sorting.items[i]


@helper
def select(
    keys: Array, items: Array, ids: Array, low: int, high: int, nth: int, sorting: SortWorkspace
) -> None:
    """Put the entry that sorts to `nth` there, with all that precede it before it."""
    while high - low > SHORT // 2:
        edge = partition(keys, items, ids, low, high)
        if edge == nth:
            return
        low, high = (edge + 1, high) if edge < nth else (low, edge)
    sort_short(keys, items, ids, low, high - low, sorting)


@helper
def sort(
    keys: Array, items: Array, ids: Array, low: int, high: int, sorting: SortWorkspace
) -> None:
    stack, top = sorting.stack, 0
    while True:
        while high - low > SHORT:
            edge = partition(keys, items, ids, low, high)
            if edge - low < high - edge:  # the larger side waits, which keeps the stack short
                stack[top], stack[top + 1], high = edge + 1, high, edge
            else:
                stack[top], stack[top + 1], low = low, edge, edge + 1
            top += 2
        sort_short(keys, items, ids, low, high - low, sorting)
        if top == 0:
            return
        top -= 2
        low, high = stack[top], stack[top + 1]


@kernel
def sort_runs(
    keys: Array, items: Array, ids: Array, offsets: Array, sorting: SortWorkspace
) -> None:
    """Sort each run `offsets[i]:offsets[i + 1]`."""
    for i in range(len(offsets) - 1):
        sort(keys, items, ids, offsets[i], offsets[i + 1], sorting)
