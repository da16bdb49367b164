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


def test_where_chooses_who_is_listed_while_all_still_vote(store):
    assert store.suspects(where=[("label", "==", "cat")]).ids.tolist() == ["p15"]
    assert len(store.suspects(where=[("label", "==", "bird")])) == 0


def test_a_point_with_no_neighbour_in_the_radius_is_not_a_suspect(store):
    assert len(store.suspects(radius=0.5)) == 0


def test_suspects_among_many_copies_equal_a_linear_scan():
    rng = np.random.default_rng(4)
    points = rng.integers(6, size=(200, 2))
    labels = np.where(rng.random(200) < 0.2, rng.integers(4, size=200), points[:, 0] // 2)
    store = kdstore.create(":memory:", 2, leaf_size=4)
    store.insert(points, labels)
    votes, leads = [], np.empty(200)
    for id, point in enumerate(points):
        order = np.argsort(((points - point) ** 2).sum(axis=1), kind="stable")
        tally = Counter(labels[order[order != id][:4]])
        own = tally.pop(labels[id], 0)
        # Counter keeps the first seen of equal counts, which is the nearest.
        votes.append(tally.most_common(1)[0] if tally else (None, 0))
        leads[id] = (own - votes[-1][1]) / 4
    expected = [
        (-count / 4, id, rival)
        for id, (rival, count) in enumerate(votes)
        if leads[id] <= -0.5
        and -leads[id] >= leads[labels == rival].mean()
        and np.mean(leads[(labels == labels[id]) & (np.arange(200) != id)] > 0) >= 0.5
    ]
    found = store.suspects(4)
    assert len(expected) > 9
    assert list(zip(-found.shares, found.ids, found.suggested, strict=True)) == sorted(expected)


def test_a_rare_class_that_is_usually_outvoted_is_not_accused():
    rng = np.random.default_rng(0)
    rare = rng.random(2000) < 0.04
    store = kdstore.create(":memory:", 3)
    store.insert(rng.normal(size=(2000, 3)) + rare[:, None] * 0.7, np.where(rare, "rare", "usual"))
    store.tune(k=15, class_weight="balanced", save=True)
    assert len(store.suspects()) < 8


@pytest.mark.parametrize("noise", [0.05, 0.25])
def test_changed_labels_are_found_even_when_a_k_of_one_is_saved(noise):
    rng = np.random.default_rng(0)
    labels = rng.integers(8, size=2000)
    points = rng.normal(size=(2000, 8)) + 4 * np.eye(8)[labels]
    changed = np.flatnonzero(rng.random(2000) < noise)
    labels[changed] = (labels[changed] + rng.integers(1, 8, len(changed))) % 8
    store = kdstore.create(":memory:", 8)
    store.insert(points, labels)
    store.tune(k=1, save=True)
    found = store.suspects().ids
    assert np.isin(found, changed).mean() > 0.85 and np.isin(changed, found).mean() > 0.7


def test_a_small_cache_changes_no_answer(tmp_path):
    rng = np.random.default_rng(0)
    points = rng.random((3000, 2))
    labels = [
        None if i % 9 == 0 else int((x > 0.5) ^ (i % 20 == 1)) for i, (x, _) in enumerate(points)
    ]
    with kdstore.create(tmp_path / "s.db", 2, leaf_size=8) as large:
        large.insert(points, labels)
        with kdstore.open(large.path, cache_mb=0.05) as small:
            assert len(large.suspects()) > 50
            assert small.suspects().to_pandas().equals(large.suspects().to_pandas())
            assert small.tune(k=[1, 4], folds=3).scores == large.tune(k=[1, 4], folds=3).scores
