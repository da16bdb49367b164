"""A writer that is killed, or runs out of disk, loses nothing that it acknowledged."""

import sys

import pytest

from benchmarks import crash, workload

pytestmark = [
    pytest.mark.skipif(sys.platform == "win32", reason="needs fork, SIGKILL and resource limits"),
    pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning"),
]


@pytest.mark.parametrize("history", [False, True])
def test_kills_among_writers_and_readers_lose_no_write_and_leave_none_half_done(tmp_path, history):
    report = crash.kill(tmp_path, kills=10, history=history)
    assert report.faults == 10
    assert report.writes >= crash.WRITERS
    assert report.reads >= crash.READERS


def test_a_write_that_finds_the_disk_full_leaves_nothing(tmp_path):
    assert crash.fill_disk(tmp_path, times=5).writes > 5


def test_the_verifier_notices_a_lost_write_and_half_a_write(make):
    store = make(["lat", "lon"])
    for step in range(6):
        workload.write(store, 0, step)
    assert workload.steps_held(store, 0, 5, 7) == 6
    with pytest.raises(AssertionError, match="a write is lost, or half there"):
        workload.steps_held(store, 0, 7, 8)
    store.delete(next(store.scan()).ids[-1:])
    with pytest.raises(AssertionError, match="a write is lost, or half there"):
        workload.steps_held(store, 0, 5, 7)
