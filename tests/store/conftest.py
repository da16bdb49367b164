"""Stores in real files, closed when the test ends."""

import contextlib
import itertools

import numpy as np
import pytest

import kdstore


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def closing():
    with contextlib.ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def make(tmp_path, closing):
    """Create a store, with `create`'s arguments after the path."""
    paths = (tmp_path / f"store{n}.db" for n in itertools.count())
    return lambda dims=2, **settings: closing(kdstore.create(next(paths), dims, **settings))


@pytest.fixture
def reopen(closing):
    """Close a store, and open its file again with nothing cached."""

    def reopen(store, **options):
        store.close()
        return closing(kdstore.open(store.path, **options))

    return reopen
