"""The verbs import, update and export."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import kdstore
from kdstore.cli import main

CITIES = Path(__file__).parents[2] / "examples" / "cities.csv"
ROWS = "code,lon,lat,country,name\n1,2.35,48.85,FR,Paris\n2,-0.13,51.51,GB,London\n"
FLAGS = "--coords lat,lon --id code --label country"


def kd(line, stdin=None, code=0):
    result = CliRunner().invoke(main, line.split(), input=stdin, catch_exceptions=False)
    assert result.exit_code == code, result.stderr
    return result


def point(key):
    with kdstore.open("s.db") as store:
        found = store.get(key)
        return found.points.tolist(), found.labels, found.meta


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def places():
    return kd(f"import s.db - {FLAGS}", ROWS)


def test_import_reports_on_stderr_what_became_what(places):
    assert places.stdout == ""
    assert places.stderr.splitlines() == [
        "coordinates: lat, lon",
        "id: code",
        "label: country",
        "meta: name (text)",
        "metric: haversine, in km",
        "--point takes: lat,lon",
        "2 added, 0 replaced, 0 skipped, 0 deleted; s.db has 2 points",
    ]


def test_the_example_file_imports():
    text = CITIES.read_bytes()
    kd("import s.db - --coords lat,lon --id geonameid --label country", text)
    with kdstore.open("s.db") as store:
        assert len(store) == 6204
        windhoek = store.nearest([-22.57, 17.08])
        assert (windhoek.ids[0], windhoek.labels[0]) == (3352136, "NA")


def test_repeated_imports_report_their_counts(places):
    one = "code,lat,lon\n2,0,0\n3,1,1\n"
    assert "--replace" in kd("import s.db -", one, code=1).stderr
    assert (
        "1 added, 1 replaced, 0 skipped, 1 deleted"
        in kd("import s.db - --sync --dry-run", one).stderr
    )
    assert "1 added, 0 replaced, 1 skipped" in kd("import s.db - --skip-existing", one).stderr
    assert (
        "0 added, 1 replaced, 0 skipped, 0 deleted, 1 unchanged"
        in kd("import s.db - --replace", one).stderr
    )
    kd("import s.db - --replace --skip-existing", one, code=2)


def test_a_failed_import_leaves_no_file():
    assert "stdin, line 3" in kd("import s.db -", "x\n1\nn/a\n", code=1).stderr
    assert "nothing.csv" in kd("import s.db nothing.csv", code=1).stderr
    assert not list(Path().iterdir())


def test_imports_that_race_to_create_a_store_both_succeed():
    for name in "ab":
        Path(name).write_text("id,x\n" + "".join(f"{name}{i},{i}\n" for i in range(50)))
    command = [sys.executable, "-m", "kdstore", "import", "s.db"]
    runs = [subprocess.Popen([*command, name], stderr=subprocess.DEVNULL) for name in "ab"]
    assert [run.wait() for run in runs] == [0, 0]
    with kdstore.open("s.db") as store:
        assert (len(store), store.check()) == (100, [])


def test_update_by_id_and_by_where(places):
    kd("update s.db 1 --point lon=3,lat=4 --meta size=5 --clear name")
    assert point(1) == ([4, 3], "FR", {"size": 5})
    assert "would update 1" in kd("update s.db --where country==GB --label UK --dry-run").stderr
    assert point(2)[1] == "GB"
    kd("update s.db --where country==GB --label UK")
    assert point(2)[1] == "UK"
    kd("update s.db 1 2 --clear country")
    assert point(2)[1] is None


@pytest.mark.parametrize(
    ("line", "code"),
    [("--label X", 2), ("1", 2), ("9 --label X", 1), ("1 --clear nmae", 1), ("1 --value x", 2)],
)
def test_an_unclear_update_changes_nothing(places, line, code):
    kd(f"update s.db {line}", code=code)
    assert point(1) == ([48.85, 2.35], "FR", {"name": "Paris"})


def test_update_from_a_file(places):
    Path("fixes.csv").write_text("key,state\n2,UK\n")
    assert "updated 1 point" in kd("update s.db fixes.csv --id key --label state").stderr
    kd("update s.db -", "code,name\n2,Londres\n")
    assert point(2) == ([51.51, -0.13], "UK", {"name": "Londres"})


def test_export_to_stdout_and_to_a_file(places):
    assert (
        kd("export s.db --where label==FR").stdout
        == "id,lat,lon,label,name\n1,48.85,2.35,FR,Paris\n"
    )
    assert "exported 2 points" in kd("export s.db out.geojson").stderr
    assert len(json.loads(Path("out.geojson").read_text())["features"]) == 2
    assert "--format" in kd("export s.db out.foo", code=1).stderr
    assert "the store itself" in kd("export s.db s.db", code=1).stderr
