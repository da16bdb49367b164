"""The tree by itself, with no Store over it, against a linear scan."""

import numpy as np
import pytest

from kdstore.errors import DamagedError
from kdstore.kernels.layout import LOW, PointBatch
from kdstore.storage.nodes import NodeTable
from kdstore.tree.cache import ROOT, TreeSpec
from kdstore.tree.kdtree import KDTree
from kdstore.tree.query import NO_LIMIT, Query

ROOMY, TIGHT = 1 << 26, 1 << 14  # budgets, in bytes


class Model:
    """A tree, and the points that it should hold."""

    def __init__(self, leaf_size, budget=ROOMY):
        shape = TreeSpec(
            dims=3, dtype=np.dtype("f8"), leaf_size=leaf_size, split="range", scale=None
        )
        self.tree = KDTree(shape, budget, NodeTable.scratch())
        self.rng = np.random.default_rng(leaf_size)
        self.coords, self.ids = np.empty((0, 3)), np.empty(0, np.int64)
        self.next_id = 0

    def apply(self, change, coords, ids):
        buffer = self.tree.new_buffer()
        buffer.add(PointBatch(coords=coords, ids=ids, fields=np.column_stack([ids % 5, ids / 2])))
        change(self.tree, buffer)

    def insert(self, count, offset=0):
        coords = self.rng.integers(12, size=(count, 3)) + float(offset)  # with many ties
        ids = np.arange(self.next_id, self.next_id + count)
        self.next_id += count
        self.apply(KDTree.insert, coords, ids)
        self.coords, self.ids = np.vstack([self.coords, coords]), np.append(self.ids, ids)

    def delete(self, gone):
        self.apply(KDTree.delete, self.coords[gone], self.ids[gone])
        self.coords, self.ids = self.coords[~gone], self.ids[~gone]

    def assert_finds(self, k, limit=None, queries=6):
        queries = self.rng.integers(-2, 14, (queries, 3)).astype(float)
        limits = NO_LIMIT if limit is None else np.array([limit])
        found = self.tree.search(Query(queries, k, limits, labels=True, values=True))
        for i, query in enumerate(queries):
            rdists = ((self.coords - query) ** 2).sum(axis=1)
            ranked = np.lexsort((self.ids, rdists))
            ranked = ranked[rdists[ranked] <= (np.inf if limit is None else limit)]
            mine = slice(found.offsets[i], found.offsets[i + 1])
            if k == 0:
                assert mine.stop - mine.start == len(ranked)
                continue
            assert found.keys[mine].tolist() == self.ids[ranked[:k]].tolist()
            assert found.distances[mine].tolist() == rdists[ranked[:k]].tolist()
        assert (found.labels == found.keys % 5).all()
        assert (found.values == found.keys / 2).all()

    def audit(self):
        """The problems of the tree as written, and the ids in it."""
        ids = []
        return self.tree.check(lambda batch: ids.extend(batch.ids.tolist())), sorted(ids)

    def assert_right(self):
        assert self.audit() == ([], self.ids.tolist())
        for k, limit in [(1, None), (20, None), (90, None), (0, 9.0), (5, 4.0), (90, 16.0)]:
            self.assert_finds(k, limit)


@pytest.mark.parametrize("budget", [ROOMY, TIGHT])
@pytest.mark.parametrize("leaf_size", [1, 16, 300])
def test_inserts_and_deletes_leave_a_sound_tree_that_equals_a_linear_scan(leaf_size, budget):
    model = Model(leaf_size, budget)
    for count in (1, 70, 70, 1, 900):
        model.insert(count)
        model.assert_right()
    for offset in range(1, 5):  # all on one side, which tips the tree over
        model.insert(150, 12 * offset)
    model.assert_right()
    model.delete(model.coords[:, 0] < 8)
    model.assert_right()
    model.delete(model.ids >= 0)
    assert model.audit() == ([], [])
    model.insert(100)
    model.assert_right()


@pytest.mark.parametrize("limit", [0.0, 2.0, 9.0, 30.0, 1e9])
def test_a_radius_with_a_large_k_is_exact_however_many_it_holds(limit, monkeypatch):
    monkeypatch.setattr("kdstore.tree.search.SPARE_ROOM", 0)
    monkeypatch.setattr("kdstore.tree.search.NEIGHBOR_COST", 1)
    model = Model(16)
    model.insert(2000)
    for k in (65, 600, 5000):
        model.assert_finds(k, limit, queries=20)


def test_a_point_that_is_missing_or_there_already_is_damage():
    model = Model(1)
    model.insert(3)
    with pytest.raises(DamagedError, match="lacks a point"):
        model.apply(KDTree.delete, model.coords[:1], np.array([99]))
    with pytest.raises(DamagedError, match="has a point"):
        model.apply(KDTree.insert, model.coords, model.ids)


def test_the_audit_names_a_wrong_box_and_a_misplaced_point():
    model = Model(16)
    model.insert(200)
    arena = model.tree._cache.arena
    arena.boxes[ROOT, LOW] -= 1
    arena.nodes[ROOT].axis = (arena.nodes[ROOT].axis + 1) % 3
    problems = "\n".join(model.audit()[0])
    assert "has a box, weight or smallest id that is not" in problems
    assert "belongs on the other side of a split" in problems
