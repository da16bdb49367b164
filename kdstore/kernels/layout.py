"""How the loaded part of a tree lies in memory.

A node has a *slot*. The root's is 0, and the two children of a node have adjacent slots, the left
one even. A child that is still on disk is a *stub*: a slot that knows only its row. A missing
child is an empty leaf with no row, so every inner node has two children.

A leaf's coordinates lie in a *block*, axis by axis, `width` to an axis, so that one vector load
takes the same coordinate of 16 points. An inner node's own point lies beside its box.

A point's id and *fields* lie at its *place*. An inner node's place is its slot, and the places of
blocks follow those of the slots. Fields are columns of float64 with NaN for none: the label's code,
the value, then whatever of meta the store indexes. A node has the *span* of each column, from its
least to its greatest in the subtree. An inner node's may be wider than that.

An inner node whose point was deleted has a count of 0 and keeps the coordinates and id, which
still mark the split: left < (split, id) <= right.
"""

from typing import Any, NamedTuple

import numpy as np

from kdstore.kernels.jit.engine import helper, kernel
from kdstore.typing import Array

LEAF, STUB = -1, -2  # what `axis` holds in a slot that is no inner node
LOW, HIGH, POINT = 0, 1, 2  # the rows of a slot's entry in `boxes`
LABEL, VALUE, OWN_COLUMNS = 0, 1, 2  # the first columns of fields, and how many those are
MAX_COLUMNS = 15  # a row has two bits of flags for each
NO_LABEL = -1  # in results
NO_ID = np.iinfo(np.int64).max  # the smallest id of nothing
MAX_DEPTH = 128  # a balanced tree of 2**63 points is shallower


def record(**fields: str) -> np.dtype[Any]:
    """A structured dtype whose fields are attributes in plain Python, as they are under Numba."""

    def field(name: str, kind: str) -> property:
        plain = float if kind == "f8" else int
        return property(lambda it: plain(it[name]), lambda it, value: it.__setitem__(name, value))

    scalar = type("Record", (np.void,), {name: field(name, kind) for name, kind in fields.items()})
    return np.dtype((scalar, np.dtype(list(fields.items()), align=True)))


# What a search reads: 32 bytes, so that siblings share a cache line. Queries above `pivot` go
# right first. Pair 0 and block 0 are never handed out, so a `child` or `block` of 0 means none.
NODE = record(split="f8", pivot="f8", axis="i4", child="u4", count="u4", block="u4")
# The rest. `row` is 0 until the node is written; `weight` counts the leaves below.
NODE_META = record(row="i8", min_id="i8", weight="i8", parent="i4", depth="i4")
# The heights of the three stacks, the end of the slots ever used, where eviction goes on from,
# and the range of the coordinates.
ALLOCATOR = record(
    pairs="i8", blocks="i8", dropped="i8", end="i8", evict_from="i8", lowest="f8", highest="f8"
)


class Arena(NamedTuple):
    nodes: Array  # NODE by slot
    node_meta: Array  # NODE_META by slot
    boxes: Array  # (slot, LOW or HIGH or POINT, axis)
    coords: Array  # (block, axis, lane), flattened
    ids: Array  # by place
    fields: Array  # (column, place)
    spans: Array  # (slot, column, LOW or HIGH)
    wanted: Array  # by slot: a stub that a kernel needs loaded
    dirty: Array  # by slot: differs from its row
    unbalanced: Array  # by slot: needs rebuilding
    free_pairs: Array  # stacks of what can be handed out
    free_blocks: Array
    dropped: Array  # a stack of rows to delete
    allocator: Array
    width: int  # the points that a block has room for
    leaf_size: int


class PointBatch(NamedTuple):
    """Points outside a tree, one to a row."""

    coords: Array
    ids: Array
    fields: Array  # (point, column)


def empty_batch(size: int, dims: int, dtype: Any, columns: int) -> PointBatch:
    coords, fields = np.empty((size, dims), dtype), np.empty((size, columns))
    return PointBatch(coords=coords, ids=np.empty(size, np.int64), fields=fields)


@helper
def first_place(arena: Arena, slot: int) -> int:
    """The place of a node's first point."""
    node = arena.nodes[slot]
    return slot if node.axis >= 0 else len(arena.nodes) + node.block * arena.width


