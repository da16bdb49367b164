"""The columns that show stored points."""

from typing import Any

from kdstore import NeighborLists, Neighbors, Records
from kdstore.cli.output.formats import PLACES, Chunk, Output, rows_at_once

_MOST_AXES_IN_A_TABLE = 4
_OWN_COLUMNS = frozenset({"query", "query_id", "rank", "id", "distance", "label", "value"})


class PointColumns:
    """Which columns show a store's points. Only JSON nests `point` and `meta`."""

    def __init__(
        self, out: Output, with_coords: bool | None = None, with_meta: bool = True
    ) -> None:
        store, form, self._places = out.store, out.form, out.has_places
        self._nested = form in ("json", "jsonl")
        self._label = self._nested or store.labelled > 0
        self._value = self._nested or store.valued > 0
        if with_coords is None:
            with_coords = self._nested or (form == "table" and store.dims <= _MOST_AXES_IN_A_TABLE)
        self._coords, self._meta = with_coords, with_meta
        taken = set(_OWN_COLUMNS)
        self._axes = [claim_name(name, "point.", taken) for name in store.axis_names]
        self._keys = {claim_name(key, "meta.", taken): key for key in store.fields}
        self.width = len(_OWN_COLUMNS) + store.dims * with_coords + len(self._keys) * with_meta

    def of_records(self, records: Records) -> Chunk:
        """A row for each record."""
        return {"id": records.ids} | self._contents(records)

    def of_neighbors(self, found: Neighbors[Any] | NeighborLists, queries: Chunk) -> Chunk:
        """A row for each neighbour, led by its query's cells in `queries`."""
        return self.of_flat(*found.flat(), queries)

    def of_flat(self, rows: Any, ranks: Any, hits: Neighbors, queries: Chunk) -> Chunk:
        """`of_neighbors`, for what `flat()` gives or a part of it."""
        chunk = {name: column[rows] for name, column in queries.items()}
        chunk |= {"rank": ranks, "id": hits.ids, "distance": hits.distances}
        return chunk | self._contents(hits)

    def _contents(self, found: Records | Neighbors) -> Chunk:
        """Points and meta cost a read of the file, so they are touched only if they are shown."""
        chunk: Chunk = {PLACES: found.points} if self._places else {}
        if self._label:
            chunk["label"] = found.labels
        if self._value:
            chunk["value"] = found.values
        if self._coords and self._nested:
            chunk["point"] = found.points
        elif self._coords:
            chunk |= zip(self._axes, found.points.T, strict=True)
        if self._meta and self._nested:
            chunk["meta"] = found.meta if self._keys else [{}] * len(found.ids)
        elif self._meta:
            for name, key in self._keys.items():
                chunk[name] = [meta.get(key) for meta in found.meta]
        return chunk


def write_rows(out: Output, columns: Chunk, ids: Any) -> None:
    """Write a long table a chunk at a time. Row i's place is that of the point `ids[i]`."""
    step = rows_at_once(len(columns))

    def chunk(start: int) -> Chunk:
        rows = slice(start, start + step)
        places = {PLACES: out.store.get(ids[rows]).points} if out.has_places else {}
        return {name: column[rows] for name, column in columns.items()} | places

    out.write(map(chunk, range(0, max(len(ids), 1), step)))


def claim_name(name: str, prefix: str, taken: set[str]) -> str:
    """A column name that is free, so that a meta key called `rank` can't hide the rank."""
    while name in taken:
        name = prefix + name
    taken.add(name)
    return name
