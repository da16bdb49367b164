"""Building shards and running queries on a Dask cluster.

A *source* is a store's path, a folder of shards, or an open `Store` or `Shards`. Only its path
travels: each worker process opens it read-only, and keeps its cache from task to task.
"""

import functools
import json
import os
import uuid
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack, cast, overload

import numpy as np

import kdstore
from kdstore.errors import ExistsError, InputError, RowError, StateError, require
from kdstore.learning.source import LabelOptions, Options, Saved, SearchOptions
from kdstore.shards import MANIFEST, Hits, Shards
from kdstore.store.validation import arguments, rules
from kdstore.typing import How, Labels, Values

if not TYPE_CHECKING:
    require("dask.dataframe", "dask")
    require("distributed", "dask")

import dask
import dask.array as da
import dask.dataframe as dd
import pandas as pd
from distributed import get_worker

__all__ = [
    "Shards",
    "apply",
    "build_shards",
    "classify",
    "count",
    "join",
    "nearest",
    "regress",
    "release",
]

Opened = kdstore.Store | Shards
Source = Opened | str | os.PathLike[str]
Lazy = da.Array | dd.DataFrame
Column = da.Array | Labels | Values | str | None  # an item for each row, or a DataFrame's column


class JoinOptions(SearchOptions, total=False):
    """The keyword arguments of `Store.join`."""

    radius: float | None
    how: How
    columns: Sequence[str] | None
    coords: str | Sequence[str] | None
    prefix: str


@overload
def nearest(
    source: Source, queries: da.Array, k: int = 1, **options: Unpack[SearchOptions]
) -> Hits[da.Array]: ...
@overload
def nearest(
    source: Source, queries: dd.DataFrame, k: int = 1, **options: Unpack[SearchOptions]
) -> dd.DataFrame: ...
def nearest(
    source: Source, queries: Lazy, k: int = 1, **options: Unpack[SearchOptions]
) -> Hits[da.Array] | dd.DataFrame:
    """The k nearest points, lazily. Takes `Store.nearest`'s options.

    An array (m, d) gives `.ids .distances .labels .values`, each a Dask array (m, k). A DataFrame
    gives k rows for each query, under the query's index: rank, id, distance, label and value.
    With `match`, which names columns of a DataFrame, a query may get fewer.
    """
    with _open(_path(source)) as store:
        width = min(arguments.count("k", k), store.size(options.get("where")))
        labelled = store.count_with("label") == len(store)
        ids = object if store.id_type == "text" else np.int64
        labels = np.int64 if store.label_type == "int" and labelled else object
    dtype = np.dtype([("id", ids), ("distance", float), ("label", labels), ("value", float)])
    task = functools.partial(_nearest, width=width, dtype=dtype, options=options)
    found = apply(source, queries, task)
    return (
        found if isinstance(found, dd.DataFrame) else Hits(*(found[n] for n in dtype.names or ()))
    )


def count(
    source: Source, queries: Lazy, radius: float, **options: Unpack[SearchOptions]
) -> da.Array | dd.Series:
    """How many points lie within `radius` of each query, as a Dask array or Series."""
    return _per_query(source, queries, "count", "count", np.int64, radius=radius, **options)


def classify(
    source: Source, queries: Lazy, k: int | None = None, **options: Unpack[LabelOptions]
) -> da.Array | dd.Series:
    """Each query's label, as a Dask array or Series. Takes `Store.classify`'s options."""
    with _open(_path(source)) as store:
        saved: Saved = store.saved if isinstance(store, kdstore.Store) else {}
        class_weight = options.get("class_weight", rules.AS_SAVED)
        asked = rules.Asked(k, options.get("radius"), class_weight=class_weight)
        rule = rules.checked_rule(store, saved, store.metric, asked)
        narrowing = rule.radius, options.get("match"), options.get("reject")
        may_lack_voters = any(one is not None for one in narrowing) or (
            isinstance(rule.class_weight, Mapping) and 0 in rule.class_weight.values()
        )
        voters = store.count_with("label", options.get("where"))
        dtype = np.int64 if store.label_type == "int" and voters and not may_lack_voters else object
    return _per_query(source, queries, "classify", "label", dtype, k=k, **options)


def regress(
    source: Source, queries: Lazy, k: int | None = None, **options: Unpack[Options]
) -> da.Array | dd.Series:
    """Each query's value, as a Dask array or Series. Takes `Store.regress`'s options."""
    return _per_query(source, queries, "regress", "value", np.float64, k=k, **options)


