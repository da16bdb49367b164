"""Test loaded nodes against the rules of the tree."""

from kdstore.kernels.build import summarize
from kdstore.kernels.edit import is_unbalanced
from kdstore.kernels.jit.engine import helper, kernel
from kdstore.kernels.layout import (
    HIGH,
    LOW,
    Arena,
    coordinate,
    first_place,
    next_in_preorder,
    span_below,
)
from kdstore.typing import Array

SUMMARY, ORDER, BALANCE, SPANS = 1, 2, 4, 8  # the faults, as bits


@helper
def is_misplaced(arena: Arena, slot: int, lane: int) -> bool:
    """Whether a point lies on the wrong side of any ancestor."""
    key, below = arena.ids[first_place(arena, slot) + lane], slot
    while below != 0:
        above = arena.node_meta[below].parent
        node = arena.nodes[above]
        x = coordinate(arena, slot, lane, node.axis)
        right = key >= arena.ids[above] if x == node.split else x > node.split
        if right != (below % 2 == 1):
            return True
        below = above
    return False


@kernel
def audit(arena: Arena, root: int, whole: bool, faults: Array) -> int:
    """Mark the faults of a node, or of its `whole` subtree. Returns how many rows that was."""
    slot, rows = root, 0
    while slot >= 0:
        rows += int(arena.node_meta[slot].row != 0)
        faults[slot] = SUMMARY if summarize(arena, slot) else 0
        for column in range(len(arena.fields)):
            low, high = span_below(arena, slot, column)
            if low < arena.spans[slot, column, LOW] or high > arena.spans[slot, column, HIGH]:
                faults[slot] |= SPANS
        if arena.nodes[slot].axis >= 0 and is_unbalanced(arena, slot):
            faults[slot] |= BALANCE
        for lane in range(arena.nodes[slot].count):
            if is_misplaced(arena, slot, lane):
                faults[slot] |= ORDER
        slot = next_in_preorder(arena, slot, root) if whole else -1
    return rows
