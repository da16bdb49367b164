"""Insert and delete, and keep the tree balanced by rebuilding the subtrees that tip over."""

from collections.abc import Iterator

import numpy as np

from kdstore.kernels import build, edit, order
from kdstore.kernels.jit.lanes import LANES
from kdstore.kernels.layout import MAX_DEPTH, POINT, PointBatch, empty_batch
from kdstore.tree.buffer import SpillBuffer, join, pick
from kdstore.tree.cache import ROOT, Cache
from kdstore.typing import Array

SAMPLE = 1023  # the points whose median stands for that of a buffer too large for memory
PATH_STEPS = 100  # what it takes a kernel to go from the root to a leaf


def new_buffer(cache: Cache, folder: str | None) -> SpillBuffer:
    """A buffer that holds in memory as many points as one step can build a tree from."""
    return SpillBuffer(cache.most_built, folder)


def insert(cache: Cache, buffer: SpillBuffer) -> None:
    """Move a buffer of points into the tree."""
    if buffer.size > buffer.limit and buffer.size > cache.weight() * cache.spec.leaf_size // 8:
        _rebuild_on_disk(cache, ROOT, buffer)  # routing them would rewrite every leaf several times
        _rebalance(cache, np.array([ROOT]), buffer.folder)
        return
    for batch in _batches_that_fit(cache, buffer):
        size = len(batch.ids)
        if size > cache.spec.leaf_size and cache.weight() == 1:
            rebuild_subtrees(cache, np.array([ROOT]), batch, np.array([0, size]))
            continue
        slots, outcomes = _locate(cache, batch), np.empty(size, np.uint8)
        cache.reserve_in_leaves(slots)
        worst = edit.append.typed(
            cache.spec.dtype, cache.work(size) / 32, cache.arena, batch, slots, outcomes
        )
        cache.changed()
        if worst == edit.DUPLICATE:
            raise cache.table.damaged("it has a point that the points table lacked")
        if worst == edit.FULL:
            rows = (outcomes == edit.FULL).nonzero()[0]
            rows = rows[slots[rows].argsort(kind="stable")]
            full, starts = np.unique(slots[rows], return_index=True)
            rebuild_subtrees(cache, full, pick(batch, rows), np.append(starts, len(rows)))
        if worst != edit.COVERED:
            _rebalance(cache, slots[outcomes != edit.COVERED], buffer.folder)


def delete(cache: Cache, buffer: SpillBuffer) -> None:
    """Take a buffer of points out of the tree. Their coordinates and ids find them."""
    for batch in _batches_that_fit(cache, buffer):
        slots = _locate(cache, batch)
        if not edit.remove.typed(
            cache.spec.dtype, cache.work(1) * len(slots) / 8, cache.arena, batch, slots
        ):
            raise cache.table.damaged("it lacks a point that the points table has")
        cache.changed()
        _rebalance(cache, slots, buffer.folder)


