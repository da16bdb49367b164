import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import kdstore
from kdstore.kernels import engine

SUM = """
import numpy as np
from kdstore.kernels import distance
sums = np.array([9.0])
distance.report_all(1e9, sums, distance.ROOT)
print(sums[0])
"""


def run(code, folder=None, **env):
    env = {**os.environ, "KDSTORE_JIT": "auto", **env}
    done = subprocess.run([sys.executable, "-c", code], cwd=folder, env=env, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode().strip()


@pytest.fixture
def copy(tmp_path):
    """A folder with a copy of the package and nothing compiled."""
    source = Path(kdstore.__file__).parent
    shutil.copytree(source, tmp_path / "kdstore", ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path


@pytest.mark.parametrize(("points", "imported"), [(100, "False"), (50_000, "True")])
def test_numba_is_imported_only_for_a_job_that_pays_for_it(points, imported):
    code = f"""
import sys, numpy, kdstore
store = kdstore.create(":memory:", 2)
store.insert(numpy.random.default_rng(0).random(({points}, 2)))
store.nearest([0.5, 0.5], 3)
print("numba" in sys.modules)
"""
    assert run(code) == imported


def test_a_change_to_any_kernel_file_is_a_new_cache_entry(copy):
    assert run(SUM, copy) == "3.0"
    with (copy / "kdstore" / "kernels" / "lanes.py").open("a") as file:
        file.write("# changed\n")
    assert run(SUM, copy) == "3.0"
    assert len(list(copy.rglob("*report_all*.nbi"))) == 2


def test_kernels_compile_when_no_cache_folder_can_be_made(copy):
    blocker = copy / "kdstore" / "kernels" / "__pycache__"
    blocker.touch()
    elsewhere = {name: str(blocker / "x") for name in ("HOME", "XDG_CACHE_HOME", "LOCALAPPDATA")}
    assert run(SUM, copy, **elsewhere) == "3.0"
    assert not list(copy.rglob("*.nbi"))


def test_no_thread_is_still_working_when_an_error_comes_out():
    running, both = set(), threading.Barrier(2)

    def task(part):
        running.add(part)
        both.wait(10)
        if threading.current_thread() is threading.main_thread():
            running.remove(part)
            raise KeyboardInterrupt
        threading.Event().wait(0.05)
        running.remove(part)

    with pytest.raises(KeyboardInterrupt):
        engine.spread(task, range(2), 2)
    assert not running