@helper
def column_start(arena: Arena, block: int, axis: int) -> int:
    """Where in `coords` one axis of a block starts."""
    return (block * arena.boxes.shape[2] + axis) * arena.width


@helper
def coordinate(arena: Arena, slot: int, lane: int, axis: int) -> Any:
    node = arena.nodes[slot]
    if node.axis >= 0:
        return arena.boxes[slot, POINT, axis]
    return arena.coords[column_start(arena, node.block, axis) + lane]


@helper
def set_coordinate(arena: Arena, slot: int, lane: int, axis: int, value: Any) -> None:
    node = arena.nodes[slot]
    if node.axis >= 0:
        arena.boxes[slot, POINT, axis] = value
    else:
        arena.coords[column_start(arena, node.block, axis) + lane] = value


@helper
def put(arena: Arena, slot: int, lane: int, batch: PointBatch, row: int) -> None:
    """Copy a point from a batch into a node."""
    for axis in range(arena.boxes.shape[2]):
        set_coordinate(arena, slot, lane, axis, batch.coords[row, axis])
    place = first_place(arena, slot) + lane
    arena.ids[place] = batch.ids[row]
    for column in range(len(arena.fields)):
        arena.fields[column, place] = batch.fields[row, column]


@helper
def take(arena: Arena, slot: int, lane: int, batch: PointBatch, row: int) -> None:
    """Copy a point from a node into a batch, which may have no room for coordinates or fields."""
    for axis in range(batch.coords.shape[1]):
        batch.coords[row, axis] = coordinate(arena, slot, lane, axis)
    place = first_place(arena, slot) + lane
    batch.ids[row] = arena.ids[place]
    for column in range(batch.fields.shape[1]):
        batch.fields[row, column] = arena.fields[column, place]


@helper
def allocate_block(arena: Arena, slot: int) -> None:
    if arena.nodes[slot].block == 0:
        arena.allocator[0].blocks -= 1
        arena.nodes[slot].block = arena.free_blocks[arena.allocator[0].blocks]


@helper
def free_block(arena: Arena, slot: int) -> None:
    if arena.nodes[slot].block != 0:
        arena.free_blocks[arena.allocator[0].blocks] = arena.nodes[slot].block
        arena.allocator[0].blocks += 1
        arena.nodes[slot].block = 0


@helper
def clear_box(arena: Arena, slot: int) -> None:
    for axis in range(arena.boxes.shape[2]):
        arena.boxes[slot, LOW, axis] = arena.allocator[0].highest
        arena.boxes[slot, HIGH, axis] = arena.allocator[0].lowest
    for column in range(len(arena.fields)):
        arena.spans[slot, column, LOW], arena.spans[slot, column, HIGH] = np.inf, -np.inf


@helper
def reset_slot(arena: Arena, slot: int, row: int) -> None:
    """Make a slot that holds nothing a stub for `row`, or an empty leaf if `row` is 0."""
    node, meta = arena.nodes[slot], arena.node_meta[slot]
    node.axis = STUB if row else LEAF
    node.count = 0
    meta.row = row
    if row == 0:
        meta.min_id = NO_ID
        meta.weight = 1
        clear_box(arena, slot)


@helper
def allocate_children(arena: Arena, slot: int) -> None:
    """Give a node two empty children."""
    arena.allocator[0].pairs -= 1
    child = int(arena.free_pairs[arena.allocator[0].pairs])
    arena.nodes[slot].child = child
    arena.allocator[0].end = max(arena.allocator[0].end, child + 2)
    for side in range(2):
        arena.node_meta[child + side].parent = slot
        arena.node_meta[child + side].depth = arena.node_meta[slot].depth + 1
        reset_slot(arena, child + side, 0)


@helper
def next_after(arena: Arena, slot: int, root: int) -> int:
    """The slot after this one and all below it, in a parents-first walk from `root`; or -1."""
    while slot != root and slot % 2 == 1:
        slot = arena.node_meta[slot].parent
    return -1 if slot == root else slot + 1


@helper
def next_in_preorder(arena: Arena, slot: int, root: int) -> int:
    """The slot after this one in a parents-first walk of `root`'s subtree, or -1."""
    return arena.nodes[slot].child if arena.nodes[slot].axis >= 0 else next_after(arena, slot, root)


