"""Each format has a committed store, which every later kdstore must read whole.

`python -m tests.storage.test_format` writes the one for the current format, replacing any that is
there. Once a format has been released, its fixture must not change.
"""

import contextlib
import re
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pytest

import kdstore
from kdstore.storage import schema

FIXTURES = Path(__file__).parent / "formats"
NUMBERS = range(40)
DELETED = (3, 20)
IDS = [n if n % 5 else n - 2**40 for n in NUMBERS]
POINTS = np.array([(n * 37 % 180 - 89.5, n * 53 % 360 - 179.25) for n in NUMBERS])
LABELS = [("NA", "01", None)[n % 3] for n in NUMBERS]
VALUES = [n / 3 if n % 4 else None for n in NUMBERS]
META = [{"n": n, "name": "Zürich"} if n % 2 else {} for n in NUMBERS]
KEPT = [n for n in NUMBERS if n not in DELETED]


def write_fixture(path):
    with kdstore.create(path, ["lat", "lon"], leaf_size=4) as store:
        store.insert(POINTS, LABELS, ids=IDS, values=VALUES, meta=META)
        store.delete([IDS[n] for n in DELETED])
        store.compact()


def layout(path):
    """The columns of each table, the indexes and the names of the settings."""
    columns = """
        SELECT owner.name, field.name, field.type, field."notnull", field.pk
        FROM sqlite_master AS owner, pragma_table_info(owner.name) AS field
    """
    queries = columns, "SELECT type, name FROM sqlite_master", "SELECT name FROM settings"
    with contextlib.closing(sqlite3.connect(path)) as db:
        return {row for sql in queries for row in db.execute(sql)}


@pytest.fixture(params=sorted(FIXTURES.glob("*.db")), ids=lambda path: path.stem)
def fixture(request, tmp_path):
    return shutil.copy(request.param, tmp_path / "places.db")


def test_the_current_format_has_a_fixture():
    assert (FIXTURES / f"{schema.REVISION}.db").exists()


def test_each_fixture_ends_up_laid_out_like_a_new_store(fixture, tmp_path):
    kdstore.open(fixture).close()
    write_fixture(new := tmp_path / "new.db")
    advice = "mend the migration, or if the format is unreleased, write its fixture again"
    assert layout(fixture) == layout(new), advice


def test_a_store_of_each_format_opens_whole_and_takes_writes(fixture, engine):
    with kdstore.open(fixture) as store:
        assert store.check() == []
        hits = store.nearest(POINTS[KEPT])
        assert hits.ids[:, 0].tolist() == [IDS[n] for n in KEPT]
        assert not hits.distances.any()
        assert hits.labels[:, 0].tolist() == [LABELS[n] for n in KEPT]
        np.testing.assert_array_equal(hits.values[:, 0], np.array(VALUES, float)[KEPT])
        np.testing.assert_array_equal(hits.points[:, 0], POINTS[KEPT])
        assert hits.meta == [[META[n]] for n in KEPT]
        assert store.insert([0, 0], "NA") == len(NUMBERS)
        assert store.delete(IDS[0]) == 1
        assert store.check() == []


def test_the_documented_recipe_reads_the_points_without_kdstore(fixture, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "format.md").read_text(encoding="utf-8")
    recipe = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    assert "kdstore" not in recipe
    monkeypatch.chdir(fixture.parent)
    found = {}
    exec(recipe, found)
    order = sorted(KEPT, key=IDS.__getitem__)
    assert list(found["ids"]) == [IDS[n] for n in order]
    assert list(found["labels"]) == [LABELS[n] for n in order]
    np.testing.assert_array_equal(found["points"], POINTS[order])


if __name__ == "__main__":
    current = FIXTURES / f"{schema.REVISION}.db"
    current.unlink(missing_ok=True)
    write_fixture(current)
