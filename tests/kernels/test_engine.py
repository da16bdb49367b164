import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import kdstore
from kdstore.kernels.jit import engine

# One small kernel under two signatures. The last number is how many of them had to be compiled.
ROOTS = """
import numpy as np
from kdstore.kernels import distance
doubles, singles = np.array([9.0]), np.array([16.0], "f4")
distance.report_all(1e9, doubles, distance.SQRT)
distance.report_all(1e9, singles, distance.SQRT)
print(doubles[0], singles[0], len(distance.report_all._compiled.stats.cache_misses))
"""

# Forks once the thread in `busy` sets `started`. An alarm ends a child that hangs.
FORK = """
import os, signal, threading, time, numpy as np, kdstore
from kdstore.kernels import distance
from kdstore.kernels.jit import engine
from kdstore.tree import sketch
started, forked = threading.Event(), threading.Event()
{busy}
threading.Thread(target=busy).start()
started.wait()
if os.fork() == 0:
    signal.alarm(100)
    squares = np.array([9.0])
    with sketch._one_blas_thread():
        distance.report_all(1e9, squares, distance.SQRT)
    print(squares[0], engine.mode, len(sketch._blas_users), flush=True)
    os._exit(0)
forked.set()
os.wait()
"""
BUSY = {
    "importing and compiling": """
def busy():
    with engine.setup_lock:
        started.set()
        distance.report_all(1e9, np.ones(1), distance.SQRT)
""",
    "holding Numba's lock": """
from numba.core.compiler_lock import global_compiler_lock
def busy():
    with global_compiler_lock:
        started.set()
        time.sleep(0.2)
""",
    "scanning": """
def busy():
    with sketch._one_blas_thread():
        started.set()
        forked.wait()
""",
}
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork here")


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


def test_a_kernel_is_compiled_only_once_its_own_jobs_repay_that(tmp_path):
    code = """
import numpy as np
from kdstore.kernels import distance
from kdstore.kernels.jit import engine
work = 1.1 * engine.IMPORT_SECONDS / engine.STEP_SECONDS
for calls in (1, engine.MANY_CALLS):
    for _ in range(calls):
        distance.report_all(work, squares := np.array([9.0]), distance.SQRT)
    print(squares[0], len(distance.report_all._compiled.signatures))
"""
    assert run(code, NUMBA_CACHE_DIR=str(tmp_path)).split() == ["3.0", "0", "3.0", "1"]
    assert run(code, NUMBA_CACHE_DIR=str(tmp_path)).split() == ["3.0", "1", "3.0", "1"]


def test_a_change_to_any_kernel_file_is_a_new_cache_entry(copy):
    assert run(ROOTS, copy) == "3.0 4.0 2"
    with (copy / "kdstore" / "kernels" / "jit" / "lanes.py").open("a") as file:
        file.write("# changed\n")
    assert run(ROOTS, copy) == "3.0 4.0 2"


def test_kernels_compile_when_no_cache_folder_can_be_made(copy):
    blocker = copy / "kdstore" / "kernels" / "__pycache__"
    blocker.touch()
    elsewhere = {name: str(blocker / "x") for name in ("HOME", "XDG_CACHE_HOME", "LOCALAPPDATA")}
    assert run(ROOTS, copy, **elsewhere) == "3.0 4.0 2"
    assert not list(copy.rglob("*.nb?"))


def test_damaged_cache_files_cost_one_compile_and_no_answer(tmp_path):
    def compiled():
        *answers, count = run(ROOTS, NUMBA_CACHE_DIR=str(tmp_path)).split()
        assert answers == ["3.0", "4.0"]
        return int(count)

    assert compiled() == 2
    first, second = tmp_path.rglob("*.nbc")
    contents = first.read_bytes()
    first.write_bytes(second.read_bytes())  # each holds the other signature's machine code
    second.write_bytes(contents)
    assert compiled() == 2
    first.write_bytes(b"")
    second.write_bytes(contents[: len(contents) // 2])
    assert compiled() == 2
    first.unlink()
    first.mkdir()  # can be neither read nor replaced, even by root
    assert compiled() == 1  # the other has been mended


@pytest.mark.parametrize("mode", ["auto", "always"])
def test_kernels_run_uncompiled_when_numba_is_switched_off(mode):
    code = """
import numpy, kdstore
from kdstore.kernels.jit import engine
engine.IMPORT_SECONDS = 0  # every job is large enough to compile
store = kdstore.create(":memory:", 2)
store.insert(numpy.arange(400).reshape(-1, 2))
print(store.nearest([20, 20], 3).ids.tolist())
"""
    assert run(code, NUMBA_DISABLE_JIT="1", KDSTORE_JIT=mode) == "[10, 9, 11]"


@needs_fork
@pytest.mark.parametrize("busy", BUSY)
def test_a_child_works_after_a_fork_while_another_thread_is(busy):
    assert run(FORK.format(busy=BUSY[busy])) == "3.0 auto 0"


@needs_fork
def test_a_child_runs_uncompiled_if_numba_stays_busy_through_the_fork():
    busy = BUSY["holding Numba's lock"].replace("time.sleep(0.2)", "forked.wait()")
    assert run(FORK.format(busy=busy + "engine.FORK_PATIENCE = 0.05")) == "3.0 never 0"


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
