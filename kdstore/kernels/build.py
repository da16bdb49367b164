"""Build a balanced subtree by medians, and take one apart again."""

from typing import NamedTuple

import numpy as np

from kdstore.kernels.jit.engine import helper, kernel
from kdstore.kernels.jit.lanes import LANES, larger, load, smaller, splat, store
from kdstore.kernels.layout import (
    HIGH,
    LOW,
    NO_ID,
    STUB,
    Arena,
    PointBatch,
    allocate_block,
    allocate_children,
    coordinate,
    first_place,
    next_in_preorder,
    put,
    release,
    set_split,
    span_below,
    take,
)
from kdstore.kernels.order import SortWorkspace, select, sort
from kdstore.typing import Array

SPLITS = ("range", "variance", "cycle")
RANGE, VARIANCE, CYCLE = range(3)
# At most this many of a node's points choose its axis; fewer if they have many axes.
SAMPLE, WIDE_SAMPLE, WIDE = 2048, 32, 64


class BuildWorkspace(NamedTuple):
    """Working memory for a build."""

    rule: int
    scale: Array  # one divisor an axis
    keys: Array  # one a point, as is order
    order: Array
    stack: Array
    flat: Array  # the coordinates of the points being built on, with LANES to spare at the end
    spreads: Array
    sorting: SortWorkspace


@helper
def fit_spans(arena: Arena, slot: int, slack: float) -> bool:
    """Make a node's spans hold what is below. True if any changed.

    With `slack`, one that must grow overshoots by that share, and a little too wide is left so.
    A field that only ever rises, as a time does, would otherwise rewrite the path to the root.
    """
    changed = False
    for column in range(len(arena.fields)):
        span = arena.spans[slot, column]
        low, high = span_below(arena, slot, column)
        spare = (high - low) * slack if slack and low < high else 0.0
        if not low - 2 * spare <= span[LOW] <= low:
            span[LOW], changed = low - spare if low < span[LOW] else low, True
        if not high <= span[HIGH] <= high + 2 * spare:
            span[HIGH], changed = high + spare if high > span[HIGH] else high, True
    return changed


@helper
def summarize(arena: Arena, slot: int) -> bool:
    """Derive a node's box, smallest id and weight from what is below. True if any changed."""
    node, meta, box = arena.nodes[slot], arena.node_meta[slot], arena.boxes[slot]
    sides = 2 if node.axis >= 0 else 0
    min_id, weight = NO_ID, 0 if sides else 1
    for lane in range(node.count):
        min_id = min(min_id, arena.ids[first_place(arena, slot) + lane])
    for child in range(node.child, node.child + sides):
        min_id = min(min_id, arena.node_meta[child].min_id)
        weight += arena.node_meta[child].weight
    changed = min_id != meta.min_id or weight != meta.weight
    meta.min_id, meta.weight = min_id, weight
    for axis in range(box.shape[1]):
        low, high = arena.allocator[0].highest, arena.allocator[0].lowest
        for lane in range(node.count):
            x = np.float64(coordinate(arena, slot, lane, axis))
            low, high = min(low, x), max(high, x)
        for child in range(node.child, node.child + sides):
            low = min(low, np.float64(arena.boxes[child, LOW, axis]))
            high = max(high, np.float64(arena.boxes[child, HIGH, axis]))
        changed = changed or low != box[LOW, axis] or high != box[HIGH, axis]
        box[LOW, axis], box[HIGH, axis] = low, high
    if sides:
        set_split(arena, slot)
    return changed


