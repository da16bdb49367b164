"""Points and queries: made from a seed, or read from the folder given as --data."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks.harness import Run
from examples.mnist import zone_counts

EARTH_KM = 6371.0088
Draw = Callable[[np.random.Generator, int, int], Any]


class Split(NamedTuple):
    points: Any
    queries: Any
    labels: Any = None
    truth: Any = None


def uniform(rng: np.random.Generator, n: int, d: int) -> Any:
    return rng.random((n, d))


def gaussian(rng: np.random.Generator, n: int, d: int) -> Any:
    return rng.normal(size=(n, d))


def clustered(rng: np.random.Generator, n: int, d: int) -> Any:
    """100 Gaussian clusters whose widths span two orders of magnitude."""
    cluster = rng.integers(100, size=n)
    widths = np.geomspace(3e-4, 3e-2, 100)[cluster, None]
    return rng.random((100, d))[cluster] + widths * rng.normal(size=(n, d))


def duplicated(rng: np.random.Generator, n: int, d: int) -> Any:
    """Each point about 100 times."""
    return rng.permutation(np.resize(rng.random((max(n // 100, 1), d)), (n, d)))


def lattice(rng: np.random.Generator, n: int, d: int) -> Any:
    return rng.integers(round(n ** (1 / d)), size=(n, d)).astype(float)


def binary(rng: np.random.Generator, n: int, d: int) -> Any:
    return rng.integers(2, size=(n, d)).astype(float)


def embedded(rng: np.random.Generator, n: int, d: int) -> Any:
    """8 directions of variation, and a little noise on every axis."""
    return rng.normal(size=(n, 8)) @ rng.normal(size=(8, d)) + 0.1 * rng.normal(size=(n, d))


def drawn(run: Run, draw: Draw, n: int, d: int, m: int) -> Split:
    """n points and m queries from one distribution; the same whichever other rows are run."""
    n, m = run.size(n), run.size(m)
    return Split(*np.split(draw(np.random.default_rng(1), n + m, d), [n]))


def near(run: Run, points: Any, m: int, jitter: float) -> Split:
    """Real points, with queries scattered around them."""
    rng = np.random.default_rng(1)
    queries = rng.choice(points, run.size(m))
    return Split(points[: run.size(len(points))], rng.normal(queries, jitter))


def cities(run: Run, m: int) -> Split:
    table = pd.read_csv(run.data / "cities500.csv.gz", usecols=["lat", "lon"])
    return near(run, np.ascontiguousarray(table), m, 0.1)


def places(run: Run) -> pd.DataFrame:
    """The cities with all their columns. Namibia's code is NA, so no text counts as missing."""
    table = pd.read_csv(run.data / "cities500.csv.gz", keep_default_na=False)
    return table[:: len(table) // run.size(len(table))].reset_index(drop=True)


def on_sphere(degrees: Any) -> Any:
    lat, lon = np.radians(degrees).T
    return np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])


def city_vectors(run: Run, m: int) -> Split:
    return Split(*map(on_sphere, cities(run, m)[:2]))


def bunny(run: Run, m: int) -> Split:
    return near(run, np.loadtxt(run.data / "bunny.xyz"), m, 0.001)


def _table(table: pd.DataFrame, train: int) -> Split:
    labels = table.pop("class").to_numpy()
    points = np.ascontiguousarray(table, float)
    return Split(*np.split(points, [train]), *np.split(labels, [train]))


def letter(run: Run) -> Split:
    return _table(pd.read_csv(run.data / "letter.csv", index_col=0), 16_000)


def wine(run: Run) -> Split:
    return _table(pd.read_csv(run.data / "winequality-white.csv"), 4000)


def mnist(run: Run) -> Split:
    with np.load(run.data / "mnist.npz") as file:
        pixels = [file[name].reshape(-1, 784) for name in ("x_train", "x_test")]
        return Split(*pixels, file["y_train"].astype(int), file["y_test"].astype(int))


def zones(run: Run) -> Split:
    digits = mnist(run)
    return Split(*(zone_counts(part).astype(float) for part in digits[:2]), *digits[2:])


def cut(run: Run, split: Split) -> Split:
    """Real data at the run's size."""
    return Split(*(part[: run.size(len(part))] for part in split))
