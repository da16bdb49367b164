"""Nodes to rows and back, against the layout in docs/format.md."""

import struct

import numpy as np
import pytest

from kdstore.kernels import layout
from kdstore.kernels.layout import PointBatch
from kdstore.tree import codec, edit
from kdstore.tree.cache import ROOT, Cache, TreeSpec

SHAPE = TreeSpec(dims=2, dtype=np.dtype("f8"), leaf_size=4, split="cycle", scale=None)
COORDS = [[1.0, 2.0], [3.0, 4.0]]
SLOTS = np.array([ROOT])
NAN = float("nan")


def encoded(coords=COORDS, ids=(7, 8), labels=NAN, values=NAN):
    """A written tree, and its root's row."""
    batch = PointBatch(
        coords=np.array(coords),
        ids=np.array(ids),
        fields=np.column_stack([np.full(len(ids), labels, float), np.full(len(ids), values)]),
    )
    cache = Cache(SHAPE, 1 << 20)
    buffer = edit.new_buffer(cache, None)
    buffer.add(batch)
    edit.insert(cache, buffer)
    cache.flush()
    return batch, codec.encode(0, cache.arena, SLOTS)


def decoded(rows):
    cache = Cache(SHAPE, 1 << 20)
    cache.reserve(1)
    layout.reset_slot(cache.arena, ROOT, int(rows.heads["id"][0]))
    codec.decode(0, cache.arena, SLOTS, rows)
    return cache


@pytest.mark.parametrize(
    ("fields", "body"),
    [
        ({}, struct.pack("<4I", 2, 0, 7, 8)),
        ({"ids": (-1, 2**40)}, struct.pack("<2I2q", 2, 1, -1, 2**40)),
        ({"labels": (NAN, 4)}, struct.pack("<6I", 2, 2, 7, 0, 8, 5)),
        ({"values": (NAN, 0.5)}, struct.pack("<2IIdId", 2, 4, 7, NAN, 8, 0.5)),
    ],
    ids=["plain", "wide ids", "labels", "values"],
)
def test_a_leaf_is_written_as_documented_and_read_back(fields, body, engine):
    batch, rows = encoded(**fields)
    assert rows.points == [struct.pack("<4d", 1, 3, 2, 4)]
    assert rows.boxes == [struct.pack("<4d", 1, 2, 3, 4)]
    assert rows.bodies == [body]
    np.testing.assert_equal(decoded(rows).gather(ROOT)._asdict(), batch._asdict())


def test_an_inner_node_comes_back_with_stubs_for_its_children(engine):
    _, rows = encoded([[x, 0.0] for x in range(7)], range(10, 17))
    (head,) = rows.heads
    assert (head["axis"], head["weight"], head["min_id"]) == (0, 2, 10)
    arena = decoded(rows).arena
    root = arena.nodes[ROOT]
    children = slice(root.child, root.child + 2)
    assert (root.split, arena.ids[ROOT]) == (3, 13)
    assert arena.nodes["axis"][children].tolist() == [layout.STUB] * 2
    assert arena.node_meta["row"][children].tolist() == [head["left_id"], head["right_id"]]


@pytest.mark.parametrize(
    ("column", "blob", "cause"),
    [
        ("boxes", bytes(24), "wrong length"),
        ("points", bytes(31), "wrong length"),
        ("bodies", bytes(7), "wrong length"),
        ("points", bytes(16), "does not fit"),
        ("bodies", b"", "does not fit"),
        ("bodies", struct.pack("<4I", 5, 0, 7, 8), "does not fit"),
        ("bodies", struct.pack("<4I", 2, 4, 7, 8), "does not fit"),
    ],
)
def test_a_row_that_no_node_could_have_written_is_refused(column, blob, cause, engine):
    _, rows = encoded()
    with pytest.raises(codec.BadRow, match=cause):
        decoded(rows._replace(**{column: [blob]}))
