"""Selection and sorting by (key, id). `items` moves with `keys`, and indexes `ids`."""

from kdstore.kernels.engine import Array, helper, kernel

SHORT = 10  # below this, insertion beats partitioning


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
    for i in range(low, last):  # always swapping is faster than a branch that can't be predicted
        key, item = keys[i], items[i]
        swap(keys, items, i, edge)
        edge += int(precedes(key, item, pivot, pivot_item, ids))
    swap(keys, items, edge, last)
    return edge


@helper
def select(keys: Array, items: Array, ids: Array, low: int, high: int, nth: int) -> None:
    """Put the entry that sorts to `nth` there, with all that precede it before it."""
    while high - low > 1:
        edge = partition(keys, items, ids, low, high)
        if edge <= nth:
            low = edge + 1
        if edge >= nth:
            high = edge
        if edge == nth:
            return


@helper
def sort(keys: Array, items: Array, ids: Array, low: int, high: int, stack: Array) -> None:
    """Quicksort. `stack` needs room for 128 numbers."""
    top = 0
    while True:
        while high - low > SHORT:
            edge = partition(keys, items, ids, low, high)
            if edge - low < high - edge:  # the larger side waits, which keeps the stack short
                stack[top], stack[top + 1], high = edge + 1, high, edge
            else:
                stack[top], stack[top + 1], low = low, edge, edge + 1
            top += 2
        for i in range(low + 1, high):
            key, item, j = keys[i], items[i], i
            while j > low and precedes(key, item, keys[j - 1], items[j - 1], ids):
                keys[j], items[j] = keys[j - 1], items[j - 1]
                j -= 1
            keys[j], items[j] = key, item
        if top == 0:
            return
        top -= 2
        low, high = stack[top], stack[top + 1]


@kernel
def sort_runs(keys: Array, items: Array, ids: Array, offsets: Array, stack: Array) -> None:
    """Sort each run `offsets[i]:offsets[i + 1]`."""
    for i in range(len(offsets) - 1):
        sort(keys, items, ids, offsets[i], offsets[i + 1], stack)