def join(
    source: Source, table: dd.DataFrame, k: int | None = 1, **options: Unpack[JoinOptions]
) -> dd.DataFrame:
    """`Store.join` for each partition of a Dask DataFrame, lazily. The source is one store."""
    if not isinstance(table, dd.DataFrame):
        raise InputError(f"join takes a Dask DataFrame, not {type(table).__name__}")
    with _open(_path(source)) as store:
        if not isinstance(store, kdstore.Store):
            raise InputError("join takes one store, not a folder of shards. Use nearest")
        types = _join_types(store, k, options)

    def joined(store: Opened, block: Any) -> Any:
        return _ask(store, "join", block, {"k": k, **options}).astype(types)

    return cast(dd.DataFrame, apply(source, table, joined))


def _join_types(store: kdstore.Store, k: int | None, options: Any) -> dict[str, Any]:
    """The types of a join's columns of numbers, which must not depend on what a partition finds."""
    rule = {name: options[name] for name in ("radius", "columns", "prefix") if name in options}
    columns = store.join_points(np.empty((0, store.dims)), k, **rule).columns
    numeric = [key for key, kinds in store.fields.items() if kinds - {"null"} == {"number"}]
    fractional = set()
    for records in store.scan() if numeric else ():
        fractional |= {
            key for key in numeric if any(type(m.get(key)) is float for m in records.meta)
        }
    prefix = options.get("prefix", "nearest_")
    names = (
        f"{prefix}meta.{key}" if f"{prefix}meta.{key}" in columns else prefix + key
        for key in fractional
    )
    return {name: np.float64 for name in names if name in columns}


def apply(source: Source, queries: Lazy, function: Callable[..., object]) -> Lazy | dd.Series:
    """Call `function(store, block)` on each block of a Dask array or DataFrame, lazily.

    It is first called here on an empty block, to check its options and learn what it returns:
    for an array, an array with a row for each query; for a DataFrame, a pandas object.
    """
    path = _path(source)
    task = functools.partial(_run, path, function)
    name = f"kdstore-{uuid.uuid4().hex}"  # the store may change, so no earlier result is reused
    if isinstance(queries, dd.DataFrame):
        with _open(path) as store:
            meta: Any = function(store, dd.utils.make_meta(queries))
        return queries.map_partitions(functools.partial(task, name=name), meta=meta)
    queries = _rows(queries, "queries")
    with _open(path) as store:
        meta = function(store, np.empty((0, queries.shape[1])))
    rest = tuple((length,) for length in meta.shape[1:])
    return queries.map_blocks(
        task,
        name=name,
        meta=meta,
        dtype=meta.dtype,
        chunks=(queries.chunks[0], *rest),
        drop_axis=None if rest else 1,
    )


def release() -> None:
    """Free this process's caches. For a cluster: `client.run(kdstore.dask.release)`."""
    while _handles:
        _, handle = _handles.popitem()
        handle.store.close()


def build_shards(
    folder: str | os.PathLike[str],
    points: Lazy,
    labels: Column = None,
    *,
    ids: Column = None,
    values: Column = None,
    coords: Sequence[str] | None = None,
    **settings: object,
) -> str:
    """Write a store for each partition into a new or empty folder, now. Returns its path.

    With a Dask array (n, d), `labels`, `ids` and `values` are arrays (n,). With a DataFrame they
    are column names; `coords` names the axes (default: all the rest), and other columns become
    meta. Ids default to row numbers. `settings` are those of `kdstore.create`.
    """
    roles = {"labels": labels, "ids": ids, "values": values}
    roles = {role: given for role, given in roles.items() if given is not None}
    if isinstance(points, dd.DataFrame):
        dims, parts, lengths = _frame_parts(points, coords, roles)
    else:
        dims, parts, lengths = _array_parts(points, coords, roles)
    root = Path(folder).absolute()
    if root.exists() and (not root.is_dir() or any(root.iterdir())):
        raise ExistsError(f"{root} exists and is not an empty folder; choose another")
    root.mkdir(parents=True, exist_ok=True)
    names = [f"part-{number:05}.db" for number in range(len(parts))]
    try:
        starts = accumulate(dask.compute(*lengths) if ids is None else [0] * len(parts), initial=0)
        paths = [str(root / name) for name in names]
        writes = [
            dask.delayed(_write)(path, dims, settings, part, start)
            for path, part, start in zip(paths, parts, starts, strict=False)
        ]
        id_types = set(dask.compute(*writes)) - {None}
        if ids is not None:
            _refuse_shared_ids(paths, id_types)
    except BaseException:
        for leftover in root.glob("part-*.db*"):
            leftover.unlink(missing_ok=True)
        raise
    (root / MANIFEST).write_text(json.dumps(names, indent=0))
    return str(root)


