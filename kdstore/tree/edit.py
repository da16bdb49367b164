"""Insert and delete, and keep the tree balanced by rebuilding the subtrees that tip over."""

from collections.abc import Iterator

import numpy as np

from kdstore.kernels import build, edit, order
from kdstore.kernels.engine import Array
from kdstore.kernels.lanes import LANES
from kdstore.kernels.layout import MAX_DEPTH, POINT, Batch, empty_batch
from kdstore.tree.cache import ROOT, Cache
from kdstore.tree.pile import Pile, join, pick

SAMPLE = 1023  # the points whose median stands for that of a pile too large for memory
PATH_STEPS = 100  # what it takes a kernel to go from the root to a leaf


def new_pile(cache: Cache, folder: str | None) -> Pile:
    """A pile that holds in memory as many points as one step can build a tree from."""
    return Pile(cache.piece * max(1, cache.shape.leaf_size // 2), folder)


def insert(cache: Cache, pile: Pile) -> None:
    """Move a pile of points into the tree."""
    if pile.size > pile.limit and pile.size > cache.weight() * cache.shape.leaf_size // 8:
        _rebuild_on_disk(cache, ROOT, pile)  # routing them would rewrite every leaf several times
        _rebalance(cache, np.array([ROOT]), pile.folder)
        return
    for batch in _steps(cache, pile):
        size = len(batch.ids)
        if size > cache.shape.leaf_size and cache.weight() == 1:
            _regrow(cache, np.array([ROOT]), batch, np.array([0, size]))
            continue
        slots, fates = _locate(cache, batch), np.empty(size, np.uint8)
        cache.reserve(min(size, len(cache.arena.nodes)))
        worst = edit.append(cache.work(size) / 32, cache.arena, batch, slots, fates)
        cache.changed()
        if worst == edit.KNOWN:
            raise cache.table.damaged("it has a point that the points table lacked")
        if worst == edit.SPILLED:
            rows = (fates == edit.SPILLED).nonzero()[0]
            rows = rows[slots[rows].argsort(kind="stable")]
            full, starts = np.unique(slots[rows], return_index=True)
            _regrow(cache, full, pick(batch, rows), np.append(starts, len(rows)))
        if worst != edit.COVERED:
            _rebalance(cache, slots[fates != edit.COVERED], pile.folder)


def delete(cache: Cache, pile: Pile) -> None:
    """Take a pile of points out of the tree. Their coordinates and ids find them."""
    for batch in _steps(cache, pile):
        slots = _locate(cache, batch)
        if not edit.remove(cache.work(1) * len(slots) / 8, cache.arena, batch, slots):
            raise cache.table.damaged("it lacks a point that the points table has")
        cache.changed()
        _rebalance(cache, slots, pile.folder)


def _steps(cache: Cache, pile: Pile) -> Iterator[Batch]:
    """The pile in batches whose leaves fit in the cache, with room made for each."""
    for batch in pile.drain(pile.limit):
        size = len(batch.ids)
        if cache.weight() <= cache.capacity:
            yield batch
            continue
        step = max(cache.piece // 4, 16)
        for start in range(0, size, step):
            cache.make_room(4 * min(step, size))
            yield pick(batch, slice(start, start + step))


def _locate(cache: Cache, batch: Batch) -> Array:
    slots = np.zeros(len(batch.ids), np.int64)
    while not edit.locate(PATH_STEPS * len(slots), cache.arena, batch, slots):
        cache.load_wanted()
    return slots


def _refit(cache: Cache, slots: Array) -> None:
    """Bring the summaries of changed nodes and their ancestors up to date."""
    slots = np.array(sorted(set(slots.tolist())))
    slots = np.concatenate([slots, cache.arena.ledger["parent"][slots]])
    while True:
        edit.refit(cache.work(len(slots)), cache.arena, slots)
        if not cache.load_wanted():
            return


def _rebalance(cache: Cache, slots: Array, folder: str | None) -> None:
    while True:
        _refit(cache, slots)
        slots = _highest(cache, cache.marked(cache.arena.crooked))
        if not len(slots):
            return
        weights = cache.arena.ledger["weight"][slots]
        if weights[0] > cache.piece:
            slots = slots[:1]
            _rebuild_on_disk(cache, int(slots[0]), new_pile(cache, folder))
        else:
            slots = slots[weights.cumsum() <= cache.piece]
            if cache.weight() > cache.capacity:
                cache.make_room(int(weights[: len(slots)].sum()))
            nothing = empty_batch(0, cache.shape.dims, cache.shape.dtype)
            _regrow(cache, slots, nothing, np.zeros(len(slots) + 1, np.int64))


def _highest(cache: Cache, slots: Array) -> Array:
    """The crooked nodes that have no crooked ancestor."""
    parents, above = cache.arena.ledger["parent"], slots
    while len(slots) > 1 and (above > ROOT).any():
        above = np.where(above > ROOT, parents[above], -1)
        clear = (above < 0) | ~cache.arena.crooked[above]
        slots, above = slots[clear], above[clear]
    return slots


def _regrow(
    cache: Cache, roots: Array, extra: Batch, offsets: Array, levels: int = MAX_DEPTH
) -> None:
    shape = cache.shape
    sizes = cache.load_subtrees(roots) + np.diff(offsets)
    most = int(sizes.max())
    leaves = int((2 * (sizes + 1) // (shape.leaf_size + 1) + 1).sum())
    cache.reserve(leaves)
    bench = build.Bench(
        rule=build.SPLITS.index(shape.split),
        scale=np.array(shape.scale or [1.0] * shape.dims),
        keys=np.empty(most),
        order=np.empty(most, np.int64),
        stack=np.empty(MAX_DEPTH, np.int64),
        flat=np.zeros(most * shape.dims + LANES, shape.dtype),
        spreads=np.empty(2 * LANES),
        tray=order.new_tray(),
    )
    work = cache.work(leaves) * (1 + most // shape.leaf_size).bit_length()
    coords = bench.flat[:-LANES].reshape(most, shape.dims)
    pile = empty_batch(most, 0, shape.dtype)._replace(coords=coords)
    build.regrow(work, cache.arena, roots, extra, offsets, pile, bench, levels)
    cache.changed()


def _rebuild_on_disk(cache: Cache, root: int, pile: Pile) -> None:
    """Rebuild a subtree of any size in bounded memory, adding the points of `pile`."""
    pieces, _ = cache.cut_up(root)
    nothing = empty_batch(0, cache.shape.dims, cache.shape.dtype)
    for slot in [*pieces, root]:  # by the end, only the nodes above them are left
        cache.make_room(cache.piece, [*pieces, root])
        pile.add(cache.gather(slot))
        _regrow(cache, np.array([slot]), nothing, np.zeros(2, np.int64), levels=0)
    _pour(cache, root, pile)


def _pour(cache: Cache, slot: int, pile: Pile) -> None:
    """Grow an empty leaf into a tree over a pile, splitting the pile until its parts fit."""
    if pile.size <= max(pile.limit, SAMPLE + cache.shape.leaf_size):
        cache.make_room(cache.piece, [slot])
        batch = join([*pile.drain(pile.limit), empty_batch(0, cache.shape.dims, cache.shape.dtype)])
        _regrow(cache, np.array([slot]), batch, np.array([0, len(batch.ids)]))
        return
    sample = pile.sample(SAMPLE + cache.shape.leaf_size)
    _regrow(cache, np.array([slot]), sample, np.array([0, len(sample.ids)]), levels=1)
    node = cache.arena.nodes[slot]
    axis, child, key = node.axis, node.child, cache.arena.ids[slot]
    split = cache.arena.boxes[slot, POINT, axis]
    sides = Pile(0, pile.folder), Pile(0, pile.folder)
    for batch in pile.drain(1 << 16):
        x = batch.coords[:, axis]
        for side, beyond in zip(sides, (np.less, np.greater), strict=True):
            chosen = beyond(x, split) | ((x == split) & beyond(batch.ids, key))
            side.add(pick(batch, chosen.nonzero()[0]))
    for i, side in enumerate(sides):
        side.limit = pile.limit
        _pour(cache, child + i, side)
        _refit(cache, np.array([child + i]))
