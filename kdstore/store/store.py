"""The `Store` class, and the two calls that give one."""

import os
from pathlib import Path
from typing import Any

from kdstore.errors import ExistsError, FormatError, InputError, NotFoundError
from kdstore.metrics import sphere_axes
from kdstore.storage import files
from kdstore.storage.database import MEMORY, Database
from kdstore.store import validate
from kdstore.store.learning import Learning
from kdstore.store.upkeep import Upkeep

LEAF_SIZE = 64
PAGE_CACHE_SHARE = 4  # SQLite's own cache of pages is this many times smaller than cache_mb


class Store(Learning, Upkeep):
    """Labelled points and a kd-tree over them. Get one from `kdstore.create` or `kdstore.open`.

    Threads may share a store; their calls take turns. It survives a fork, and pickles as its path,
    or by value if it has no file.
    """

    def __repr__(self) -> str:
        state = "closed" if self._db.closed else f"{self._state.points:,} points"
        return f"<kdstore.Store {self.path!r}: {self.dims} axes, {self.metric}, {state}>"

    def _agree(self, asked: dict[str, Any]) -> None:
        """Refuse settings that differ from the store's, and take on types that it has left open."""
        for name, value in asked.items():
            if value is not None and name.endswith("_type") and self._settings[name] is None:
                continue
            if value not in (None, self._settings[name]):
                raise InputError(
                    f"{self.path} exists with {name} {validate.brief(self._settings[name])}, not "
                    f"{validate.brief(value)}. Ask for the same settings, or use kdstore.open"
                )
        for name in ("id", "label"):
            if asked[f"{name}_type"] not in (None, self._settings[f"{name}_type"]):
                with self._writing(light=True):
                    self._fix_type(name, asked[f"{name}_type"])

    def __reduce__(self) -> tuple[Any, ...]:
        cache_mb = self._budget / 2**20
        if self.path != MEMORY:
            return _reopen, (self.path, self.readonly, cache_mb, self._db.timeout)
        with self._alone("pickling"):
            return _restore, (files.to_bytes(self._db), cache_mb)


def _reopen(path: str, readonly: bool, cache_mb: float, timeout: float) -> Store:
    return open(path, readonly=readonly, cache_mb=cache_mb, timeout=timeout)


def _restore(data: bytes, cache_mb: float) -> Store:
    return Store(files.from_bytes(data), MEMORY, cache_mb)


def _limits(cache_mb: Any, timeout: Any) -> tuple[float, float]:
    return min(validate.amount("cache_mb", cache_mb), 2.0**30), validate.amount("timeout", timeout)


def open(
    path: str | os.PathLike[str],
    *,
    readonly: bool = False,
    cache_mb: float = 256,
    timeout: float = 30,
) -> Store:
    """Open an existing store. This loads no node.

    `cache_mb` bounds what is kept in memory, and `timeout` is how many seconds a write waits for
    another writer.
    """
    cache_mb, timeout = _limits(cache_mb, timeout)
    if validate.path(path) == MEMORY:
        raise NotFoundError("':memory:' has no file to open. Use kdstore.create(':memory:', dims)")
    path = os.path.realpath(path)
    db = files.connect(path, readonly, timeout, int(cache_mb * 2**20) // PAGE_CACHE_SHARE)
    try:
        return Store(db, path, cache_mb)
    except BaseException:
        db.close()
        raise


def restore(
    path: str | os.PathLike[str], backup: str | os.PathLike[str], *, timeout: float = 30
) -> str | None:
    """Make the store at `path` equal to a backup, even if it is missing or too damaged to open.

    Such a file is kept beside the store, and its new path is returned.
    """
    target, source = (os.path.realpath(validate.path(given)) for given in (path, backup))
    try:
        store = open(target, timeout=timeout)
    except files.NewerFormatError:
        raise
    except (NotFoundError, FormatError):
        kept = files.restore_anew(Path(target), source)
        return kept and str(kept)
    with store:
        store.restore(source)
    return None


def create(
    path: str | os.PathLike[str],
    dims: Any,
    *,
    metric: str | None = None,
    scale: Any = None,
    dtype: Any = "float64",
    split: str = "range",
    leaf_size: int | None = None,
    id_type: Any = None,
    label_type: Any = None,
    exist_ok: bool = False,
    cache_mb: float = 256,
    timeout: float = 30,
) -> Store:
    """Make a store with `dims` axes, a count or a list of names. It never overwrites a file.

    With `exist_ok`, a store whose settings agree is opened. ":memory:" makes one with no file.
    """
    cache_mb, timeout = _limits(cache_mb, timeout)
    optional = {
        "scale": scale,
        "leaf_size": leaf_size,
        "id_type": id_type,
        "label_type": label_type,
    }
    asked = validate.settings(dims, metric, dtype, split, **optional)
    settings = {**asked, "leaf_size": asked["leaf_size"] or LEAF_SIZE}
    settings |= {"signed_keys": False, "saved": {}, "columns": {}}
    settings["lat_lon"] = sphere_axes(asked["axes"]) if asked["metric"] == "haversine" else None
    if validate.path(path) == MEMORY:
        db = Database(MEMORY, timeout=timeout)
        files.initialize(db, settings)
        return Store(db, MEMORY, cache_mb)
    try:
        files.create(Path(path).absolute(), settings)
    except ExistsError:
        if not (exist_ok and os.path.exists(path)):
            raise
    store = open(path, cache_mb=cache_mb, timeout=timeout)
    if metric is None and store.metric == "euclidean":  # the default when the store was made
        asked["metric"] = None
    try:
        store._agree(asked)
    except BaseException:
        store.close()
        raise
    return store
