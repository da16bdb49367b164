"""Turn nodes in memory into rows of the `nodes` table, and back. docs/format.md has the layout."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kdstore.kernels.jit.engine import helper, kernel
from kdstore.kernels.jit.lanes import assume
from kdstore.kernels.layout import (
    LEAF,
    MAX_DEPTH,
    NO_LABEL,
    POINT,
    Arena,
    allocate_block,
    allocate_children,
    coordinate,
    first_place,
    free_block,
    release,
    set_coordinate,
    set_split,
)
from kdstore.storage.nodes import HEADS, Rows
from kdstore.typing import Array

WIDE_IDS, HAS_LABELS, HAS_VALUES = 1, 2, 4  # the flags in a body's second word
WORD = 0xFFFFFFFF
SIGN = 0x80000000


class Packed(NamedTuple):
    """Rows, column by column. Row i has `points[point_ends[i]:point_ends[i + 1]]`, and so on."""

    heads: Array
    points: Array
    point_ends: Array
    words: Array  # the bodies, as uint32
    word_ends: Array


class BadRow(Exception):
    """A row that no node of this tree could have been written as."""


def encode(work: float, arena: Arena, slots: Array) -> Rows:
    """The rows of some loaded nodes, which have their row ids, as do their children."""
    count, dims = len(slots), arena.boxes.shape[2]
    most = count + sum(arena.nodes["count"][slots].tolist())  # a deleted split point is written too
    packed = Packed(
        heads=np.empty(count, HEADS),
        points=np.empty(most * dims, arena.boxes.dtype),
        point_ends=np.empty(count + 1, np.int64),
        words=np.empty(5 * most + 2 * count, np.uint32),
        word_ends=np.empty(count + 1, np.int64),
    )
    pack(work, arena, slots, arena.values.view(np.uint32), packed)
    boxes = arena.boxes.take(slots, axis=0).ravel().data
    return Rows(
        heads=packed.heads,
        points=_split(packed.points, packed.point_ends),
        boxes=[bytearray(boxes[at : at + POINT * dims]) for at in range(0, len(boxes), 3 * dims)],
        bodies=_split(packed.words, packed.word_ends),
    )


def decode(work: float, arena: Arena, slots: Array, rows: Rows) -> None:
    """Fill stubs from their rows. Each takes a free pair or a free block, wide enough."""
    dims, dtype = arena.boxes.shape[2], arena.boxes.dtype
    if set(map(len, rows.boxes)) != {2 * dims * dtype.itemsize}:
        raise BadRow("a node has a blob of the wrong length")
    points, point_ends = _join(rows.points, dtype)
    words, word_ends = _join(rows.bodies, np.dtype(np.uint32))
    arena.boxes[slots, :POINT] = np.frombuffer(b"".join(rows.boxes), dtype).reshape(-1, 2, dims)
    packed = Packed(
        heads=rows.heads, points=points, point_ends=point_ends, words=words, word_ends=word_ends
    )
    bad = unpack(work, arena, slots, arena.values.view(np.uint32), packed)
    if bad >= 0:
        raise BadRow(f"node {rows.heads['id'][bad]} does not fit this tree")


def _split(numbers: Array, ends: Array) -> list[bytearray]:
    """One blob for each row. The driver binds a bytearray fastest."""
    data = numbers.data
    return [bytearray(data[start:end]) for start, end in itertools.pairwise(ends.tolist())]


def _join(blobs: Sequence[bytes], dtype: np.dtype[Any]) -> tuple[Array, Array]:
    """The numbers in some blobs, end to end, and the offsets between the blobs."""
    sizes = list(map(len, blobs))
    if math.gcd(*sizes) % dtype.itemsize:
        raise BadRow("a node has a blob of the wrong length")
    ends = np.array([0, *itertools.accumulate(sizes)], np.int64) // dtype.itemsize
    return np.frombuffer(bytearray().join(blobs), dtype), ends


@helper
def body_flags(arena: Arena, base: int, size: int) -> int:
    flags = 0
    for place in range(base, base + size):
        flags |= WIDE_IDS * int(not 0 <= arena.ids[place] <= WORD)
        flags |= HAS_LABELS * int(arena.labels[place] != NO_LABEL)
        flags |= HAS_VALUES * int(not np.isnan(arena.values[place]))
    return flags


@helper
def words_per_point(flags: Any) -> int:
    wide, labels, values = flags & WIDE_IDS, flags & HAS_LABELS, flags & HAS_VALUES
    return 1 + int(wide != 0) + int(labels != 0) + 2 * int(values != 0)


@kernel
def pack(arena: Arena, slots: Array, value_words: Array, out: Packed) -> None:
    """Write out nodes that have their rows. `value_words` is `arena.values` seen as uint32."""
    at = word = out.point_ends[0] = out.word_ends[0] = 0
    for i in range(len(slots)):
        slot = int(slots[i])
        node, meta, head = arena.nodes[slot], arena.node_meta[slot], out.heads[i]
        inner = node.axis >= 0
        head["id"], head["axis"] = meta.row, node.axis
        head["weight"], head["min_id"] = meta.weight, meta.min_id
        head["left_id"] = arena.node_meta[node.child].row if inner else 0
        head["right_id"] = arena.node_meta[node.child + 1].row if inner else 0
        size, base = 1 if inner else node.count, first_place(arena, slot)
        for axis in range(arena.boxes.shape[2]):
            assume(at >= 0)
            for lane in range(size):
                out.points[at + lane] = coordinate(arena, slot, lane, axis)
            at += size
        flags = body_flags(arena, base, size)
        out.words[word], out.words[word + 1] = node.count, flags
        word += 2
        for place in range(base, base + size):
            out.words[word] = int(arena.ids[place]) & WORD
            word += 1
            if flags & WIDE_IDS:
                out.words[word] = int(arena.ids[place]) >> 32 & WORD
                word += 1
            if flags & HAS_LABELS:
                out.words[word] = int(arena.labels[place]) + 1
                word += 1
            if flags & HAS_VALUES:
                out.words[word] = value_words[2 * place]
                out.words[word + 1] = value_words[2 * place + 1]
                word += 2
        out.point_ends[i + 1], out.word_ends[i + 1] = at, word


@helper
def is_valid(arena: Arena, slot: int, rows: Packed, i: int) -> bool:
    """Whether row i can be unpacked without an index leaving its array."""
    head, word, dims = rows.heads[i], rows.word_ends[i], arena.boxes.shape[2]
    if rows.word_ends[i + 1] - word < 2 or not LEAF <= head["axis"] < dims or head["weight"] < 1:
        return False
    count, inner = int(rows.words[word]), head["axis"] >= 0
    size = 1 if inner else count
    return (
        (0 <= count <= 1 if inner else 1 <= count <= arena.leaf_size)
        and arena.node_meta[slot].depth < MAX_DEPTH
        and rows.point_ends[i + 1] - rows.point_ends[i] == size * dims
        and rows.word_ends[i + 1] - word
        == 2 + size * words_per_point(np.int64(rows.words[word + 1]))
    )


@helper
def link(arena: Arena, slot: int, rows: Packed, i: int) -> None:
    """Give a stub its kind and children. A stale node keeps the children that are still its own."""
    node, head = arena.nodes[slot], rows.heads[i]
    if head["axis"] == LEAF:
        release(arena, slot, head["id"], False)
        allocate_block(arena, slot)
    else:
        free_block(arena, slot)
        if node.child == 0:
            allocate_children(arena, slot)
        for side in range(2):
            row = head["right_id"] if side else head["left_id"]
            if arena.node_meta[node.child + side].row != row:
                release(arena, node.child + side, row, False)
    node.axis = head["axis"]
    arena.node_meta[slot].weight, arena.node_meta[slot].min_id = head["weight"], head["min_id"]


@kernel
def unpack(arena: Arena, slots: Array, value_words: Array, rows: Packed) -> int:
    """Fill stubs, whose boxes are set, from their rows. Returns the first invalid row, or -1."""
    for i in range(len(slots)):
        slot = int(slots[i])
        if not is_valid(arena, slot, rows, i):
            return i
        link(arena, slot, rows, i)
        node, at, word = arena.nodes[slot], rows.point_ends[i], rows.word_ends[i]
        node.count, flags = rows.words[word], np.int64(rows.words[word + 1])
        size, base = 1 if node.axis >= 0 else node.count, first_place(arena, slot)
        for axis in range(arena.boxes.shape[2]):
            for lane in range(size):
                set_coordinate(arena, slot, lane, axis, rows.points[at + lane])
            at += size
        word += 2
        for place in range(base, base + size):
            arena.ids[place], arena.labels[place] = rows.words[word], NO_LABEL
            arena.values[place] = np.nan
            word += 1
            if flags & WIDE_IDS:
                arena.ids[place] += ((np.int64(rows.words[word]) ^ SIGN) - SIGN) << 32
                word += 1
            if flags & HAS_LABELS:
                arena.labels[place] = np.int64(rows.words[word]) % SIGN - 1
                word += 1
            if flags & HAS_VALUES:
                value_words[2 * place] = rows.words[word]
                value_words[2 * place + 1] = rows.words[word + 1]
                word += 2
        if node.axis >= 0:
            set_split(arena, slot)
    return -1
