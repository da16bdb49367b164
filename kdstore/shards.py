"""Searching a folder of stores as one, with the answers that a single store would give."""

import json
import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

import kdstore
from kdstore.errors import FormatError, NotFoundError
from kdstore.kernels.engine import Array
from kdstore.learning import votes
from kdstore.store import validate
from kdstore.store.learning import checked_weights

# Lists the shards in order. It is written last, so that half a build can't be searched.
MANIFEST = "shards.json"


class Hits(NamedTuple):
    """The nearest points, (k,) for one query and (m, k) for a batch."""

    ids: Any
    distances: Any
    labels: Any
    values: Any


class _Best:
    """The best k so far for each query, ranked as a store ranks: by sum, then by id or arrival."""

    def __init__(self, queries: int, k: int, text_ids: bool) -> None:
        shape = (queries, k)
        self.text_ids = text_ids
        self.sums = np.full(shape, np.inf)
        self.ties = np.zeros(shape, np.int64)
        self.ids = np.zeros(shape, object if text_ids else np.int64)
        self.labels = np.full(shape, None)
        self.values = np.full(shape, np.nan)

    def merge(self, rows: Array, shard: int, hits: kdstore.Neighbors) -> None:
        k = self.sums.shape[1]
        arrival = np.broadcast_to(shard * k + np.arange(hits.ids.shape[1]), hits.ids.shape)
        old = (self.sums, self.ties, self.ids, self.labels, self.values)
        ties = arrival if self.text_ids else hits.ids
        new = (hits.distances, ties, hits.ids, hits.labels, hits.values)
        both = [np.hstack([kept[rows], found]) for kept, found in zip(old, new, strict=True)]
        order = np.lexsort((both[1], both[0]))[:, :k]
        for kept, merged in zip(old, both, strict=True):
            kept[rows] = np.take_along_axis(merged, order, axis=1)