def _array_parts(points: Any, coords: Any, roles: dict[str, Any]) -> tuple[Any, list[Any], Any]:
    points = _rows(points, "points")
    if np.isnan(points.shape[0]):
        points = points.compute_chunk_sizes()
    columns = {"points": points}
    for role, given in roles.items():
        if isinstance(given, da.Array) and np.isnan(given.shape).any():
            given = given.compute_chunk_sizes()
        if np.shape(given) != points.shape[:1]:
            raise InputError(
                f"{role} has shape {np.shape(given)}, but there are {points.shape[0]} points; "
                "give one for each"
            )
        columns[role] = da.asarray(given, chunks=points.chunks[:1]).rechunk(points.chunks[:1])
    blocks = zip(*(column.to_delayed().ravel() for column in columns.values()), strict=True)
    parts = [dict(zip(columns, block, strict=True)) for block in blocks]
    return list(coords) if coords else points.shape[1], parts, points.chunks[0]


def _frame_parts(frame: Any, coords: Any, roles: dict[str, Any]) -> tuple[Any, list[Any], Any]:
    for name in [*roles.values(), *(coords or ())]:
        if not isinstance(name, str) or name not in frame.columns:
            raise InputError(f"{name!r} is not a column; choose from {list(frame.columns)}")
    for role in ("labels", "values"):
        if roles.get(role) in (coords or ()):
            raise InputError(
                f"{roles[role]!r} is given as {role} and in coords, which would leak the answer "
                "into the distance; take it out of coords"
            )
    axes = list(coords or (name for name in frame.columns if name not in roles.values()))
    blocks = frame.to_delayed()
    parts = [dask.delayed(_frame_columns)(block, axes, roles) for block in blocks]
    return axes, parts, [dask.delayed(len)(block) for block in blocks]


def _frame_columns(frame: Any, axes: list[str], roles: dict[str, str]) -> dict[str, Any]:
    """A partition as the arguments of `insert`."""
    cells = frame.drop(columns=[name for name in axes if name not in roles.values()]).astype(object)
    cells = cells.where(cells.notna(), None)
    columns = {role: cells[name].tolist() for role, name in roles.items()}
    rest = cells.drop(columns=list(roles.values()))
    if len(rest.columns):
        rows = rest.to_dict("records")
        columns["meta"] = [{k: cell for k, cell in row.items() if cell is not None} for row in rows]
    return {"points": frame[axes], **columns}


def _write(path: str, dims: Any, settings: Any, part: dict[str, Any], start: int) -> str | None:
    """Write one shard, and return the type of its ids."""
    # Dask may run a task twice. The insert is atomic, so a shard is either empty or whole.
    with kdstore.create(path, dims, exist_ok=True, **settings) as store, store.transaction():
        if len(part["points"]) and not len(store):
            try:
                store.insert(**{"ids": start + np.arange(len(part["points"])), **part})
            except RowError as error:
                raise type(error)(error.row, f"{error.cause} (in {Path(path).stem})") from None
        return store.id_type


def _refuse_shared_ids(paths: list[str], id_types: set[str]) -> None:
    """Each shard has refused its own repeats. The cluster counts the ids of all of them."""
    if len(id_types) > 1:
        raise InputError("ids mix whole numbers and text. Use one")
    dtype = np.int64 if "int" in id_types else object
    ids = dd.from_map(_stored_ids, paths, dtype=dtype, meta=("id", dtype))
    counts = ids.value_counts(sort=False, split_out=len(paths))
    shared = counts[counts > 1].map_partitions(pd.Series.head, 1).compute()
    if len(shared):
        raise InputError(
            f"the id {arguments.brief(shared.index[0])} is in more than one partition. "
            "Give each point its own id, or leave out ids"
        )


def _stored_ids(path: str, dtype: Any) -> Any:
    with kdstore.open(path, readonly=True) as store:
        runs = [records.ids for records in store.scan()]
    return pd.Series(np.concatenate([np.empty(0, dtype), *runs]), dtype=dtype, name="id")


