from collections import Counter

import numpy as np
import pytest

import kdstore


@pytest.fixture
def store():
    """A row of cats and a row of dogs, with one wrong label in each."""
    labels = ["cat"] * 10 + ["dog"] * 10
    labels[4], labels[15], labels[17] = "dog", "cat", "fox"
    xs = np.r_[0:10, 100:110]
    with kdstore.create(":memory:", 1) as store:
        store.insert(xs[:, None], labels, ids=[f"p{i}" for i in range(20)])
        yield store


def test_wrong_labels_come_worst_first(store, engine):
    assert store.suspects().to_pandas().to_numpy().tolist() == [
        ["p4", "dog", "cat", 1.0],
        ["p15", "cat", "dog", 0.8],
        ["p17", "fox", "dog", 0.8],
    ]


def test_where_chooses_who_is_examined_while_all_still_vote(store):
    assert store.suspects(where=[("label", "==", "cat")]).ids.tolist() == ["p15"]
    assert len(store.suspects(where=[("label", "==", "bird")])) == 0


def test_a_point_with_no_neighbour_in_the_radius_is_not_a_suspect(store):
    assert len(store.suspects(radius=0.5)) == 0


def test_suspects_among_many_copies_equal_a_linear_scan():
    rng = np.random.default_rng(4)
    points, labels = rng.integers(4, size=(150, 2)), rng.integers(3, size=150)
    store = kdstore.create(":memory:", 2, leaf_size=4)
    store.insert(points, labels)
    expected = []
    for id, point in enumerate(points):
        order = np.argsort(((points - point) ** 2).sum(axis=1), kind="stable")
        # Counter keeps the first seen of equal counts, which is the nearest.
        [(winner, votes)] = Counter(labels[order[order != id][:4]]).most_common(1)
        if winner != labels[id]:
            expected.append((-votes / 4, id, winner))
    found = store.suspects(4)
    assert list(zip(-found.shares, found.ids, found.suggested, strict=True)) == sorted(expected)