@helper
def span_below(arena: Arena, slot: int, column: int) -> tuple[float, float]:
    """The least and greatest of a column, from a node's own points and its children's spans."""
    node, base = arena.nodes[slot], first_place(arena, slot)
    low, high = np.inf, -np.inf
    for place in range(base, base + node.count):
        x = arena.fields[column, place]
        low, high = x if x < low else low, x if x > high else high  # which passes over NaN
    for child in range(node.child, node.child + (2 if node.axis >= 0 else 0)):
        low = min(low, arena.spans[child, column, LOW])
        high = max(high, arena.spans[child, column, HIGH])
    return low, high


@helper
def drop_row(arena: Arena, slot: int) -> None:
    if arena.node_meta[slot].row != 0:
        arena.dropped[arena.allocator[0].dropped] = arena.node_meta[slot].row
        arena.allocator[0].dropped += 1
        arena.node_meta[slot].row = 0


@helper
def release(arena: Arena, root: int, row: int, drop_rows: bool) -> None:
    """Free all that `root` holds, and point its slot at `row`."""
    slot = root
    while slot >= 0:
        node = arena.nodes[slot]
        after = node.child or next_in_preorder(arena, slot, root)  # a stale stub has children too
        if drop_rows:
            drop_row(arena, slot)
        free_block(arena, slot)
        if node.child != 0:
            arena.free_pairs[arena.allocator[0].pairs] = node.child
            arena.allocator[0].pairs += 1
            node.child = 0
        arena.node_meta[slot].row = 0
        arena.dirty[slot] = arena.unbalanced[slot] = arena.wanted[slot] = False
        slot = after
    reset_slot(arena, root, row)


@helper
def set_split(arena: Arena, slot: int) -> None:
    """Derive what a search reads of an inner node from its point and box."""
    node, box = arena.nodes[slot], arena.boxes[slot]
    node.split = box[POINT, node.axis]
    node.pivot = node.split
    if box[LOW, node.axis] == node.split == box[HIGH, node.axis]:
        node.pivot = np.inf  # both sides lie in the plane, and the left has the smaller ids
    elif node.split == box[HIGH, node.axis] and arena.node_meta[slot].weight > 16:
        node.pivot = np.nextafter(node.split, -np.inf)  # an axis of few values: most ties are right


@helper
def has_contents(arena: Arena, slot: int) -> bool:
    return arena.nodes[slot].child != 0 or arena.nodes[slot].block != 0


@helper
def can_evict(arena: Arena, slot: int, pinned: Array) -> bool:
    child = arena.nodes[slot].child
    needed = pinned[slot] or not has_contents(arena, slot)
    for side in range(2 if child != 0 else 0):
        needed = needed or pinned[child + side] or has_contents(arena, child + side)
    return not needed


@kernel
def evict(arena: Arena, pinned: Array, excess: int, pair_bytes: int, block_bytes: int) -> None:
    """Free `excess` bytes, going round the slots. No node may be dirty."""
    allocator = arena.allocator[0]
    for _ in range(allocator.end):
        slot = allocator.evict_from = (allocator.evict_from + 1) % allocator.end
        while slot >= 0 and can_evict(arena, slot, pinned):  # a parent goes with its last child
            excess -= pair_bytes if arena.nodes[slot].child != 0 else block_bytes
            release(arena, slot, arena.node_meta[slot].row, False)
            slot = arena.node_meta[slot].parent
        if excess <= 0:
            return


@kernel
def mark_stale(arena: Arena, rows: Array) -> None:
    """Turn the nodes that have these ascending rows into stubs, which keep their children."""
    sieve = 0  # a bit for the remainder of each row, which rules out most slots at once
    for row in rows:
        sieve |= 1 << (int(row) & 63)
    for slot in range(arena.allocator[0].end):
        row = arena.node_meta[slot].row
        arena.wanted[slot] = False
        if (sieve >> (row & 63)) & 1:
            at = np.searchsorted(rows, row)
            if at < len(rows) and rows[at] == row:
                arena.nodes[slot].axis = STUB


@kernel
def want_stale(arena: Arena) -> None:
    """Ask for the nodes that `mark_stale` turned into stubs, and that the tree still leads to."""
    slot = 0
    while slot >= 0:
        if arena.nodes[slot].axis == STUB and has_contents(arena, slot):
            arena.wanted[slot] = True
        slot = next_in_preorder(arena, slot, 0)
