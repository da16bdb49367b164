"""With one point a leaf and cycling axes, the store is the textbook kd-tree."""

import contextlib
import math
import sqlite3

import numpy as np
import pytest

pytestmark = pytest.mark.usefixtures("engine")


@pytest.fixture
def textbook(make, reopen):
    store = make(leaf_size=1, split="cycle")
    store.insert([(2, 3), (5, 4), (9, 6), (4, 7), (8, 1), (7, 2)])
    return reopen(store)


def test_node_rows_are_the_textbook_tree(textbook):
    textbook.close()
    with contextlib.closing(sqlite3.connect(textbook.path)) as db:
        rows = db.execute("SELECT id, point, axis, left_id, right_id FROM nodes").fetchall()
    nodes = {row[0]: row[1:] for row in rows}

    def subtree(id_):
        if id_ is None:
            return None
        blob, axis, left, right = nodes[id_]
        point = tuple(np.frombuffer(blob, "<f8"))
        return point if axis is None else (point, axis, subtree(left), subtree(right))

    (root,) = set(nodes) - {child for row in rows for child in row[3:]}
    assert len(rows) == 6
    assert subtree(root) == ((7, 2), 0, ((5, 4), 1, (2, 3), (4, 7)), ((9, 6), 1, (8, 1), None))


def test_search_backtracks_past_the_first_leaf(textbook):
    hits = textbook.nearest([2, 4.5], k=3)
    assert hits.points.tolist() == [[2, 3], [5, 4], [4, 7]]
    assert hits.distances.round(3).tolist() == [1.5, 3.041, 3.202]


def test_explain_records_the_descent_the_improvements_and_the_pruned_branch(textbook):
    story = textbook.explain([2, 4.5])

    def steps(*kinds):
        return [step for step in story.steps if step.kind in kinds]

    visited = [tuple(step.point) for step in steps("descend", "leaf")]
    assert story.method == "tree"
    assert visited == [(7, 2), (5, 4), (4, 7), (2, 3)]
    assert [round(step.distance, 3) for step in steps("improve")] == [3.202, 3.041, 1.5]
    assert len(steps("prune")) == 1
    assert story.rows_loaded == textbook.info()["nodes_loaded"] == 4
    assert story.neighbors.ids.tolist() == [0]


def test_points_that_share_a_coordinate_make_a_tree_not_a_chain(make):
    store = make(leaf_size=1, split="cycle")
    store.insert([(3, 1), (3, 2), (3, 4), (3, 6)])
    assert store.info()["depth"] == 3


@pytest.mark.parametrize(
    ("p", "point", "distance"),
    [(1, [5, 1], 4), (2, [5, 1], 4), (3, [4, 4], 3.78), (math.inf, [4, 4], 3)],
)
def test_the_nearest_point_depends_on_p(make, p, point, distance):
    store = make(leaf_size=1, split="cycle")
    store.insert([(5, 1), (4, 4)])
    hit = store.nearest([1, 1], p=p)
    assert hit.points.tolist() == [point]
    assert hit.distances.round(2).tolist() == [distance]
