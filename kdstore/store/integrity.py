"""Check the points table and the tree against each other, and name the points that differ.

Both are read once, in bounded memory, adding a hash of each point into a bucket chosen by its id.
Only if some buckets differ are they read again, for the points in those buckets.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from kdstore.errors import RESTORE, DamagedError, RowError
from kdstore.kernels.layout import LABEL, VALUE, PointBatch, empty_batch
from kdstore.storage import catalog, files, points
from kdstore.storage.points import HIGHEST_ID, Columns
from kdstore.store import cells
from kdstore.store.codes import UNKNOWN
from kdstore.store.records import INDEXED, RecordTable
from kdstore.store.session import Session
from kdstore.store.validation import meta
from kdstore.store.validation.arguments import brief
from kdstore.tree.buffer import join, pick
from kdstore.typing import Array

BUCKETS = 1 << 16
MOST_NAMED = 20
REBUILD = "`kdstore rebuild` repairs this"
TRUST = (
    "`kdstore rebuild --trust tree` takes the index's copy, which has a checksum. If you changed "
    "the table on purpose, use `--trust points`. In Python: rebuild(trust=...)"
)


class TreeDamagedError(DamagedError):
    """The tree can't be trusted, so it has no say about the points."""


class Disagreement(NamedTuple):
    """The points that the table and the tree hold differently, or that only one holds."""

    keys: Array
    in_tree: PointBatch


def _mix(words: Array) -> Array:
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # SplitMix64's finish
        words = (words ^ words >> 31) * np.uint64(multiplier)
    return words ^ words >> 31


def _buckets(keys: Array) -> Array:
    return (_mix(keys.view(np.uint64)) % BUCKETS).astype(np.intp)


def _hashes(batch: PointBatch, columns: list[int]) -> Array:
    fields = np.where(np.isnan(batch.fields), np.inf, batch.fields + 0.0)
    hashes = _mix(batch.ids.view(np.uint64) + 1)
    for column in (*batch.coords.T, *fields.T[columns]):
        hashes = _mix(hashes + column.view(f"u{column.itemsize}"))
    return hashes


