"""A writer that is killed, or runs out of disk, loses nothing that it acknowledged."""

import sys

import pytest

from benchmarks.crash import soak

pytestmark = [
    pytest.mark.skipif(sys.platform == "win32", reason="needs fork, SIGKILL and resource limits"),
    pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning"),
]


@pytest.mark.parametrize("fault", ["kill", "full disk"])
def test_every_acknowledged_write_survives_and_no_part_of_another(tmp_path, fault):
    assert soak(tmp_path / "store.db", fault, crashes=5) > 5
