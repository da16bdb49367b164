import numpy as np
import pytest

import kdstore


@pytest.fixture
def six(tmp_path):
    """The textbook tree."""
    path = tmp_path / "six.db"
    with kdstore.create(path, ["x", "y"], leaf_size=1, split="cycle") as store:
        store.insert(
            [[2, 3], [5, 4], [9, 6], [4, 7], [8, 1], [7, 2]],
            labels=["a", "a", "b", "null", "b", ">50K"],
            values=[10, 20, 30, 40, 50, None],
            meta=[
                {"size": 1, "zip": "00501", "seen": "2024-05-01", "price in usd": 3},
                {"size": 20, "zip": "501", "seen": "2025-05-01", "open": True},
                {"size": 300, "zip": "a, b"},
                {},
                {},
                {},
            ],
        )
    return path


@pytest.fixture
def points():
    return np.random.default_rng(0).random((300, 2))


@pytest.fixture
def cloud(tmp_path, points):
    """Labelled by side, and valued by height."""
    path = tmp_path / "cloud.db"
    with kdstore.create(path, ["x", "y"], leaf_size=8) as store:
        store.insert(points, np.where(points[:, 0] < 0.5, "west", "east"), values=points[:, 1])
    return path
