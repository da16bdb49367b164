"""Look after a store: info, check, rebuild, rescale, compact and backup."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from kdstore.errors import DamagedError, InputError, RowError, StateError
from kdstore.kernels.engine import Array
from kdstore.kernels.layout import Batch
from kdstore.metrics import LARGEST
from kdstore.storage import catalog, files, points, schema
from kdstore.storage.points import HIGHEST_ID, Columns
from kdstore.store import inputs, meta, validate
from kdstore.store.reads import INDEXED, RECORD
from kdstore.store.writes import Writes
from kdstore.tree import audit
from kdstore.tree.cache import Cache

Progress = Callable[[int, int], Any] | None


def _mix(words: Array) -> Array:
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # SplitMix64's finish
        words = (words ^ words >> 31) * np.uint64(multiplier)
    return words ^ words >> 31


class Digest:
    """Sums of hashes that are equal for equal sets of points, in whatever order they come."""

    PARTS = ("ids", "coordinates", "labels", "values")

    def __init__(self) -> None:
        self.count, self.sums = 0, np.zeros(len(self.PARTS), np.uint64)

    def add(self, batch: Batch) -> None:
        ids = coords = _mix(batch.ids.view(np.uint64) + 1)
        for column in batch.coords.view(f"u{batch.coords.itemsize}").T:
            coords = _mix(coords + column)
        values = np.where(np.isnan(batch.values), np.inf, batch.values).view(np.uint64)
        hashes = ids, coords, _mix(ids + batch.labels.view(np.uint32)), _mix(ids + values)
        self.sums += np.array([part.sum() for part in hashes])
        self.count += len(ids)


class Upkeep(Writes):
    def info(self) -> dict[str, Any]:
        """The store's settings and sizes. The last three entries describe this handle."""

        def read() -> dict[str, Any]:
            self._write_out()
            state, (nodes, leaves) = self._state, self._nodes.count()
            shown = "dims axes metric scale dtype split leaf_size id_type label_type".split()  # noqa: SIM905
            cached: Any = (
                self._tree,
                self._labels,
                self._names,
                *(v for v, _ in self._views.values()),
            )
            self._trim()
            return {
                **{name: getattr(state, name) for name in ("points", "labelled", "valued")},
                **{name: getattr(self, name) for name in shown},
                "saved": dict(self._settings["saved"]),
                "format": schema.REVISION,
                "nodes": nodes,
                "leaves": leaves,
                "depth": self._nodes.depth(),
                "file_bytes": files.size(self._db),
                "nodes_loaded": self._rows_loaded + self._tree.cache.loaded,
                "rows_written": self._nodes.written,
                "cache_bytes": sum(part.nbytes for part in cached),
            }

        return self._read(read)

    def check(self, progress: Progress = None) -> list[str]:
        """What is wrong with the file, its tree, or how the tree and the points agree."""
        with self.snapshot():
            self._read(self._write_out)
            if not self._fits():
                self._tree.cache.clear()  # the audit brings a cache of its own
            problems: list[str] = []
            tree, table = Digest(), Digest()

            def tell() -> None:
                if progress:
                    progress((tree.count + table.count) // 2, self._state.points)

            def see(batch: Batch) -> None:
                tree.add(batch)
                tell()

            fresh = Cache(self._tree.cache.shape, self._budget, self._nodes)
            for part in (
                lambda: [f"SQLite: {text}" for text in files.problems(self._db)],
                lambda: audit.problems(fresh, see),
                lambda: list(self._check_points(table, tell)),
            ):
                try:
                    problems += part()
                except DamagedError as error:
                    problems.append(str(error))
            if tree.count != table.count:
                problems.append(
                    f"the tree has {tree.count:,} points, and the points table {table.count:,}"
                )
            elif differing := [
                p for p, a, b in zip(Digest.PARTS, tree.sums, table.sums, strict=True) if a != b
            ]:
                problems.append(f"the tree and the points table differ in their {differing[0]}")
            return problems

    def _fits(self) -> bool:
        cache = self._tree.cache
        return 2 * self._state.points * cache.shape.point_bytes <= cache.budget // 2

    def _check_points(self, digest: Digest, tell: Callable[[], None]) -> Iterator[str]:
        state, valued = self._state, 0
        uses: Counter[Any] = Counter()
        for rows in points.pages(self._db, RECORD, (), self._page_rows):
            self._check_rows(rows)
            try:
                meta.decode([text for text in rows["meta"] if text])
            except (TypeError, ValueError):
                yield f"a point from id {rows['id'][0]} on has meta that is not JSON"
            digest.add(self._batch(rows))
            uses.update(rows["label"])
            valued += len(rows["id"]) - rows["value"].count(None)
            tell()
        labelled = digest.count - uses.pop(None, 0)
        if (state.points, state.labelled, state.valued) != (digest.count, labelled, valued):
            yield "the state table miscounts the points, or those with labels or values"
        if digest.count and state.next_id <= min(points.span(self._db)[1], HIGHEST_ID - 1):
            yield "the next automatic id is not above every id in use"
        if {label: count for _, label, count in catalog.labels_in_use(self._db)} != uses:
            yield "the labels table miscounts how often labels are used"

    def _check_rows(self, rows: Columns) -> None:
        """Refuse rows that another program has left in `points` and no tree can hold."""
        try:
            inputs.check_range(self._coords(rows["coords"]), self._space)
            inputs.values(rows["value"], len(rows["id"]))
            if inputs.words("label", rows["label"], None)[1] not in (
                None,
                self._settings["label_type"],
            ):
                raise RowError(0, "this or a following label is not of the store's type")
        except RowError as error:
            raise DamagedError(
                f"in the points table, id {rows['id'][error.row]}: {error.cause}"
            ) from None

    def rebuild(self, progress: Progress = None) -> None:
        """Make the tree again from the points. This repairs any damage to it."""
        with self.transaction():
            self._tick()
            state = self._state
            total, state.points, state.labelled, state.valued = state.points, 0, 0, 0
            self._nodes.clear()
            catalog.clear_uses(self._db)
            self._forget_words()
            self._new_tree()
            for rows in points.pages(self._db, INDEXED, (), self._page_rows):
                self._check_rows(rows)
                self._index(self._batch(rows, create=True), rows)
                state.next_id = max(state.next_id, min(rows["id"][-1] + 1, HIGHEST_ID))
                if progress:
                    progress(state.points, max(total, state.points))
            self._settle()  # these points have old stamps, so later writes can't tell they wait

    def rescale(self, scale: Any, progress: Progress = None) -> None:
        """Set the divisor of each axis: numbers, "std" for the points' spread, or None for none.

        This rebuilds the tree and clears the saved settings of `tune`.
        """
        with self.transaction():
            measured = isinstance(scale, str) and validate.choice("scale", scale, ["std"])
            validate.scale([1] * self.dims if measured else scale, self.dims, self.metric)
            spread, largest = self._spread()
            divisors = validate.scale(spread if measured else scale, self.dims, self.metric)
            if divisors and (largest > np.array(divisors).clip(max=1) * LARGEST).any():
                raise InputError(
                    "divided by this scale, a coordinate would pass 1e150. Use a larger one"
                )
            self._set(scale=divisors, saved={})
            self.rebuild(progress)

    def _spread(self) -> tuple[Array, Array]:
        """Each axis's standard deviation, 1 where it is constant, and its largest size."""
        count, origin = 0, None
        mean, squares, largest = np.zeros((3, self.dims))
        for rows in points.pages(self._db, ("id", "coords"), (), self._page_rows):
            page = self._coords(rows["coords"]).astype(np.float64)
            largest = np.maximum(largest, np.abs(page).max(axis=0))
            origin = page[0].copy() if origin is None else origin
            page -= origin  # so that a constant axis is exactly 0
            shift, share = page.mean(axis=0) - mean, len(page) / (count + len(page))
            squares += len(page) * page.var(axis=0) + shift**2 * count * share
            mean, count = mean + shift * share, count + len(page)
        spread = np.sqrt(squares / max(count, 1))
        return np.where(spread >= 1e-150, spread, 1.0), largest

    def _alone(self, verb: str) -> None:
        if self._db.engaged:
            raise StateError(
                f"{verb} can't be part of a transaction or snapshot. Call it after the block"
            )

    def compact(self) -> None:
        """Give the file's free space back to the disk. This needs as much again while it runs."""
        with self._db.lock:
            self._alone("compact")
            files.compact(self._db)

    def backup(self, path: str | os.PathLike[str]) -> None:
        """Copy one committed state to a new, self-contained file. Others can write meanwhile."""
        with self._db.lock:
            self._alone("backup")
            with self.snapshot():
                files.backup(self._db, Path(validate.path(path)).absolute())