class Shards:
    """The read-only stores that `kdstore.dask.build_shards` wrote. They share `cache_mb`."""

    def __init__(self, folder: str | os.PathLike[str], *, cache_mb: float = 256) -> None:
        self.path = os.path.abspath(folder)
        names = _listed(Path(self.path, MANIFEST))
        with ExitStack() as opened:
            self.stores = [
                opened.enter_context(
                    kdstore.open(Path(folder, name), readonly=True, cache_mb=cache_mb / len(names))
                )
                for name in names
            ]
            self._opened = opened.pop_all()
        self.dims, self.axes = self.stores[0].dims, self.stores[0].axes
        self.id_type = self._shared("id_type")
        self.label_type = self._shared("label_type")
        for setting in ("dims", "axes", "metric", "scale"):
            self._shared(setting)

    def _shared(self, setting: str) -> Any:
        found = {getattr(store, setting) for store in self.stores}
        if setting.endswith("_type"):
            found -= {None}  # a shard that holds none yet
        if len(found) > 1:
            self.close()
            raise FormatError(
                f"the shards in {self.path} differ in {setting}: {found}; build them again"
            )
        return next(iter(found), None)

    def close(self) -> None:
        self._opened.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __len__(self) -> int:
        return sum(map(len, self.stores))

    def size(self, where: Any = None) -> int:
        """How many points match."""
        return sum(store.size(own) for store, own in self._filtered(where))

    def count(self, q: Any, radius: Any, *, where: Any = None, **options: Any) -> Any:
        """As `Store.count`."""
        return sum(
            store.count(q, radius, where=own, **options) for store, own in self._filtered(where)
        )

    def nearest(
        self,
        q: Any,
        k: int = 1,
        *,
        p: float | None = None,
        where: Any = None,
        workers: int | None = None,
    ) -> Hits:
        """As `Store.nearest`. A query skips each shard whose box lies beyond its k-th best."""
        points, single = self.stores[0]._queries(q)
        hits = self._nearest(points, k, self._filtered(where), p, workers)
        return Hits(*(column[0] for column in hits)) if single else hits

    def _nearest(
        self,
        points: Array,
        k: int,
        filtered: list[tuple[kdstore.Store, Any]],
        p: float | None = None,
        workers: int | None = None,
    ) -> Hits:
        shards = [(store, own, box) for store, own in filtered if (box := store.extent())]
        k = min(validate.count("k", k), len(self))
        best = _Best(len(points), k, self.id_type == "text")
        if not shards:
            return Hits(best.ids, best.sums, best.labels, best.values)
        bounds = np.column_stack([box.bound(points, p) for _, _, box in shards])
        home = bounds.argmin(axis=1)
        # The closest shard goes first, as it gives the tightest limit on the others.
        for at_home in (True, False):
            for shard, (store, own, _) in enumerate(shards):
                due = ((home == shard) == at_home) & (bounds[:, shard] <= best.sums[:, -1])
                if len(rows := np.flatnonzero(due)):
                    hits = store.ranked(points[rows], k, p=p, where=own, workers=workers)
                    best.merge(rows, shard, hits)
        # A query that is short of k has searched every shard, so all are short alike.
        found = np.s_[:, : int(np.isfinite(best.sums).all(axis=0).sum())]
        distances = shards[0][2].report(best.sums[found], p)
        return Hits(best.ids[found], distances, self._plain(best.labels[found]), best.values[found])

    def classify(self, q: Any, k: int = votes.DEFAULT_K, **options: Any) -> Any:
        """As `Store.classify`, by k."""
        return self._predict(q, k, "label", **options)

    def regress(self, q: Any, k: int = votes.DEFAULT_K, **options: Any) -> Any:
        """As `Store.regress`, by k."""
        return self._predict(q, k, "value", **options)

    def _predict(
        self, q: Any, k: int, target: str, weights: str = "uniform", where: Any = None, **more: Any
    ) -> Any:
        points, single = self.stores[0]._queries(q)
        if len(self) and not self._holding(target):
            max(self.stores, key=len)._refuse_if_bare(target)
        filtered = [(store, store._having(target, own)) for store, own in self._filtered(where)]
        hits = self._nearest(points, k, filtered, **more)
        offsets = np.arange(len(points) + 1) * hits.ids.shape[1]
        targets = hits.values.ravel()
        if target == "label":
            classes, codes = np.unique(hits.labels.ravel(), return_inverse=True)
            targets = codes.astype(np.int32)
        voters = votes.Voters(offsets, hits.distances.ravel(), hits.ids.ravel(), targets)
        answers = votes.predict(voters, target, checked_weights(weights))[:, 0]
        if target == "label":
            answers = classes[answers] if len(classes) else np.full(len(points), None)
        return answers.item() if single else answers

    def _holding(self, target: str, where: Any = None) -> int:
        return sum(store._holding(target, own) for store, own in self._filtered(where))

    def _plain(self, labels: Array) -> Array:
        whole = self.label_type == "int" and not (labels == np.array(None)).any()
        return labels.astype(np.int64) if whole else labels

    def _filtered(self, where: Any) -> list[tuple[kdstore.Store, Any]]:
        """Each shard with its own form of `where`.

        A store refuses a field that it has never seen, though another shard may have it.
        """
        if not isinstance(where, list | tuple):
            return [(store, where) for store in self.stores]
        known = {name for store in self.stores for name in store.fields}

        def own(store: kdstore.Store, condition: Any) -> Any:
            match condition:
                case (str(name), op, operand) if name in known and name not in store.fields:
                    return ("id", "!=" if (op, operand) == ("==", None) else "==", None)
            return condition

        return [(store, [own(store, condition) for condition in where]) for store in self.stores]


def _listed(manifest: Path) -> list[str]:
    try:
        names = json.loads(manifest.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        raise NotFoundError(
            f"there is no {manifest}; give a folder that kdstore.dask.build_shards finished"
        ) from None
    except ValueError:
        names = None
    if not (isinstance(names, list) and names and all(isinstance(name, str) for name in names)):
        raise FormatError(f"{manifest} is not a JSON list of file names; build the shards again")
    return names
