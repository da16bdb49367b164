"""Turn nodes in memory into rows of the `nodes` table, and back. docs/format.md has the layout."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kdstore.kernels.jit.engine import helper, kernel
from kdstore.kernels.jit.lanes import assume
from kdstore.kernels.layout import (
    HIGH,
    LEAF,
    LOW,
    MAX_COLUMNS,
    MAX_DEPTH,
    OWN_COLUMNS,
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
    span_below,
)
from kdstore.storage.nodes import HEADS, Rows
from kdstore.typing import Array

# The flags in a body's second word. Column c's are these two shifted left by 2 * c.
WIDE_IDS, HAS_SPANS = 1, 1 << 31
AS_FLOATS, AS_WORDS = 1, 2  # the label's column is never floats, so its bit serves for the ids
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
    count, dims, columns = len(slots), arena.boxes.shape[2], len(arena.fields)
    most = count + sum(arena.nodes["count"][slots].tolist())  # a deleted split point is written too
    packed = Packed(
        heads=np.empty(count, HEADS),
        points=np.empty(most * dims, arena.boxes.dtype),
        point_ends=np.empty(count + 1, np.int64),
        words=np.empty((2 + 2 * columns) * most + (2 + 4 * columns) * count, np.uint32),
        word_ends=np.empty(count + 1, np.int64),
    )
    pack.typed(arena.boxes.dtype, work, arena, slots, *_as_words(arena), packed)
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
    bad = unpack.typed(dtype, work, arena, slots, *_as_words(arena), packed)
    if bad >= 0:
        raise BadRow(f"node {rows.heads['id'][bad]} does not fit this tree")


def leaf_ids(body: bytes) -> Array:
    """The ids in the body of a leaf."""
    words = np.frombuffer(body, np.uint32, len(body) // 4)
    if len(words) < 3 or len(words) != 2 + int(words[0]) * words_per_point(int(words[1])):
        raise BadRow("a node has a blob of the wrong length")
    points = words[2:].reshape(words[0], -1).astype(np.int64)
    return points[:, 0] | points[:, 1] << 32 if words[1] & WIDE_IDS else points[:, 0]


def _as_words(arena: Arena) -> tuple[Array, Array]:
    return arena.fields.view(np.uint32), arena.spans.view(np.uint32)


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
    for column in range(len(arena.fields)):
        present, whole = False, True
        for place in range(base, base + size):
            x = arena.fields[column, place]
            present |= x == x
            whole &= x != x or (0 <= x < WORD and x == np.floor(x))
        flags |= int(present) * (AS_WORDS if whole else AS_FLOATS) << 2 * column
    return flags


@helper
def column_words(flags: int, column: int) -> int:
    """How many words a column takes for each point."""
    own = flags >> 2 * column
    return 1 if own & AS_WORDS else 2 * int(column > 0 and own & AS_FLOATS != 0)


@helper
def words_per_point(flags: int) -> int:
    words = 1 + (flags & WIDE_IDS)
    for column in range(MAX_COLUMNS):
        words += column_words(flags, column)
    return words


@helper
def pack_body(arena: Arena, slot: int, field_words: Array, words: Array, start: int) -> int:
    """Write a node's count, flags, ids and fields from `start` on, and return where they end."""
    node, base = arena.nodes[slot], first_place(arena, slot)
    size = 1 if node.axis >= 0 else node.count
    flags = body_flags(arena, base, size)
    words[start], words[start + 1] = node.count, flags | HAS_SPANS * int(node.axis >= 0)
    at, step = start + 2, words_per_point(flags)
    for half in range(1 + (flags & WIDE_IDS)):
        for lane in range(size):
            words[at + lane * step] = int(arena.ids[base + lane]) >> 32 * half & WORD
        at += 1
    for column in range(len(arena.fields)):
        width = column_words(flags, column)
        for lane in range(size if width else 0):
            word, place = at + lane * step, base + lane
            if width == 1:
                x = arena.fields[column, place]
                words[word] = int(x) + 1 if x == x else 0
            else:
                words[word] = field_words[column, 2 * place]
                words[word + 1] = field_words[column, 2 * place + 1]
        at += width
    return start + 2 + size * step


