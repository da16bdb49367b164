"""Allocate the arrays that hold a tree's loaded nodes. kernels/layout.py says what lies in them."""

from typing import Any

import numpy as np

from kdstore.kernels.collect import aligned
from kdstore.kernels.layout import ALLOCATOR, NODE, NODE_META, Arena

BY_SLOT = ("nodes", "node_meta", "boxes", "spans", "wanted", "dirty", "unbalanced", "dropped")


def new_arena(
    dims: int,
    dtype: np.dtype[Any],
    columns: int,
    leaf_size: int,
    width: int,
    pairs: int = 1,
    blocks: int = 1,
) -> Arena:
    """An arena with a root slot, and nothing yet on its stacks of free pairs and blocks."""
    slots = 2 * pairs
    places = slots + blocks * width
    arena = Arena(
        nodes=aligned(slots, NODE),
        node_meta=np.zeros(slots, NODE_META),
        boxes=np.zeros((slots, 3, dims), dtype),
        coords=aligned(blocks * dims * width, dtype),
        ids=np.zeros(places, np.int64),
        fields=np.zeros((columns, places)),
        spans=np.zeros((slots, columns, 2)),
        wanted=np.zeros(slots, bool),
        dirty=np.zeros(slots, bool),
        unbalanced=np.zeros(slots, bool),
        free_pairs=np.zeros(pairs, np.int64),
        free_blocks=np.zeros(blocks, np.int64),
        dropped=np.zeros(slots, np.int64),
        allocator=np.zeros(1, ALLOCATOR),
        width=width,
        leaf_size=leaf_size,
    )
    allocator = arena.allocator[0]
    allocator.end = 2
    allocator.lowest, allocator.highest = (0, 255) if dtype == np.uint8 else (-np.inf, np.inf)
    arena.node_meta[0].parent = -1
    return arena


def grown(old: Arena, pairs: int, blocks: int, width: int) -> Arena:
    """The same nodes in an arena with at least as many pairs and blocks, at least as wide."""
    old_slots, old_blocks, dims = len(old.nodes), len(old.free_blocks), old.boxes.shape[2]
    new = new_arena(dims, old.boxes.dtype, len(old.fields), old.leaf_size, width, pairs, blocks)
    used = int(old.nodes["block"].max()) + 1  # the blocks past these hold nothing
    for name in BY_SLOT:
        getattr(new, name)[:old_slots] = getattr(old, name)[:old_slots]
    for target, source in zip((new.ids, *new.fields), (old.ids, *old.fields), strict=True):
        target[:old_slots] = source[:old_slots]
        in_blocks = source[old_slots:].reshape(-1, old.width)
        target[2 * pairs :].reshape(-1, width)[:used, : old.width] = in_blocks[:used]
    if (blocks, width) == (old_blocks, old.width):
        new = new._replace(coords=old.coords)
    else:
        source = old.coords.reshape(-1, dims, old.width)
        new.coords.reshape(-1, dims, width)[:used, :, : old.width] = source[:used]
    new.allocator[:] = old.allocator
    allocator = new.allocator[0]
    # What was free stays on top of the stacks, so that memory in use is used again first.
    free = np.append(np.arange(2 * pairs - 2, old_slots - 2, -2), old.free_pairs[: allocator.pairs])
    new.free_pairs[: len(free)], allocator.pairs = free, len(free)
    free = np.append(np.arange(blocks - 1, old_blocks - 1, -1), old.free_blocks[: allocator.blocks])
    new.free_blocks[: len(free)], allocator.blocks = free, len(free)
    return new
