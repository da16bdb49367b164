"""The nodes of a tree that are in memory: load, write back, evict and invalidate them."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from kdstore.kernels import build, layout
from kdstore.kernels.gather import gather
from kdstore.kernels.jit.lanes import LANES
from kdstore.kernels.layout import LEAF, NODE, NODE_META, POINT, STUB, Arena
from kdstore.kernels.predicate import Predicate, matches
from kdstore.storage.nodes import NodeTable
from kdstore.tree import codec
from kdstore.tree.arena import grown, new_arena
from kdstore.tree.source import PointSource, filled, thinned
from kdstore.typing import Array

ROOT = 0
ROWS_A_MISS = 50  # after a miss for every so many stale nodes, more will follow
CHUNK_BYTES = 4 << 20  # how much is read or written in one statement
FIRST_BYTES = 1 << 20  # the most spare blocks that a tree starts with
FIRST_WIDTH = 64  # blocks widen on demand, so that a large leaf_size costs a small tree nothing

Detail = Literal["all", "label", "id"]  # what to gather of a point; the id always comes


class TreeSpec(NamedTuple):
    """What is fixed about a tree."""

    dims: int
    dtype: np.dtype[Any]
    leaf_size: int
    split: str
    scale: tuple[float, ...] | None
    columns: int = layout.OWN_COLUMNS  # of fields
    thin: bool = False  # whether the rows of leaves leave the coordinates to the points table

    @property
    def point_bytes(self) -> int:
        return self.dims * self.dtype.itemsize + 8 + 8 * self.columns

    def empty_batch(self, size: int = 0) -> layout.PointBatch:
        return layout.empty_batch(size, self.dims, self.dtype, self.columns)


class Cache:
    """An arena that grows on demand. It may pass `budget` during a step; `trim` brings it back.

    With no `table`, the tree is a throwaway that gets one only if it must evict.
    """

    def __init__(
        self,
        spec: TreeSpec,
        budget: int,
        table: NodeTable | None = None,
        source: PointSource | None = None,
    ) -> None:
        spec = spec if source else spec._replace(thin=False)
        self.source = source
        self.spec, self.budget, self._table = spec, budget, table
        self.loaded = 0  # rows read so far
        self.has_grown = False
        self.version = 0  # changes whenever the tree does
        self.width = -(-spec.leaf_size // LANES) * LANES
        self.block_bytes = self.width * spec.point_bytes
        slot_bytes = NODE.itemsize + NODE_META.itemsize + 3 * spec.point_bytes
        self.pair_bytes = 2 * slot_bytes
        self.capacity = budget // (self.block_bytes + self.pair_bytes)  # in leaves
        self.piece = max(self.capacity // 2, 8)  # the most leaves that one step works on
        self.most_built = self.piece * max(1, spec.leaf_size // 2)  # in points, in one step
        self._dropped: list[int] = []
        self.clear()

    @property
    def table(self) -> NodeTable:
        self._table = self._table or NodeTable.scratch()
        return self._table

    def clear(self) -> None:
        """Forget everything, unwritten changes too."""
        self.version += 1
        self._dropped.clear()
        self._stale = self._misses = 0  # nodes that others have rewritten, and loads since
        spec, width = self.spec, min(self.width, FIRST_WIDTH)
        self._adopt(new_arena(spec.dims, spec.dtype, spec.columns, spec.leaf_size, width))
        layout.reset_slot(self.arena, ROOT, self._table.state.root_id if self._table else 0)

    def reserve(self, leaves: int) -> None:
        """Make sure that this many more pairs and blocks can be handed out."""
        self.has_grown = True
        arena, allocator = self.arena, self._allocator
        if min(allocator.pairs, allocator.blocks) >= leaves:
            return

        def enough(size: int, free: int) -> int:
            if free >= leaves:
                return size
            # Pages that are never touched cost nothing, so grow in few, large steps.
            roomy = 8 * (size - free - 1) + min(40, FIRST_BYTES // self.block_bytes)
            return max((size - free + leaves) * 5 // 4, min(roomy, self.capacity * 2))

        pairs = enough(len(arena.free_pairs), allocator.pairs)
        blocks = enough(len(arena.free_blocks), allocator.blocks)
        self._adopt(grown(arena, pairs, blocks, arena.width))

    def new_roots(self, count: int) -> Array:
        """Empty leaves that hang from no tree."""
        pairs = -(-count // 2)
        self.reserve(pairs)
        self._allocator.pairs -= pairs
        lefts = self.arena.free_pairs[self._allocator.pairs :][:pairs]
        slots = np.append(lefts, lefts + 1)
        self._axes[slots], self._allocator.end = LEAF, max(self._allocator.end, slots.max() + 1)
        return slots[:count]

    def reserve_in_leaves(self, slots: Array) -> None:
        """Make sure that a point can be added for each of `slots`, until its leaf is full."""
        counts = self._counts[slots]
        if empty := len(slots) - np.count_nonzero(counts):  # only these lack a block
            self.reserve(min(int(empty), self.weight()))
        if self.arena.width < self.width:
            self.widen(int(counts.max()) + len(slots))

    def widen(self, points: int) -> None:
        """Make sure that a leaf has room for this many points, or is as wide as leaves get."""
        arena = self.arena
        if arena.width < min(points, self.width):
            width = min(1 << (points - 1).bit_length(), self.width)
            self._adopt(grown(arena, len(arena.free_pairs), len(arena.free_blocks), width))

    def _adopt(self, arena: Arena) -> None:
        self.arena = arena
        # Views that every call needs, made once.
        self._allocator, self._rows = arena.allocator[0], arena.node_meta["row"]
        self._axes, self._weights = arena.nodes["axis"], arena.node_meta["weight"]
        self._counts = arena.nodes["count"]

    def marked(self, flags: Array) -> Array:
        """The slots at which one of the arena's arrays of flags is set."""
        return flags[: self._allocator.end].nonzero()[0]

    @property
    def used(self) -> int:
        """The bytes that loaded nodes take."""
        arena, allocator = self.arena, self._allocator
        pairs = len(arena.free_pairs) - allocator.pairs
        blocks = len(arena.free_blocks) - allocator.blocks
        return (pairs - 1) * self.pair_bytes + (blocks - 1) * self.block_bytes

    def weight(self, slot: int = ROOT) -> int:
        """The leaves under a slot, which this loads."""
        if self._axes.item(slot) == STUB:
            self.load(np.array([slot]))
        return self._weights.item(slot)

    def _chunks(self, slots: Array) -> list[Array]:
        """The slots in the order of their rows, as many at a time as suits one statement."""
        if len(slots) == 1:
            return [slots]
        slots, size = slots[self._rows[slots].argsort()], max(1, CHUNK_BYTES // self.block_bytes)
        return [slots[at : at + size] for at in range(0, len(slots), size)]

    def work(self, leaves: int) -> int:
        """The steps that a kernel takes to go over this many leaves."""
        return leaves * self.spec.leaf_size * (self.spec.dims + 2) * 4

    def load(self, slots: Array) -> None:
        self.arena.wanted[slots] = False
        self.reserve(len(slots))
        coords_bytes = self.spec.dims * self.spec.dtype.itemsize
        for chunk in self._chunks(slots):
            rows = self.table.read(self._rows[chunk].tolist())
            try:
                if self.spec.thin and self.source:
                    rows = filled(rows, self.source)
                sizes = list(map(len, rows.points))
                self.widen(max(sizes) // coords_bytes)
                points = sum(sizes) / coords_bytes * len(slots) / len(chunk)  # in all the chunks
                codec.decode(4 * points * (self.spec.dims + 6), self.arena, chunk, rows)
            except codec.BadRow as error:
                raise self.table.damaged(str(error)) from None
            self.loaded += len(chunk)

    def note_miss(self) -> None:
        """A search has had to load nodes. If searches keep meeting stale ones, load them all."""
        self._misses = self._misses + 1 if self._stale else 0
        if self._misses > 2 and self._misses * ROWS_A_MISS > self._stale:
            self._stale = 0
            while True:
                layout.want_stale.typed(self.spec.dtype, 5 * self._allocator.end, self.arena)
                if not self.load_wanted():
                    return

    def load_wanted(self) -> bool:
        """Load the stubs that kernels have asked for. False if there were none."""
        slots = self.marked(self.arena.wanted)
        if len(slots):
            self.load(slots)
        return len(slots) > 0

    def load_subtrees(self, roots: Array) -> Array:
        """Load all that is under `roots`, and count the points under each."""
        sizes = np.zeros(len(roots), np.int64)
        while True:
            work = 40 * self.arena.node_meta["weight"][roots].sum()
            build.count_points.typed(self.spec.dtype, work, self.arena, roots, sizes)
            if not self.load_wanted():
                return sizes

    def _count(self, root: int, predicate: Predicate | None) -> int:
        """Load what may hold matches under a slot, and count them."""
        while True:
            size = self._gather(root, predicate, self.spec.empty_batch())
            if not self.load_wanted():
                return size

    def _gather(self, root: int, predicate: Predicate | None, out: layout.PointBatch) -> int:
        work = self.work(self.weight(root)) if len(out.ids) else 100 * self.weight(root)
        return gather.typed(
            (self.spec.dtype, predicate is None), work, self.arena, root, predicate, out
        )

    def gather(
        self, root: int, predicate: Predicate | None = None, detail: Detail = "all"
    ) -> layout.PointBatch:
        """The points under a slot that match."""
        size = self._count(root, predicate)
        columns = layout.LABEL + 1 if detail == "label" else 0
        spec = self.spec if detail == "all" else self.spec._replace(dims=0, columns=columns)
        batch = spec.empty_batch(size)
        if size:
            self._gather(root, predicate, batch)
        return batch

    def _pieces(self, leaves: int) -> Iterator[tuple[int, bool]]:
        """Cut the tree into subtrees of at most this many leaves, with room made for each in turn.

        Yields a slot, and whether it stands for its subtree or only for its own point. The way to
        each is found anew, so that nodes may be evicted in between.
        """
        fits = self.weight() <= self.capacity
        leaves, waiting = min(leaves, self.capacity if fits else self.piece), [""]
        while waiting:
            turns, slot = waiting.pop(), ROOT
            for turn in turns:
                self.weight(slot)
                slot = self.arena.nodes[slot].child + (turn == "R")
            is_whole = self.weight(slot) <= leaves or self.arena.nodes[slot].axis == LEAF
            if not is_whole:
                waiting += [f"{turns}R", f"{turns}L"]
            elif not fits:
                self.make_room(self.weight(slot), [slot])
            yield slot, is_whole

    def matches(
        self, predicate: Predicate | None, detail: Detail = "all", most: int = sys.maxsize
    ) -> Iterator[layout.PointBatch]:
        """The points of the whole tree that match, in bounded memory and about `most` at a time."""
        for slot, is_whole in self._pieces(most // self.spec.leaf_size):
            if is_whole:
                yield self.gather(slot, predicate, detail)
            else:
                yield self.own_points(self._matching([slot], predicate))

    def count_matches(self, predicate: Predicate | None) -> int:
        return sum(
            self._count(slot, predicate) if is_whole else len(self._matching([slot], predicate))
            for slot, is_whole in self._pieces(sys.maxsize)
        )

    def _matching(self, slots: list[int], predicate: Predicate | None) -> list[int]:
        """Those of some inner nodes that hold a point of their own that matches."""
        arena = self.arena
        alive = [slot for slot in slots if arena.nodes[slot].count]
        return alive if predicate is None else [s for s in alive if matches(arena, s, 1, predicate)]

    def own_points(self, slots: list[int]) -> layout.PointBatch:
        """The points that some inner nodes hold themselves."""
        arena = self.arena
        alive = self._matching(slots, None)
        return layout.PointBatch(
            coords=np.ascontiguousarray(arena.boxes[alive, POINT]),
            ids=arena.ids[alive],
            fields=np.ascontiguousarray(arena.fields[:, alive].T),
        )

    def partition(self, root: int = ROOT) -> tuple[list[int], list[int]]:
        """Cut a subtree into pieces that fit. Returns their roots, and the nodes above them."""
        pieces, above, waiting = [], [], [root]
        while waiting:
            slot = waiting.pop()
            if self.weight(slot) <= self.piece or self.arena.nodes[slot].axis == LEAF:
                pieces.append(slot)
            else:
                above.append(slot)
                waiting += [self.arena.nodes[slot].child + side for side in (1, 0)]
        return pieces, above

    def changed(self) -> None:
        """Take note of what an editing kernel has done."""
        self.version += 1
        allocator = self._allocator
        if allocator.dropped:
            self._dropped += self.arena.dropped[: allocator.dropped].tolist()
            allocator.dropped = 0

    @property
    def has_changes(self) -> bool:
        """Whether there is anything to flush."""
        return bool(self._dropped) or len(self.marked(self.arena.dirty)) > 0

    def flush(self) -> None:
        """Write each changed node, once."""
        slots, rows, spec = self.marked(self.arena.dirty), self._rows, self.spec
        if not (len(slots) or self._dropped):
            return
        if self._dropped:
            self.table.delete(self._dropped)
        if 0 in rows[slots].tolist():
            new = slots[rows[slots] == 0]
            rows[new] = self.table.new_ids(len(new))
        for chunk in self._chunks(slots):
            encoded = codec.encode(self.work(len(slots)), self.arena, chunk)
            self.table.write(thinned(encoded, spec.dims, spec.dtype) if spec.thin else encoded)
        self.table.state.root_id = int(rows[ROOT])
        self._dropped.clear()
        self.arena.dirty[slots] = False

    def trim(self, room: int = 0, keep: Sequence[int] = ()) -> None:
        """Evict until `room` bytes of the budget are free. The slots in `keep` stay loaded."""
        excess = self.used + room - self.budget
        if excess > 0:
            self.flush()
            pinned = self.arena.unbalanced.copy()
            pinned[list(keep)] = True
            excess += self.budget // 16  # so that the next few loads need no eviction
            layout.evict(
                10 * self._allocator.end,
                self.arena,
                pinned,
                excess,
                self.pair_bytes,
                self.block_bytes,
            )

    def make_room(self, leaves: int, keep: Sequence[int] = ()) -> None:
        self.trim(leaves * (self.block_bytes + self.pair_bytes), keep)

    def invalidate(self, since: int) -> None:
        """Turn the nodes that others have rewritten back into stubs. Their children stay."""
        rows = self._rows[: self._allocator.end]
        if rows[ROOT] != self.table.state.root_id:
            self.clear()
            return
        stale = self.table.rewritten(since, rows)
        if len(stale):
            self.version += 1
            self._stale += len(stale)
            layout.mark_stale.typed(self.spec.dtype, 3 * len(rows), self.arena, np.sort(stale))