@helper
def measure_axes(dims: int, at: int, low: int, high: int, workspace: BuildWorkspace) -> None:
    """Some points' range, then their squared deviations, on the axes from `at` on."""
    origin = load(workspace.flat, workspace.order[low] * dims + at)
    lowest = highest = total = squares = splat(0.0)
    step = 1 + (high - low) // (WIDE_SAMPLE if dims > WIDE else SAMPLE)
    for i in range(low, high, step):  # lanes past the last axis read the next point, unused
        x = load(workspace.flat, workspace.order[i] * dims + at) - origin
        lowest, highest = smaller(lowest, x), larger(highest, x)
        total, squares = total + x, squares + x * x
    store(workspace.spreads, 0, highest - lowest)
    store(workspace.spreads, LANES, squares - total * (total / float((high - low - 1) // step + 1)))


@helper
def choose_axis(dims: int, low: int, high: int, depth: int, workspace: BuildWorkspace) -> int:
    if workspace.rule == CYCLE:
        return depth % dims
    best, widest = 0, (-1.0, -1.0)
    for axis in range(dims):
        lane = axis % LANES
        if lane == 0:
            measure_axes(dims, axis, low, high, workspace)
        extent = workspace.spreads[lane] / workspace.scale[axis]
        deviation = np.sqrt(max(workspace.spreads[LANES + lane], 0.0)) / workspace.scale[axis]
        # Whole-number data has many equal ranges, some of them due to a single point.
        spread = (extent if workspace.rule == RANGE else deviation, deviation)
        if spread > widest:
            best, widest = axis, spread
    return best


@helper
def branch(
    arena: Arena, slot: int, batch: PointBatch, low: int, high: int, workspace: BuildWorkspace
) -> int:
    """Make a slot an inner node on the median of `order[low:high]`, and return where that is."""
    axis = choose_axis(batch.coords.shape[1], low, high, arena.node_meta[slot].depth, workspace)
    for i in range(low, high):
        workspace.keys[i] = batch.coords[workspace.order[i], axis]
    middle = low + (high - low) // 2
    select(workspace.keys, workspace.order, batch.ids, low, high, middle, workspace.sorting)
    arena.nodes[slot].axis, arena.nodes[slot].count = axis, 1
    put(arena, slot, 0, batch, workspace.order[middle])
    allocate_children(arena, slot)
    return middle


@helper
def build(
    arena: Arena, root: int, batch: PointBatch, size: int, workspace: BuildWorkspace, levels: int
) -> None:
    """Grow an empty leaf into a tree over the first `size` points, cut off after `levels`."""
    for i in range(size):
        workspace.order[i] = i
    slot, low, high, top = root, 0, size, 0
    while True:
        while high - low > arena.leaf_size and top < levels:
            workspace.stack[top], high = high, branch(arena, slot, batch, low, high, workspace)
            top += 1
            arena.dirty[slot] = True
            slot = arena.nodes[slot].child
        if high > low and top < levels:
            allocate_block(arena, slot)
            arena.nodes[slot].count = high - low
            arena.dirty[slot] = True
            for i in range(low, high):  # in the order of their ids, ties are quick to settle
                workspace.keys[i] = batch.ids[workspace.order[i]]
            sort(workspace.keys, workspace.order, batch.ids, low, high, workspace.sorting)
            for lane in range(high - low):
                put(arena, slot, lane, batch, workspace.order[low + lane])
        while True:  # a finished right child finishes its parent
            summarize(arena, slot)
            fit_spans(arena, slot, 0.0)
            if slot == root:
                return
            if slot % 2 == 0:
                break
            slot = arena.node_meta[slot].parent
            top -= 1
        slot, low, high = slot + 1, high + 1, workspace.stack[top - 1]


@helper
def collect(arena: Arena, root: int, out: PointBatch) -> int:
    """Copy the points of a loaded subtree into a batch, and return how many."""
    size, slot = 0, root
    while slot >= 0:
        for lane in range(arena.nodes[slot].count):
            take(arena, slot, lane, out, size + lane)
        size += arena.nodes[slot].count
        slot = next_in_preorder(arena, slot, root)
    return size


@kernel
def count_points(arena: Arena, roots: Array, sizes: Array) -> None:
    """Count the points under each root, and ask for the stubs among them."""
    for i in range(len(roots)):
        sizes[i], slot = 0, int(roots[i])
        while slot >= 0:
            sizes[i] += arena.nodes[slot].count
            if arena.nodes[slot].axis == STUB:
                arena.wanted[slot] = True
            slot = next_in_preorder(arena, slot, roots[i])


@kernel
def rebuild_subtrees(
    arena: Arena,
    roots: Array,
    extra: PointBatch,
    offsets: Array,
    points: PointBatch,
    workspace: BuildWorkspace,
    levels: int,
) -> None:
    """Build each loaded subtree anew, with `extra[offsets[i]:offsets[i + 1]]` added to root i."""
    for i in range(len(roots)):
        root = int(roots[i])
        size = collect(arena, root, points)
        for row in range(offsets[i], offsets[i + 1]):
            for axis in range(extra.coords.shape[1]):
                points.coords[size, axis] = extra.coords[row, axis]
            for column in range(extra.fields.shape[1]):
                points.fields[size, column] = extra.fields[row, column]
            points.ids[size] = extra.ids[row]
            size += 1
        release(arena, root, 0, True)
        build(arena, root, points, size, workspace, levels)
        if root != 0:  # its parent names its row, which is new
            arena.dirty[arena.node_meta[root].parent] = True