@helper
def unpack_body(arena: Arena, slot: int, field_words: Array, words: Array, start: int) -> int:
    """The reverse of `pack_body`."""
    node, base, flags = arena.nodes[slot], first_place(arena, slot), int(np.int64(words[start + 1]))
    size = 1 if node.axis >= 0 else node.count
    at, step = start + 2, words_per_point(flags)
    for lane in range(size):
        arena.ids[base + lane] = words[at + lane * step]
        if flags & WIDE_IDS:
            arena.ids[base + lane] += ((np.int64(words[at + lane * step + 1]) ^ SIGN) - SIGN) << 32
    at += 1 + (flags & WIDE_IDS)
    for column in range(len(arena.fields)):
        width = column_words(flags, column)
        for lane in range(size):
            word, place = at + lane * step, base + lane
            if width == 2:
                field_words[column, 2 * place] = words[word]
                field_words[column, 2 * place + 1] = words[word + 1]
            else:
                present = width == 1 and words[word] != 0
                arena.fields[column, place] = np.float64(words[word]) - 1 if present else np.nan
        at += width
    return start + 2 + size * step


@kernel
def pack(arena: Arena, slots: Array, field_words: Array, span_words: Array, out: Packed) -> None:
    """Write out nodes that have their rows. The words are the fields and spans as uint32."""
    at = word = out.point_ends[0] = out.word_ends[0] = 0
    for i in range(len(slots)):
        slot = int(slots[i])
        node, meta, head = arena.nodes[slot], arena.node_meta[slot], out.heads[i]
        inner = node.axis >= 0
        head["id"], head["axis"] = meta.row, node.axis
        head["weight"], head["min_id"] = meta.weight, meta.min_id
        head["left_id"] = arena.node_meta[node.child].row if inner else 0
        head["right_id"] = arena.node_meta[node.child + 1].row if inner else 0
        size = 1 if inner else node.count
        for axis in range(arena.boxes.shape[2]):
            assume(at >= 0)
            for lane in range(size):
                out.points[at + lane] = coordinate(arena, slot, lane, axis)
            at += size
        word = pack_body(arena, slot, field_words, out.words, word)
        columns = len(arena.fields) if inner else 0
        while (
            columns and arena.spans[slot, columns - 1, LOW] > arena.spans[slot, columns - 1, HIGH]
        ):
            columns -= 1
        for j in range(4 * columns):
            out.words[word + j] = span_words[slot, j >> 2, j & 3]
        word += 4 * columns
        out.point_ends[i + 1], out.word_ends[i + 1] = at, word


@helper
def is_valid(arena: Arena, slot: int, rows: Packed, i: int) -> bool:
    """Whether row i can be unpacked without an index leaving its array."""
    head, word, dims = rows.heads[i], rows.word_ends[i], arena.boxes.shape[2]
    if rows.word_ends[i + 1] - word < 2 or not LEAF <= head["axis"] < dims or head["weight"] < 1:
        return False
    count, flags = int(np.int64(rows.words[word])), int(np.int64(rows.words[word + 1]))
    inner, columns = head["axis"] >= 0, len(arena.fields)
    size = 1 if inner else count
    span_words = rows.word_ends[i + 1] - word - 2 - size * words_per_point(flags)
    return (
        (0 <= count <= 1 if inner else 1 <= count <= arena.leaf_size)
        and arena.node_meta[slot].depth < MAX_DEPTH
        and rows.point_ends[i + 1] - rows.point_ends[i] == size * dims
        and (flags & ~HAS_SPANS) >> 2 * columns == 0
        and 0 <= span_words <= (4 * columns if flags & HAS_SPANS else 0)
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
def unpack(arena: Arena, slots: Array, field_words: Array, span_words: Array, rows: Packed) -> int:
    """Fill stubs, whose boxes are set, from their rows. Returns the first invalid row, or -1."""
    for i in range(len(slots)):
        slot = int(slots[i])
        if not is_valid(arena, slot, rows, i):
            return i
        link(arena, slot, rows, i)
        node, at, word = arena.nodes[slot], rows.point_ends[i], rows.word_ends[i]
        node.count, has_spans = rows.words[word], rows.words[word + 1] >= HAS_SPANS
        size = 1 if node.axis >= 0 else node.count
        for axis in range(arena.boxes.shape[2]):
            for lane in range(size):
                set_coordinate(arena, slot, lane, axis, rows.points[at + lane])
            at += size
        word = unpack_body(arena, slot, field_words, rows.words, word)
        for column in range(len(arena.fields)):
            low, high = np.inf, -np.inf
            if node.axis < 0:
                low, high = span_below(arena, slot, column)
            elif not has_spans and column < OWN_COLUMNS:  # a row of format 0001
                low, high = -np.inf, np.inf
            arena.spans[slot, column, LOW], arena.spans[slot, column, HIGH] = low, high
        for j in range(rows.word_ends[i + 1] - word):
            span_words[slot, j >> 2, j & 3] = rows.words[word + j]
        if node.axis >= 0:
            set_split(arena, slot)
    return -1