def _halves(rows: Columns) -> list[Columns]:
    count = len(rows["id"])
    return [points.pick(rows, half) for half in (range(count // 2), range(count // 2, count))]


class Checker:
    """One examination of one state of a store. `audit(see)` shows `see` the tree's points."""

    def __init__(
        self,
        session: Session,
        records: RecordTable,
        audit: Callable[[Callable[[PointBatch], None]], list[str]],
        progress: Callable[[int, int], object] | None = None,
    ) -> None:
        self._db, self._state = session.db, session.state
        self._settings, self._space = session.settings, session.space
        self._records, carried = records, records.fields.carried.values()
        self._columns = [LABEL, VALUE, *(at for kinds in carried for at in kinds.values())]
        self._audit, self._progress = audit, progress
        self._sums = np.zeros(BUCKETS, np.uint64)  # the tree's hashes less the table's
        self._seen = 0
        self._faults: dict[int, str] = {}  # of the first few rows that are unsound in themselves
        self._uses: Counter[Any] = Counter()
        self._valued = 0

    def problems(self) -> list[str]:
        """Everything that is wrong, each with its remedy."""
        found, readable = [], True
        for part in (self._check_file, self._add_tree, self._add_table):
            try:
                part()
            except DamagedError as error:
                found += str(error).splitlines()
                readable = False
        names = self._names(list(self._faults))
        found += [f"{names[key]}: {cause}" for key, cause in self._faults.items()]
        if readable and self._sums.any():
            found.append(self.describe(self._find_disagreement()))
        elif readable:
            found += [f"{text}. {REBUILD}" for text in self._miscounts()]
        return found

    def disagreement(self) -> Disagreement | None:
        """Where a sound tree and the table differ. Raises TreeDamagedError for any other tree."""
        self._add_tree()
        self._add_table()
        return self._find_disagreement() if self._sums.any() else None

    def describe(self, found: Disagreement) -> str:
        shown = found.keys[:MOST_NAMED].tolist()
        more = f" and {len(found.keys) - len(shown):,} more" if len(found.keys) > len(shown) else ""
        ids = ", ".join(self._names(shown).values())
        return f"the points table and the index disagree about {ids}{more}. {TRUST}"

    def _names(self, keys: list[int]) -> dict[int, str]:
        names: dict[int, Any] = {}
        if self._settings["id_type"] == "text":
            rows = points.select(self._db, ("id", "name"), "id", keys)
            names = dict(zip(rows["id"], rows["name"], strict=True))
            return {k: f"id {brief(names[k])}" if k in names else f"the lost row {k}" for k in keys}
        return {key: f"id {key}" for key in keys}

    def _check_file(self) -> None:
        if found := [" ".join(text.split()) for text in files.problems(self._db)]:
            advice = f"If only the index is affected, {REBUILD}. If not: {RESTORE}"
            if all("never used" in text for text in found):
                advice = "No data is affected. `kdstore compact` frees these pages"
            raise DamagedError("\n".join(f"SQLite: {text}" for text in found) + f". {advice}")

    def _count(self, batch: PointBatch, combine: np.ufunc) -> None:
        combine.at(self._sums, _buckets(batch.ids), _hashes(batch, self._columns))
        self._seen += len(batch.ids)
        if self._progress:
            self._progress(self._seen // 2, self._state.points)

    def _add_tree(self) -> None:
        try:
            found = self._audit(lambda batch: self._count(batch, np.add))
        except DamagedError as error:
            raise TreeDamagedError(str(error)) from None
        if found:
            raise TreeDamagedError("\n".join(found) + f". {REBUILD}")

    def _pages(self) -> Iterator[Columns]:
        return self._records.pages((*INDEXED, "meta"))

    def _add_table(self) -> None:
        for rows in self._pages():
            self._count(self._batch(rows), np.subtract)
            self._uses.update(rows["label"])
            self._valued += len(rows["id"]) - rows["value"].count(None)

    def _note(self, key: int, cause: str) -> None:
        if len(self._faults) < MOST_NAMED:
            self._faults.setdefault(key, cause)

    def _objects(self, rows: Columns) -> list[Any]:
        """The meta of some rows, and none for one that is damaged."""
        try:
            return (
                meta.decode(rows["meta"])
                if any(rows["meta"]) or "" in rows["meta"]
                else [None] * len(rows["id"])
            )
        except DamagedError:
            if len(rows["id"]) > 1:
                return [item for half in _halves(rows) for item in self._objects(half)]
            remedy = "update(id, meta=None) clears it"
            self._note(rows["id"][0], f"its meta is not a JSON object; {remedy}. Or: {RESTORE}")
            return [None]

    def _batch(self, rows: Columns) -> PointBatch:
        """Rows as the tree should hold them. An unsound row becomes a point that no tree holds."""
        try:
            cells.check_rows(rows, self._space, self._settings["label_type"])
        except RowError as error:
            if len(rows["id"]) > 1:
                return join([self._batch(half) for half in _halves(rows)])
            self._note(rows["id"][0], error.cause)
            batch = self._empty(1)
            batch.coords[:], batch.ids[:], batch.fields[:] = 0, rows["id"], UNKNOWN
            return batch
        return self._records.as_batch(rows, self._records.fields.columns(self._objects(rows)))

    def _empty(self, size: int) -> PointBatch:
        space = self._space
        return empty_batch(size, space.tree_dims, space.tree_dtype, self._settings["tree_columns"])

    def _find_disagreement(self) -> Disagreement:
        def suspects(batch: PointBatch) -> PointBatch:
            return pick(batch, self._sums[_buckets(batch.ids)].nonzero()[0])

        nothing = self._empty(0)
        parts = [nothing]
        self._audit(lambda batch: parts.append(suspects(batch)))
        tree = join(parts)
        table = join([nothing, *(suspects(self._batch(rows)) for rows in self._pages())])
        in_tree, in_table = _hashes(tree, self._columns), _hashes(table, self._columns)
        only_tree = pick(tree, np.isin(in_tree, in_table, invert=True).nonzero()[0])
        only_table = table.ids[np.isin(in_table, in_tree, invert=True)]
        return Disagreement(np.union1d(only_tree.ids, only_table), only_tree)

    def _miscounts(self) -> Iterator[str]:
        state, total = self._state, self._uses.total()
        labelled = total - self._uses.pop(None, 0)
        if (state.points, state.labelled, state.valued) != (total, labelled, self._valued):
            yield "the state table miscounts the points, or those with labels or values"
        if total and state.next_id <= min(points.span(self._db)[1], HIGHEST_ID - 1):
            yield "the next automatic id is not above every id in use"
        if catalog.label_uses(self._db) != self._uses:
            yield "the labels table miscounts how often labels are used"
