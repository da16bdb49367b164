"""The session by itself: what it tells its parts, and when it retries and rolls back."""

import pytest

import kdstore
from kdstore.storage import catalog, opening
from kdstore.store.session import Session


class Listener:
    def __init__(self):
        self.heard = []

    def flush(self):
        self.heard.append("flush")

    def invalidate(self, since):
        self.heard.append(f"invalidate {since and since.generation}")

    def rollback(self, keep_pending):
        self.heard.append(f"rollback {'keeping' if keep_pending else 'dropping'}")

    def trim(self):
        self.heard.append("trim")


@pytest.fixture
def other(make):
    return make()


@pytest.fixture
def session(other):
    session = Session(opening.connect(other.path, False, 1, 0), other.path, 1 << 20)
    yield session
    session.close()


@pytest.fixture
def heard(session):
    session.attach(listener := Listener())
    return listener.heard


def fail(session, change_index=False):
    session.change_settings(saved={"k": 9})
    if change_index:
        session.change_index()
    raise kdstore.InputError("refused")


def test_a_read_trims_once_and_invalidates_only_after_a_commit_elsewhere(session, heard, other):
    session.read(lambda: session.read(lambda: None))
    assert heard == ["trim"]
    other.insert([1, 1])
    assert session.read(lambda: session.state.points) == 1
    assert heard == ["trim", "invalidate 0", "trim"]


def test_a_read_starts_again_if_a_commit_comes_before_its_first_statement(session, other):
    seen = []

    def action():
        seen.append(session.state.points)
        if len(seen) == 1:
            other.insert([1, 1])
        return catalog.read_state(session.db).points

    assert session.read(action) == 1
    assert seen == [0, 1]


def test_only_a_write_that_changes_something_flushes_and_makes_a_generation(session, heard):
    session.write(lambda: None)
    assert (heard, session.state.generation) == ([], 0)
    session.write(session.tick)
    assert (heard, session.state.generation) == (["flush", "trim"], 1)


def test_a_refusal_before_the_index_changes_undoes_only_that_call(session, heard):
    with session.transaction(None):
        session.write(session.tick)
        with pytest.raises(kdstore.InputError, match="refused"):
            session.write(lambda: fail(session))
        assert heard[-1] == "rollback keeping"
    assert (session.settings["saved"], session.state.clock) == ({}, 1)


def test_a_failure_after_the_index_changes_spoils_the_transaction(session, heard):
    with pytest.raises(kdstore.StateError, match="spoiled"), session.transaction(None):
        session.write(session.tick)
        with pytest.raises(kdstore.InputError, match="refused"):
            session.write(lambda: fail(session, change_index=True))
    assert heard[-1] == "rollback dropping"
    assert session.read(lambda: (session.settings["saved"], session.state.clock)) == ({}, 0)


def test_a_savepoint_that_flushed_is_undone_alone_whatever_it_changed(session, heard):
    with session.transaction(None):
        session.write(session.tick)
        with pytest.raises(kdstore.InputError, match="refused"):
            session.write(lambda: fail(session, change_index=True), flush=True)
        assert (heard[0], heard[-1]) == ("flush", "rollback dropping")
    assert session.state.clock == 1