def _rows(array: Any, name: str) -> Any:
    """A Dask array whose blocks hold whole points."""
    if not isinstance(array, da.Array) or array.ndim != 2:
        raise InputError(
            f"{name} is a {type(array).__name__} of shape {np.shape(array)}; "
            "give a Dask array (rows, axes) or a Dask DataFrame"
        )
    return array.rechunk({1: -1})


def _path(source: Source) -> str:
    path = source.path if isinstance(source, kdstore.Store | Shards) else os.fspath(source)
    if isinstance(source, kdstore.Store) and source.at is not None:
        raise InputError(
            "workers open only the present; write this version to a file with backup()"
        )
    if path == ":memory:":
        raise InputError("workers can't open a store in memory; write it to a file with backup()")
    return os.path.abspath(path)


def _open(path: str) -> Opened:
    return Shards(path) if os.path.isdir(path) else kdstore.open(path, readonly=True)


class _Handle(NamedTuple):
    store: Opened
    fingerprint: object  # of its files, when it was opened


# No lock guards this, as a forked child could inherit it held. A race only opens a store twice.
_handles: dict[str, _Handle] = {}


def _fingerprint(path: str) -> object:
    """What changes when a file is replaced, even by one that gets the same inode."""
    files = [Path(path)]
    if os.path.isdir(path):
        files = sorted(f for f in Path(path).iterdir() if not f.name.endswith(("-wal", "-shm")))
    return [(stat.st_ino, stat.st_size, stat.st_ctime_ns) for stat in map(os.stat, files)]


def _run(path: str, function: Callable[[Any, Any], Any], block: Any, name: str = "") -> Any:
    # A handle sees later commits by itself, but not a new file put in the old one's place.
    handle, fingerprint = _handles.get(path), _fingerprint(path)
    if handle is None or handle.fingerprint != fingerprint:
        handle = _handles[path] = _Handle(_open(path), fingerprint)
    try:
        return function(handle.store, block)
    finally:
        handle.store.disconnect()  # between tasks, the file may be replaced


def _threads() -> dict[str, Any]:
    """A worker's tasks take turns on its one handle, so each may use all the worker's threads."""
    try:
        return {"workers": get_worker().state.nthreads}
    except ValueError:
        return {}


def _ask(store: Opened, call: str, block: Any, options: dict[str, Any]) -> Any:
    """Call a method on a block of queries."""
    options = _threads() | options
    match = options.get("match")
    if match is not None and (isinstance(match, Mapping) or not isinstance(block, pd.DataFrame)):
        raise InputError(
            "with Dask, match names columns of a DataFrame of queries. Add the values to it "
            "as a column, or use where if all queries share one"
        )
    return getattr(store, call)(block, **options)


def _per_query(source: Source, queries: Any, call: str, name: str, dtype: Any, **given: Any) -> Any:
    def answer(store: Opened, block: Any) -> Any:
        found = np.asarray(_ask(store, call, block, given), dtype)
        if isinstance(block, pd.DataFrame):
            return _series(found, block.index, store.label_type).rename(name)
        return found

    return apply(source, queries, answer)


def _series(cells: Any, index: Any, kind: str | None) -> Any:
    """Objects are ids or labels. They get a type that has nulls, and that Parquet takes."""
    if cells.dtype != object:
        return pd.Series(cells, index)
    return pd.Series(cells, index, "Int64" if kind == "int" else "string")


def _nearest(store: Opened, block: Any, width: int, dtype: Any, options: Any) -> Any:
    hits = _ask(store, "nearest", block, {"k": max(width, 1), **options})
    join: Callable[[Any], Any]
    if options.get("match") is None:
        if len(block) and hits.ids.shape[1] != width:
            raise StateError(
                f"{store.path} changed and no longer gives {width} neighbours; call nearest again"
            )
        counts, join = np.full(len(block), width), np.ravel
    else:
        counts, join = np.array([*map(len, hits.ids)], np.int64), np.concatenate
    table = np.empty(counts.sum(), dtype)
    if len(table):
        table["id"], table["distance"] = join(hits.ids), join(hits.distances)
        table["label"], table["value"] = join(hits.labels), join(hits.values)
    if not isinstance(block, pd.DataFrame):
        return table.reshape(len(block), width)
    index = block.index.repeat(counts)
    ranks = np.arange(1, len(table) + 1) - np.repeat(counts.cumsum() - counts, counts)
    kinds = {"id": store.id_type, "label": store.label_type}
    columns = {name: _series(table[name], index, kinds.get(name)) for name in dtype.names}
    return pd.DataFrame({"rank": ranks, **columns}, index)
