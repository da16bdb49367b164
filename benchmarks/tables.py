"""The nearest join, from Python and from the shell, and an import that changes nothing."""

from functools import partial
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
from scipy.spatial import cKDTree

from benchmarks import datasets
from benchmarks.harness import Run, assert_close, best, timed
from benchmarks.processes import cli, peak_mb, python

ADDED = ["name", "population"]
SCRIPT = """
import sys, numpy as np, pandas as pd
from scipy.spatial import cKDTree
def on_sphere(table):
    lat, lon = np.radians(table["lat"].to_numpy()), np.radians(table["lon"].to_numpy())
    return np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
stored, source, target = sys.argv[1:]
form = source.rpartition(".")[2]
cities, table = pd.read_csv(stored, keep_default_na=False), getattr(pd, f"read_{form}")(source)
chords, rows = cKDTree(on_sphere(cities)).query(on_sphere(table), workers=-1)
table["nearest_distance"] = 2 * 6371.0088 * np.arcsin(chords / 2)
for name in ("geonameid", "country", "name", "population"):
    table[f"nearest_{name}"] = cities[name].array.take(rows)
getattr(table, f"to_{form}")(target, index=False)
"""


def tables(run: Run) -> None:
    """Joins to the 6,204 cities, adding two meta keys; and `--sync`."""
    if run.has_data():
        places = datasets.places(run)
        cities = places[places["population"] >= 100_000].reset_index(drop=True)
        store = run.store(
            cities[["lat", "lon"]].to_numpy(),
            {"metric": "haversine"},
            labels=cities["country"],
            ids=cities["geonameid"],
            meta=cities[ADDED],
        )
        _in_python(run, store, cities, places)
        _in_the_shell(run, store, cities, places)
    _sync(run)


def _in_python(run: Run, store: Any, cities: pd.DataFrame, places: pd.DataFrame) -> None:
    if not run.wants(name := "`join` of the 234,908 places, pandas in and out, 1 thread"):
        return
    tree = cKDTree(datasets.on_sphere(cities[["lat", "lon"]].to_numpy()))

    def with_scipy() -> pd.DataFrame:
        chords, rows = tree.query(datasets.on_sphere(places[["lat", "lon"]].to_numpy()))
        added = {
            f"nearest_{c}": cities[c].array.take(rows) for c in ("geonameid", "country", *ADDED)
        }
        return places.assign(
            nearest_distance=2 * datasets.EARTH_KM * np.arcsin(chords / 2), **added
        )

    # sjoin_nearest measures on a plane, so it gets projected points, and finds other neighbours.
    left, right = (
        gpd.GeoDataFrame(t, geometry=gpd.points_from_xy(t.lon, t.lat), crs=4326).to_crs(8857)
        for t in (places, cities[["geonameid", "country", "lat", "lon", *ADDED]])
    )
    ours = partial(store.join, places, columns=ADDED, workers=1)
    assert_close(ours()["nearest_distance"], with_scipy()["nearest_distance"], name)
    with_geopandas = partial(gpd.sjoin_nearest, left, right, "left", distance_col="distance")
    seconds, scipy, geopandas = best(ours, with_scipy, with_geopandas)
    run.faster(name, seconds, {"a SciPy tree, already built, and pandas": scipy})
    run.faster("the same", seconds, {"`sjoin_nearest`, already projected": geopandas})


def _in_the_shell(run: Run, store: Any, cities: pd.DataFrame, places: pd.DataFrame) -> None:
    cities.to_csv(stored := run.path(".csv"), index=False)

    def written(count: int, form: str) -> Any:
        table = places.sample(count, replace=True, random_state=0)[["name", "lat", "lon"]]
        table = table.assign(order=np.arange(count))
        getattr(table, f"to_{form}")(path := run.path(f".{form}"), index=False)
        return path

    for form in ("csv", "parquet"):
        if not run.wants(name := f"`kdstore join`, 1M rows, {form} to {form}"):
            continue
        source, ours, theirs = written(run.size(10**6), form), *(run.path(f".{form}") for _ in "ab")
        options = "--columns", ",".join(ADDED), "-o", ours
        seconds, other = best(
            partial(cli, "join", store.path, source, *options),
            partial(python, "-c", SCRIPT, stored, source, theirs),
            repeats=2,
        )
        read = getattr(pd, f"read_{form}")
        assert_close(read(ours)["nearest_distance"], read(theirs)["nearest_distance"], name)
        run.faster(name, seconds, {"a pandas and SciPy script": other})
        if run.wants(name := f"`kdstore join`, peak memory at 10M rows of {form}"):
            sources = written(run.size(10**7), form), source
            large, small = (peak_mb("join", store.path, path, *options) for path in sources)
            run.costs(name, large, "1M rows", small, "MB")


def _sync(run: Run) -> None:
    if not run.wants(name := "`--sync` of an unchanged file of 1M rows"):
        return
    table = pd.DataFrame(run.rng.random((run.size(10**6), 3)), columns=list("xyz"))
    table.to_csv(source := run.path(".csv"), index_label="id")
    first = timed(cli, "import", path := run.path(), source)[0]
    before = path.read_bytes()
    again = timed(cli, "import", path, source, "--sync")[0]
    assert path.read_bytes() == before
    run.costs(name, again, "the first import", first)


SUITES = [tables]
