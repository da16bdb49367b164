"""The nodes of a tree that are in memory: load, write back, evict and invalidate them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kdstore.kernels import build, codec, layout
from kdstore.kernels.collect import aligned
from kdstore.kernels.engine import Array
from kdstore.kernels.lanes import LANES
from kdstore.kernels.layout import LEAF, LEDGER, NODE, POINT, STUB, Arena
from kdstore.storage.nodes import NodeTable, Rows, cut

ROOT = 0
PLACE_BYTES = 20  # an id, a label code and a value
CHUNK_BYTES = 4 << 20  # how much is read or written in one statement


class Shape(NamedTuple):
    """What is fixed about a tree."""

    dims: int
    dtype: np.dtype[Any]
    leaf_size: int
    split: str
    scale: tuple[float, ...] | None

    @property
    def point_bytes(self) -> int:
        return self.dims * self.dtype.itemsize + PLACE_BYTES


class Cache:
    """An arena that grows on demand. It may pass `budget` during a step; `trim` brings it back.

    With no `table`, the tree is a throwaway that gets one only if it must evict.
    """

    def __init__(self, shape: Shape, budget: int, table: NodeTable | None = None) -> None:
        self.shape, self.budget, self._table = shape, budget, table
        self.loaded = 0  # rows read so far
        self.version = 0  # changes whenever the tree does
        self.width = -(-shape.leaf_size // LANES) * LANES
        self.block_bytes = self.width * shape.point_bytes
        slot_bytes = NODE.itemsize + LEDGER.itemsize + 3 * shape.point_bytes - 2 * PLACE_BYTES + 16
        self.pair_bytes = 2 * slot_bytes
        self.capacity = budget // (self.block_bytes + self.pair_bytes)  # in leaves
        self.piece = max(self.capacity // 2, 8)  # the most leaves that one step works on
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
        self._adopt(self._allocate(1, 1))
        self._tally.end = ROOT + 2
        kind = self.shape.dtype
        tally = self.arena.tally
        tally["lowest"], tally["highest"] = (0, 255) if kind == np.uint8 else (-np.inf, np.inf)
        self.arena.ledger["parent"][ROOT] = -1
        layout.point_at(self.arena, ROOT, self._table.state.root_id if self._table else 0)

    def _allocate(self, pairs: int, blocks: int, coords: Array | None = None) -> Arena:
        slots, dims, dtype = 2 * pairs, self.shape.dims, self.shape.dtype
        places = slots + blocks * self.width
        return Arena(
            nodes=aligned(slots, NODE),
            ledger=np.zeros(slots, LEDGER),
            boxes=np.zeros((slots, 3, dims), dtype),
            coords=aligned(blocks * dims * self.width, dtype) if coords is None else coords,
            ids=np.zeros(places, np.int64),
            labels=np.zeros(places, np.int32),
            values=np.zeros(places),
            wanted=np.zeros(slots, bool),
            dirty=np.zeros(slots, bool),
            crooked=np.zeros(slots, bool),
            free_pairs=np.zeros(pairs, np.int64),
            free_blocks=np.zeros(blocks, np.int64),
            dropped=np.zeros(slots, np.int64),
            tally=np.zeros(1, layout.TALLY),
            width=self.width,
            leaf_size=self.shape.leaf_size,
        )

    def reserve(self, leaves: int) -> None:
        """Make sure that this many more pairs and blocks can be handed out."""
        old, tally = self.arena, self._tally
        if min(tally.pairs, tally.blocks) >= leaves:
            return

        def enough(stack: Array, free: int) -> int:
            # Pages that are never touched cost nothing, so grow in few, large steps.
            roomy = min(8 * len(stack) + 32, self.capacity * 2)
            return (
                len(stack) if free >= leaves else max((len(stack) - free + leaves) * 5 // 4, roomy)
            )

        pairs, blocks = enough(old.free_pairs, tally.pairs), enough(old.free_blocks, tally.blocks)
        new = self._allocate(pairs, blocks, old.coords if tally.blocks >= leaves else None)
        slots = len(old.nodes)
        top = (int(old.nodes["block"].max()) + 1) * self.width  # the places past it are unused
        for name in ("nodes", "ledger", "boxes", "wanted", "dirty", "crooked", "dropped", "tally"):
            getattr(new, name)[: len(getattr(old, name))] = getattr(old, name)
        for name in ("ids", "labels", "values"):
            getattr(new, name)[:slots] = getattr(old, name)[:slots]
            getattr(new, name)[2 * pairs :][:top] = getattr(old, name)[slots:][:top]
        if new.coords is not old.coords:
            new.coords[: top * self.shape.dims] = old.coords[: top * self.shape.dims]
        # What was free stays on top of the stacks, so that memory in use is used again first.
        free = np.append(np.arange(2 * pairs - 2, slots - 2, -2), old.free_pairs[: tally.pairs])
        new.free_pairs[: len(free)], new.tally["pairs"] = free, len(free)
        unused = np.arange(blocks - 1, len(old.free_blocks) - 1, -1)
        free = np.append(unused, old.free_blocks[: tally.blocks])
        new.free_blocks[: len(free)], new.tally["blocks"] = free, len(free)
        self._adopt(new)

    def _adopt(self, arena: Arena) -> None:
        self.arena = arena
        # Views that every call needs, made once.
        self._tally, self._rows = arena.tally[0], arena.ledger["row"]
        self._axes, self._weights = arena.nodes["axis"], arena.ledger["weight"]
        self._value_words = arena.values.view(np.uint32)

    def marked(self, flags: Array) -> Array:
        """The slots at which one of the arena's arrays of flags is set."""
        return flags[: self._tally.end].nonzero()[0]

    @property
    def used(self) -> int:
        """The bytes that loaded nodes take."""
        arena, tally = self.arena, self._tally
        pairs, blocks = len(arena.free_pairs) - tally.pairs, len(arena.free_blocks) - tally.blocks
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
        return leaves * self.shape.leaf_size * (self.shape.dims + 2) * 4

    def load(self, slots: Array) -> None:
        self.arena.wanted[slots] = False
        self.reserve(len(slots))
        arena, dims, dtype = self.arena, self.shape.dims, self.shape.dtype
        for chunk in self._chunks(slots):
            rows = self.table.read(self._rows[chunk].tolist())
            ends = np.zeros((3, len(chunk) + 1), np.int64)
            ends[:, 1:] = [list(map(len, blobs)) for blobs in rows[1:]]
            ends, rest = np.divmod(ends.cumsum(1), [[dtype.itemsize], [dtype.itemsize], [4]])
            if rest.any() or (np.diff(ends[1]) != 2 * dims).any():
                raise self.table.damaged("a node has a blob of the wrong length")
            points, boxes, bodies = (bytearray().join(blobs) for blobs in rows[1:])
            arena.boxes[chunk, :POINT] = np.frombuffer(boxes, dtype).reshape(-1, 2, dims)
            heads, words = rows.heads.view(codec.HEAD), np.frombuffer(bodies, np.uint32)
            packed = codec.Packed(heads, np.frombuffer(points, dtype), ends[0], words, ends[2])
            work = 4 * (len(packed.points) + 3 * len(words)) * len(slots) / len(chunk)
            bad = codec.unpack(work, arena, chunk, self._value_words, packed)
            if bad >= 0:
                raise self.table.damaged(f"node {heads['id'][bad]} does not fit this tree")
            self.loaded += len(chunk)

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
            work = 40 * self.arena.ledger["weight"][roots].sum()
            build.survey(work, self.arena, roots, sizes)
            if not self.load_wanted():
                return sizes

    def gather(self, root: int) -> layout.Batch:
        """The points under a slot."""
        size = int(self.load_subtrees(np.array([root]))[0])
        batch = layout.empty_batch(size, self.shape.dims, self.shape.dtype)
        build.gather(self.work(self.weight(root)), self.arena, root, batch)
        return batch

    def own_points(self, slots: list[int]) -> layout.Batch:
        """The points that some inner nodes hold themselves."""
        arena = self.arena
        alive = [slot for slot in slots if arena.nodes[slot].count]
        coords = np.ascontiguousarray(arena.boxes[alive, POINT])
        return layout.Batch(coords, arena.ids[alive], arena.labels[alive], arena.values[alive])

    def cut_up(self, root: int = ROOT) -> tuple[list[int], list[int]]:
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
        tally = self._tally
        if tally.dropped:
            self._dropped += self.arena.dropped[: tally.dropped].tolist()
            tally.dropped = 0

    def flush(self) -> None:
        """Write each changed node, once."""
        slots, rows = self.marked(self.arena.dirty), self._rows
        if not (len(slots) or self._dropped):
            return
        if self._dropped:
            self.table.delete(self._dropped)
        if 0 in rows[slots].tolist():
            new = slots[rows[slots] == 0]
            rows[new] = self.table.new_ids(len(new))
        for chunk in self._chunks(slots):
            self.table.write(self._pack(chunk, self.work(len(slots))))
        self.table.state.root_id = int(rows[ROOT])
        self._dropped.clear()
        self.arena.dirty[slots] = False

    def _pack(self, slots: Array, work: int) -> Rows:
        count, dims, dtype = len(slots), self.shape.dims, self.shape.dtype
        most = count * self.shape.leaf_size
        ends = np.empty((2, count + 1), np.int64)
        points, words = np.empty(most * dims, dtype), np.empty(5 * most + 2 * count, np.uint32)
        packed = codec.Packed(np.empty(count, codec.HEAD), points, ends[0], words, ends[1])
        codec.pack(work, self.arena, slots, self._value_words, packed)
        point_ends, word_ends = ends.tolist()
        boxes = self.arena.boxes.take(slots, axis=0).ravel().data
        return Rows(
            packed.heads,
            cut(points.data, point_ends),
            [bytearray(boxes[at : at + POINT * dims]) for at in range(0, len(boxes), 3 * dims)],
            cut(words.data, word_ends),
        )

    def trim(self, room: int = 0, keep: Sequence[int] = ()) -> None:
        """Evict until `room` bytes of the budget are free. The slots in `keep` stay loaded."""
        excess = self.used + room - self.budget
        if excess > 0:
            self.flush()
            pinned = self.arena.crooked.copy()
            pinned[list(keep)] = True
            excess += self.budget // 16  # so that the next few loads need no eviction
            layout.evict(
                10 * self._tally.end, self.arena, pinned, excess, self.pair_bytes, self.block_bytes
            )

    def make_room(self, leaves: int, keep: Sequence[int] = ()) -> None:
        self.trim(leaves * (self.block_bytes + self.pair_bytes), keep)

    def invalidate(self, since: int) -> None:
        """Turn the nodes that others have rewritten back into stubs. Their children stay."""
        rows = self._rows[: self._tally.end]
        if rows[ROOT] != self.table.state.root_id:
            self.clear()
            return
        stale = self.table.rewritten(since, rows)
        if len(stale):
            self.version += 1
            self.arena.wanted[:] = False
            self.arena.nodes["axis"][np.isin(rows, stale, kind="sort").nonzero()] = STUB