def _batches_that_fit(cache: Cache, buffer: SpillBuffer) -> Iterator[PointBatch]:
    """The buffer in batches whose leaves fit in the cache, with room made for each."""
    for batch in buffer.drain(buffer.limit):
        size = len(batch.ids)
        if cache.weight() <= cache.capacity:
            yield batch
            continue
        step = max(cache.piece // 4, 16)
        for start in range(0, size, step):
            cache.make_room(4 * min(step, size))
            yield pick(batch, slice(start, start + step))


def _locate(cache: Cache, batch: PointBatch) -> Array:
    slots = np.zeros(len(batch.ids), np.int64)
    while not edit.locate.typed(
        cache.spec.dtype, PATH_STEPS * len(slots), cache.arena, batch, slots
    ):
        cache.load_wanted()
    return slots


def _refit(cache: Cache, slots: Array) -> None:
    """Bring the summaries of changed nodes and their ancestors up to date."""
    slots = np.array(sorted(set(slots.tolist())))
    slots = np.concatenate([slots, cache.arena.node_meta["parent"][slots]])
    while True:
        edit.refit.typed(cache.spec.dtype, cache.work(len(slots)), cache.arena, slots)
        if not cache.load_wanted():
            return


def _rebalance(cache: Cache, slots: Array, folder: str | None) -> None:
    while True:
        _refit(cache, slots)
        slots = _topmost(cache, cache.marked(cache.arena.unbalanced))
        if not len(slots):
            return
        weights = cache.arena.node_meta["weight"][slots]
        if weights[0] > cache.piece:
            slots = slots[:1]
            _rebuild_on_disk(cache, int(slots[0]), new_buffer(cache, folder))
        else:
            slots = slots[weights.cumsum() <= cache.piece]
            if cache.weight() > cache.capacity:
                cache.make_room(int(weights[: len(slots)].sum()))
            nothing = cache.spec.empty_batch()
            rebuild_subtrees(cache, slots, nothing, np.zeros(len(slots) + 1, np.int64))


def _topmost(cache: Cache, slots: Array) -> Array:
    """The unbalanced nodes that have no unbalanced ancestor."""
    parents, above = cache.arena.node_meta["parent"], slots
    while len(slots) > 1 and (above > ROOT).any():
        above = np.where(above > ROOT, parents[above], -1)
        clear = (above < 0) | ~cache.arena.unbalanced[above]
        slots, above = slots[clear], above[clear]
    return slots


def rebuild_subtrees(
    cache: Cache, roots: Array, extra: PointBatch, offsets: Array, levels: int = MAX_DEPTH
) -> None:
    spec = cache.spec
    sizes = cache.load_subtrees(roots) + np.diff(offsets)
    most = int(sizes.max())
    leaves = int((2 * (sizes + 1) // (spec.leaf_size + 1) + 1).sum())
    cache.widen(most)
    cache.reserve(leaves)
    workspace = build.BuildWorkspace(
        rule=build.SPLITS.index(spec.split),
        scale=np.array(spec.scale or [1.0] * spec.dims),
        keys=np.empty(most),
        order=np.empty(most, np.int64),
        stack=np.empty(MAX_DEPTH, np.int64),
        flat=np.zeros(most * spec.dims + LANES, spec.dtype),
        spreads=np.empty(2 * LANES),
        sorting=order.sort_workspace(),
    )
    work = cache.work(leaves) * (1 + most // spec.leaf_size).bit_length()
    coords = workspace.flat[:-LANES].reshape(most, spec.dims)
    points = empty_batch(most, 0, spec.dtype, spec.columns)._replace(coords=coords)
    build.rebuild_subtrees.typed(
        spec.dtype, work, cache.arena, roots, extra, offsets, points, workspace, levels
    )
    cache.changed()


def _rebuild_on_disk(cache: Cache, root: int, buffer: SpillBuffer) -> None:
    """Rebuild a subtree of any size in bounded memory, adding the points of `buffer`."""
    pieces, _ = cache.partition(root)
    nothing = cache.spec.empty_batch()
    for slot in [*pieces, root]:  # by the end, only the nodes above them are left
        cache.make_room(cache.piece, [*pieces, root])
        buffer.add(cache.gather(slot))
        rebuild_subtrees(cache, np.array([slot]), nothing, np.zeros(2, np.int64), levels=0)
    _bulk_load(cache, root, buffer)


def _bulk_load(cache: Cache, slot: int, buffer: SpillBuffer) -> None:
    """Grow an empty leaf into a tree over a buffer, splitting the buffer until its parts fit."""
    if buffer.size <= max(buffer.limit, SAMPLE + cache.spec.leaf_size):
        cache.make_room(cache.piece, [slot])
        batch = join([*buffer.drain(buffer.limit), cache.spec.empty_batch()])
        rebuild_subtrees(cache, np.array([slot]), batch, np.array([0, len(batch.ids)]))
        return
    sample = buffer.sample(SAMPLE + cache.spec.leaf_size)
    rebuild_subtrees(cache, np.array([slot]), sample, np.array([0, len(sample.ids)]), levels=1)
    node = cache.arena.nodes[slot]
    axis, child, key = node.axis, node.child, cache.arena.ids[slot]
    split = cache.arena.boxes[slot, POINT, axis]

    def side_of(x: Array, ids: Array) -> Array:
        return np.where(
            x == split, (ids > key).astype(np.int8) - (ids < key), np.where(x > split, 1, -1)
        )

    for i, side in enumerate(buffer.split(axis, side_of)):
        _bulk_load(cache, child + i, side)
        _refit(cache, np.array([child + i]))
