"""Add points to leaves, take points out, and bring the nodes above up to date."""

from kdstore.kernels.build import fit_spans, summarize
from kdstore.kernels.jit.engine import helper, kernel
from kdstore.kernels.layout import (
    HIGH,
    LEAF,
    LOW,
    STUB,
    Arena,
    PointBatch,
    allocate_block,
    coordinate,
    drop_row,
    first_place,
    free_block,
    put,
    set_coordinate,
)
from kdstore.typing import Array

SLACK = 0.125  # how far the span of an inner node overshoots when it grows
BALANCE = 0.7  # the most of a subtree's weight that one side may have
SPARSE = 0.75  # two leaves merge when they would fill no more of one than this
# What becomes of a new point: in its leaf's box, outside it, no room, or in the tree already.
COVERED, OUTSIDE, FULL, DUPLICATE = range(4)


@kernel
def locate(arena: Arena, batch: PointBatch, slots: Array) -> bool:
    """Move each point down from its slot to the node that holds it or would. False at a stub."""
    arrived = True
    for i in range(len(slots)):
        slot, key = int(slots[i]), batch.ids[i]
        node = arena.nodes[slot]
        while node.axis >= 0 and not (node.count and arena.ids[slot] == key):
            x = batch.coords[i, node.axis]
            right = key >= arena.ids[slot] if x == node.split else x > node.split
            slot = node.child + int(right)
            node = arena.nodes[slot]
        if node.axis == STUB:
            arena.wanted[slot], arrived = True, False
        slots[i] = slot
    return arrived


@helper
def mark_dirty(arena: Arena, slot: int) -> None:
    """Mark a node as changed. A leaf with no points has no row, which its parent must record."""
    arena.dirty[slot] = arena.nodes[slot].axis >= 0 or arena.nodes[slot].count > 0
    if not arena.dirty[slot]:
        free_block(arena, slot)
        drop_row(arena, slot)
    if slot != 0 and arena.node_meta[slot].row == 0:
        arena.dirty[arena.node_meta[slot].parent] = True


@helper
def covers(arena: Arena, slot: int, batch: PointBatch, row: int) -> bool:
    """Whether a node's box, spans and smallest id stay as they are with this point added."""
    inside = batch.ids[row] > arena.node_meta[slot].min_id
    for axis in range(batch.coords.shape[1]):
        inside &= (
            arena.boxes[slot, LOW, axis] <= batch.coords[row, axis] <= arena.boxes[slot, HIGH, axis]
        )
    for column in range(len(arena.fields)):
        x, span = batch.fields[row, column], arena.spans[slot, column]
        inside &= not (x < span[LOW] or x > span[HIGH])
    return inside


@kernel
def append(arena: Arena, batch: PointBatch, slots: Array, outcomes: Array) -> int:
    """Put each point in its leaf if there is room, and note its outcome. Returns the worst."""
    worst = COVERED
    for i in range(len(slots)):
        slot = int(slots[i])
        node = arena.nodes[slot]
        if node.axis != LEAF:
            return DUPLICATE
        outcomes[i] = FULL
        if node.count < arena.leaf_size:
            outcomes[i] = COVERED if covers(arena, slot, batch, i) else OUTSIDE
            allocate_block(arena, slot)
            put(arena, slot, node.count, batch, i)
            node.count += 1
            mark_dirty(arena, slot)
        worst = max(worst, int(outcomes[i]))
    return worst


@kernel
def remove(arena: Arena, batch: PointBatch, slots: Array) -> bool:
    """Take each point out of its node. False if one isn't there."""
    for i in range(len(slots)):
        slot = int(slots[i])
        node, base, lane = arena.nodes[slot], first_place(arena, slot), 0
        while lane < node.count and arena.ids[base + lane] != batch.ids[i]:
            lane += 1
        if lane == node.count:
            return False
        node.count -= 1
        last = node.count  # the last point fills the gap
        for axis in range(batch.coords.shape[1]):
            set_coordinate(arena, slot, lane, axis, coordinate(arena, slot, last, axis))
        arena.ids[base + lane] = arena.ids[base + last]
        for column in range(len(arena.fields)):
            arena.fields[column, base + lane] = arena.fields[column, base + last]
        mark_dirty(arena, slot)
    return True


@helper
def is_unbalanced(arena: Arena, slot: int) -> bool:
    """Whether an inner node is out of balance, or is over two leaves that should be one."""
    node = arena.nodes[slot]
    left, right = arena.node_meta[node.child].weight, arena.node_meta[node.child + 1].weight
    if left == right == 1:
        size = node.count + arena.nodes[node.child].count + arena.nodes[node.child + 1].count
        return size <= max(1.0, SPARSE * arena.leaf_size)
    return max(left, right) > BALANCE * (left + right)


@kernel
def refit(arena: Arena, slots: Array) -> None:
    """Summarize each slot, and its ancestors while they change. A slot that is done becomes -1."""
    for i in range(len(slots)):
        slot = int(slots[i])
        while slot >= 0:
            node, waiting = arena.nodes[slot], False
            for child in range(node.child, node.child + (2 if node.axis >= 0 else 0)):
                if arena.nodes[child].axis == STUB:
                    arena.wanted[child] = waiting = True
            if waiting:
                break
            changed = summarize(arena, slot)
            changed |= fit_spans(arena, slot, SLACK if node.axis >= 0 else 0.0)
            arena.unbalanced[slot] = node.axis >= 0 and is_unbalanced(arena, slot)
            if changed and node.axis >= 0:
                arena.dirty[slot] = True
            slot = arena.node_meta[slot].parent if changed else -1
        slots[i] = slot
