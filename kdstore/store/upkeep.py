"""Look after a store: info, check, rebuild, rescale, compact, backup and restore."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal

import numpy as np

from kdstore.errors import RESTORE, DamagedError, InputError, RowError, StateError
from kdstore.kernels.engine import Array
from kdstore.kernels.layout import PointBatch
from kdstore.metrics import LARGEST
from kdstore.storage import catalog, files, points, schema
from kdstore.storage.points import HIGHEST_ID
from kdstore.store import integrity, rules, validate
from kdstore.store.integrity import Checker, Disagreement, TreeDamagedError
from kdstore.store.reads import INDEXED
from kdstore.store.writes import Writes
from kdstore.tree import audit
from kdstore.tree.cache import Cache

Progress = Callable[[int, int], Any] | None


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
                "saved": rules.from_stored(self._settings["saved"]),
                "format": schema.REVISION,
                "nodes": nodes,
                "leaves": leaves,
                "depth": self._nodes.depth(),
                "file_bytes": self._db.size(),
                "nodes_loaded": self._rows_loaded + self._tree.cache.loaded,
                "rows_written": self._nodes.written,
                "cache_bytes": sum(part.nbytes for part in cached),
            }

        return self._read(read)

    def check(self, progress: Progress = None) -> list[str]:
        """What is wrong with the file, its tree, or how the tree and the points agree."""
        return self._steady(lambda: self._checker(progress).problems())

    def _checker(self, progress: Progress = None) -> Checker:
        self._write_out()
        cache = self._tree.cache
        if 2 * self._state.points * cache.shape.point_bytes > cache.budget // 2:
            cache.clear()  # the audit brings a cache of its own

        def audit_tree(see: Callable[[PointBatch], None]) -> list[str]:
            return audit.problems(Cache(cache.shape, self._budget, self._nodes), see)

        return Checker(self._db, self._state, self._settings, self._space, audit_tree, progress)

    def rebuild(
        self, progress: Progress = None, *, trust: Literal["points", "tree"] | None = None
    ) -> None:
        """Make the tree again from the points. This repairs any damage to it.

        Where a sound tree and the points table disagree, `trust` must say which is right.
        """
        if trust is not None:
            validate.choice("trust", trust, ("points", "tree"))
        try:
            with self._writing(light=False):
                self._reconcile(trust)
                self._nodes.clear()
                self._reindex(progress)
        except TreeDamagedError:  # its pages may be too, and SQLite can't free those
            with self._writing(light=False):
                nested = self._level and self._level.outer
                self._nodes.clear() if nested else self._nodes.abandon()
                self._reindex(progress)
            if not nested:
                self.compact()

    def _reconcile(self, trust: str | None) -> None:
        checker = self._checker()
        found = checker.disagreement()
        if found and trust is None:
            raise DamagedError(f"nothing was rebuilt, because {checker.describe(found)}")
        if found and trust == "tree":
            self._copy_from_tree(found)

    def _copy_from_tree(self, found: Disagreement) -> None:
        """Make the points table say of these points what the tree does."""
        db, space, tree, stamp = self._db, self._space, found.in_tree, self._tick()
        points.delete(db, np.setdiff1d(found.keys, tree.ids).tolist())
        rows = points.select(db, ("id", "coords"), "id", tree.ids.tolist())
        stored = dict(zip(rows["id"], rows["coords"], strict=True))
        labels = self._labels.capture(tree.labels, self._state.next_label)(tree.labels).tolist()
        for row, key in enumerate(tree.ids.tolist()):
            hint = None
            with contextlib.suppress(RowError):
                hint = integrity.coordinates([stored.get(key)], space)[0]
            value = tree.values.item(row)
            columns = {
                "stamp": [stamp],
                "label": [labels[row]],
                "value": [None if value != value else value],
                "coords": [space.from_tree(tree.coords[row], hint).tobytes()],
            }
            if key in stored:
                points.update(db, [key], columns)
            elif self._settings["id_type"] == "text":
                raise DamagedError(f"a row is lost, and the index has no text ids. {RESTORE}")
            else:
                points.insert(db, {"id": [key], **columns})

    def _reindex(self, progress: Progress) -> None:
        self._tick()
        state = self._state
        total, state.points, state.labelled, state.valued = state.points, 0, 0, 0
        catalog.clear_uses(self._db)
        self._forget_words()
        self._new_tree()
        for rows in points.pages(self._db, INDEXED, (), self._page_rows):
            try:
                integrity.check_rows(rows, self._space, self._settings["label_type"])
            except RowError as error:
                raise self._damaged_row(rows, error) from None
            self._index(self._batch(rows, create=True), rows)
            state.next_id = max(state.next_id, min(rows["id"][-1] + 1, HIGHEST_ID))
            if progress:
                progress(state.points, max(total, state.points))
        self._settle()  # these points have old stamps, so later writes can't tell they wait

    def rescale(self, scale: Any, progress: Progress = None) -> None:
        """Set the divisor of each axis: numbers, "std" for the points' spread, or None for none.

        This rebuilds the tree and clears the saved settings of `tune`.
        """
        with self._writing(light=False):
            measured = isinstance(scale, str) and validate.choice("scale", scale, ["std"])
            validate.scale([1] * self.dims if measured else scale, self.dims, self.metric)
            spread, largest = self._spread()
            divisors = validate.scale(spread if measured else scale, self.dims, self.metric)
            if divisors and (largest > np.array(divisors).clip(max=1) * LARGEST).any():
                raise InputError(
                    "divided by this scale, a coordinate would pass 1e150. Use a larger one"
                )
            with contextlib.suppress(TreeDamagedError):
                self._reconcile(None)
            self._set(scale=divisors, saved={})
            self._nodes.clear()
            self._reindex(progress)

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

    @contextlib.contextmanager
    def _alone(self, verb: str) -> Iterator[None]:
        with self._db.lock.mutex:
            self._db.lock.wait_turn()
            if self._db.in_transaction:
                raise StateError(
                    f"{verb} can't be part of a transaction or snapshot. Call it after the block"
                )
            yield

    def compact(self) -> int:
        """Give the file's free space back to the disk. This needs as much again while it runs.

        Returns the bytes that the store then takes. While another handle is in a snapshot, the
        old pages stay too.
        """
        with self._alone("compact"):
            return files.compact(self._db)

    def backup(self, path: str | os.PathLike[str]) -> None:
        """Copy one committed state to a new, self-contained file. Others can write meanwhile."""
        with self._alone("backup"):
            self._db.watch()
            self._steady(files.backup, self._db, Path(validate.path(path)).absolute())

    def restore(self, backup: str | os.PathLike[str]) -> None:
        """Make the store equal to a backup, in one commit, which other handles see as any other."""
        with self._alone("restore"):
            files.restore(self._db, os.path.realpath(validate.path(backup)))
            self._read(lambda: None)
