"""What kdstore 0.1.0 wrote opens whole, answers as it did then, and takes writes."""

import contextlib
import json
import os
import pickle
import shutil
import sqlite3
import subprocess
import sys
import zipfile
from pathlib import Path

import dask.array as da
import pytest

import kdstore
import kdstore.dask
from tests.storage.formats import released

with zipfile.ZipFile(released.ARCHIVE) as archive:
    ANSWERS = json.loads(archive.read("answers.json"))


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def unpack(*prefixes):
    with zipfile.ZipFile(released.ARCHIVE) as archive:
        archive.extractall(members=[n for n in archive.namelist() if n.startswith(prefixes)])


def unpickled(name):
    unpack(f"{name}.pickle", "lon_lat.db", "tuned.db")
    return pickle.loads(Path(f"{name}.pickle").read_bytes())


def format_of(path):
    with contextlib.closing(sqlite3.connect(path)) as db:
        return db.execute("SELECT version_num FROM alembic_version").fetchone()[0]


def assert_same(found, expected, place="answers"):
    """Equal in type and content, but for a float's last bits, which vary with the machine."""
    assert type(found) is type(expected), place
    if isinstance(expected, dict):
        assert found.keys() == expected.keys(), place
        for key in expected:
            assert_same(found[key], expected[key], f"{place}[{key!r}]")
    elif isinstance(expected, list):
        assert len(found) == len(expected), place
        for at, pair in enumerate(zip(found, expected, strict=True)):
            assert_same(*pair, f"{place}[{at}]")
    elif isinstance(expected, float) and found != expected:
        assert found == pytest.approx(expected, rel=1e-13, abs=0, nan_ok=True), place
    else:
        assert found == expected, place


def assert_whole(store, expected):
    assert_same(released.store_answers(store), expected)
    assert store.check() == []


def assert_whole_and_writable(store, name):
    assert_whole(store, ANSWERS[name]["before"])
    assert released.change(store) == ANSWERS[name]["writes"]
    assert_whole(store, ANSWERS[name]["after"])


@pytest.mark.parametrize("name", released.STORES)
def test_a_store_answers_as_before_and_takes_writes(name):
    unpack(f"{name}.db")
    with kdstore.open(f"{name}.db") as store:
        assert_whole_and_writable(store, name)
    with kdstore.open(f"{name}.db") as store:
        store.rebuild()
        assert_whole(store, ANSWERS[name]["after"])


@pytest.mark.parametrize("name", released.STORES)
def test_a_reader_gets_the_same_answers_and_leaves_the_format_alone(name):
    unpack(f"{name}.db")
    with kdstore.open(f"{name}.db", readonly=True) as store:
        assert_whole(store, ANSWERS[name]["before"])
        with pytest.raises(kdstore.ReadOnlyError, match=r"read-?only"):
            released.change(store)
    assert format_of(f"{name}.db") == "0001"


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
def test_stores_in_a_read_only_folder_answer_as_before(tmp_path):
    script = """
import json, os, kdstore
from tests.storage.formats import released
assert not os.access(".", os.W_OK)
print(json.dumps([released.store_answers(kdstore.open(name)) for name in ("x_y.db", "killed.db")]))
"""
    command = [sys.executable, "-c", script]
    if os.geteuid() == 0:
        # Permissions bind root only once it has given up the right to override them.
        if not shutil.which("setpriv"):
            pytest.skip("root ignores permissions")
        command = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-all", *command]
    unpack("x_y.db", "killed.db")
    for path in (*tmp_path.iterdir(), tmp_path):
        path.chmod(0o555)
    try:
        env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1]), "KDSTORE_JIT": "never"}
        printed = subprocess.check_output(command, env=env)
    finally:
        tmp_path.chmod(0o755)
    assert_same(json.loads(printed), [ANSWERS[name]["before"] for name in ("x_y", "killed")])


@pytest.mark.parametrize("name", released.STORES)
def test_the_call_that_made_a_store_still_opens_it_with_exist_ok(name):
    unpack(f"{name}.db")
    with kdstore.create(f"{name}.db", **released.STORES[name], exist_ok=True) as store:
        for setting in ("metric", "lat_lon", "points"):
            found = len(store) if setting == "points" else getattr(store, setting)
            assert released.plain(found) == ANSWERS[name]["before"][setting]


@pytest.mark.parametrize("name", released.STORE_PICKLES)
def test_a_pickled_store_answers_as_before_and_takes_writes(name):
    with unpickled(name) as store:
        assert_whole_and_writable(store, name)
        with pickle.loads(pickle.dumps(store)) as again:
            assert_whole(again, ANSWERS[name]["after"])


def estimator_answers(model):
    """What it answers, less the parameters that 0.1.0 did not have."""
    found = released.estimator_answers(model)
    assert [found["params"].pop(name) for name in ("algorithm", "metric_params")] == ["auto", None]
    return found


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", released.ESTIMATORS)
def test_a_pickled_estimator_predicts_as_before_and_goes_on_learning(name):
    model = unpickled(name)
    with model.store_:
        assert_same(estimator_answers(model), ANSWERS[name]["before"])
        assert model.store_.readonly == ("after" not in ANSWERS[name])
        if not model.store_.readonly:
            released.extend(model)
            assert_same(estimator_answers(model), ANSWERS[name]["after"])
        assert model.store_.check() == []


def test_a_folder_of_shards_answers_as_before():
    unpack("shards/")
    with kdstore.dask.Shards("shards") as shards:
        assert_same(released.shard_answers(shards), ANSWERS["shards"])
    queries = da.from_array(released.points(3, 2, offset=500))
    try:
        labels = kdstore.dask.classify("shards", queries).compute()
    finally:
        kdstore.dask.release()
    assert labels.tolist() == ANSWERS["shards"]["classify"]


def test_shards_answer_as_before_when_one_has_been_opened_for_writing():
    unpack("shards/")
    first = json.loads(Path("shards/shards.json").read_text())[0]
    with kdstore.open(Path("shards", first)) as store:
        store.rebuild()
        assert store.check() == []
    with kdstore.dask.Shards("shards") as shards:
        assert_same(released.shard_answers(shards), ANSWERS["shards"])
