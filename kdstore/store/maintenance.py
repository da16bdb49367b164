"""Look after a store: info, check, rebuild, rescale, compact, backup and restore."""

import contextlib
import os
from pathlib import Path
from typing import Any, Literal

import numpy as np

from kdstore.errors import RESTORE, DamagedError, InputError, RowError
from kdstore.kernels.layout import LABEL, NO_LABEL, VALUE
from kdstore.metrics import LARGEST, centred
from kdstore.storage import catalog, files, points, restoring, schema, versions
from kdstore.storage.points import HIGHEST_ID
from kdstore.store import cells, fields
from kdstore.store.index import Index
from kdstore.store.integrity import Checker, Disagreement, TreeDamagedError
from kdstore.store.past import Past
from kdstore.store.records import INDEXED, RecordTable
from kdstore.store.results import Info
from kdstore.store.session import Session, read_settings
from kdstore.store.validation import arguments, filters, meta, rules
from kdstore.typing import Array, Progress


class Maintenance:
    """These jobs span transactions, or stand outside them, so each calls the session itself."""

    def __init__(self, session: Session, records: RecordTable, index: Index, past: Past) -> None:
        self._session, self._db, self._records, self._index = session, session.db, records, index
        self._past = past

    def info(self) -> Info:
        return self._session.read(self._info)

    def _info(self) -> Info:
        session, index = self._session, self._index
        session.flush()
        index.trim()
        state, space, settings = session.state, session.space, session.settings
        nodes, leaves = index.nodes.count()
        return Info(
            points=state.points,
            labelled=state.labelled,
            valued=state.valued,
            dims=space.dims,
            axes=space.axes,
            metric=settings["metric"],
            unit=settings["unit"],
            crs=settings["crs"],
            scale=space.scale,
            period=settings["period"] and tuple(settings["period"]),
            dtype=settings["dtype"],
            split=settings["split"],
            leaf_size=settings["leaf_size"],
            id_type=settings["id_type"],
            label_type=settings["label_type"],
            indexed=fields.indexed(settings),
            saved=rules.from_stored(settings),
            format=schema.REVISION,
            nodes=nodes,
            leaves=leaves,
            depth=index.nodes.depth(),
            file_bytes=self._db.size(),
            version=state.version if settings["history"] else None,
            history_bytes=versions.size(self._db) if settings["history"] else None,
            nodes_loaded=index.rows_loaded,
            rows_written=index.nodes.written,
            cache_bytes=index.nbytes + self._records.nbytes,
        )

    def _checker(self, progress: Progress = None) -> Checker:
        self._session.flush()
        return Checker(self._session, self._records, self._index.audit, progress)

    def check(self, progress: Progress) -> list[str]:
        return self._session.read_once(
            lambda: self._checker(progress).problems() + self._history_problems()
        )

    def _history_problems(self) -> list[str]:
        try:
            return self._past.problems()
        except DamagedError as error:
            return [str(error)]

    def rebuild(
        self, progress: Progress, trust: Literal["points", "tree"] | None, index: Any = None
    ) -> None:
        """`index` says which keys the new tree carries; by default, what was last said."""
        if trust is not None:
            arguments.choice("trust", trust, ("points", "tree"))

        def from_sound_tree() -> None:
            self._reconcile(trust)
            self._reindex(progress, index)

        def from_damaged_tree() -> bool:
            # Its pages may be damaged too, and SQLite can free those only outside a transaction.
            is_alone = self._session.savepoint is not None and self._session.savepoint.outer is None
            self._reindex(progress, index, abandon=is_alone)
            return is_alone

        try:
            self._session.write(from_sound_tree, flush=True)
        except TreeDamagedError:
            if self._session.write(from_damaged_tree, flush=True):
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
        db, space, tree, stamp = self._db, self._session.space, found.in_tree, self._session.tick()
        points.delete(db, np.setdiff1d(found.keys, tree.ids).tolist())
        rows = points.select(db, ("id", "coords", "meta"), "id", tree.ids.tolist())
        stored = dict(zip(rows["id"], rows["coords"], strict=True))
        texts = dict(zip(rows["id"], rows["meta"], strict=True))
        codes = np.nan_to_num(tree.fields[:, LABEL], nan=NO_LABEL).astype(np.int32)
        labels = self._records.label_decoder(codes)(codes).tolist()
        for row, key in enumerate(tree.ids.tolist()):
            hint, value = None, tree.fields.item(row, VALUE)
            with contextlib.suppress(RowError):
                hint = cells.coordinates([stored.get(key)], space)[0]
            columns: points.Columns = {
                "label": [labels[row]],
                "value": [None if value != value else value],
                "meta": [self._records.fields.repaired(texts.get(key), tree.fields[row])],
            }
            point = space.from_tree(tree.coords[row], hint)
            if key in stored:
                points.update(db, [key], {"stamp": [stamp], "coords": [point.tobytes()], **columns})
            elif self._session.settings["id_type"] == "text":
                raise DamagedError(f"a row is lost, and the index has no text ids. {RESTORE}")
            else:
                points.insert(db, {"id": [key], **columns}, point[None], stamp)

    def _reindex(self, progress: Progress, index: Any = None, abandon: bool = False) -> None:
        session, records, state = self._session, self._records, self._session.state
        total, space = state.points, session.space
        index = session.settings["index"] if index is None else self._keys_named(index)
        session.tick()
        catalog.clear_terms(self._db)
        state.next_term = 0
        session.change_settings(
            thin=arguments.is_wide(space.dims, space.dtype), **fields.fresh_settings(index)
        )
        self._index.clear(abandon)
        seen: dict[str, set[str]] = {}
        for rows in records.pages((*INDEXED, "meta") if index and session.fields else INDEXED):
            with records.reporting_damage(rows):
                cells.check_rows(rows, space, session.settings["label_type"])
            found = None
            if "meta" in rows:
                objects = meta.decode(rows["meta"])
                session.add_fields(kinds := meta.kinds_of(objects))
                first_seen = meta.first_seen(kinds, seen)
                seen |= {key: kinds[key] for key in first_seen}
                found = records.fields.admit(objects, first_seen)
            self._index.add(records.as_batch(rows, found, create=True), rows)
            state.next_id = max(state.next_id, min(rows["id"][-1] + 1, HIGHEST_ID))
            if progress:
                progress(state.points, max(total, state.points))
        self._index.tree()  # these points have old stamps, so later writes can't tell they wait

    def _keys_named(self, index: Any) -> str | list[str]:
        """The argument of `index`, with its names resolved as in a filter."""
        session, names = self._session, arguments.index(index)
        if names == "auto" or not session.state.points:
            return names
        settings = session.settings
        found = (
            filters.resolve_field(n, session.fields, settings["columns"], settings["axes"])
            for n in names
        )
        return [field.key for field in found if field.key is not None]

    def rescale(self, scale: Any, progress: Progress) -> None:
        self._session.write(lambda: self._rescale(scale, progress), flush=True)

    def _rescale(self, scale: Any, progress: Progress) -> None:
        dims, metric = self._session.space.dims, self._session.space.metric
        measured = isinstance(scale, str) and arguments.choice("scale", scale, ["std"])
        arguments.scale([1] * dims if measured else scale, dims, metric)
        spread, largest = self._spread()
        divisors = arguments.scale(spread if measured else scale, dims, metric)
        if divisors and (largest > np.array(divisors).clip(max=1) * LARGEST).any():
            raise InputError(
                "divided by this scale, a coordinate would pass 1e150. Use a larger one"
            )
        with contextlib.suppress(TreeDamagedError):
            self._reconcile(None)
        self._session.change_settings(scale=divisors, saved={})
        self._reindex(progress)

    def _spread(self) -> tuple[Array, Array]:
        """Each axis's standard deviation, 1 where it is constant, and its largest size."""
        count, origin, turns = 0, None, self._session.space.turns
        mean, squares, largest = np.zeros((3, self._session.space.dims))
        middles = {axis: self._circular_mean(axis, turn) for axis, turn in turns.items()}
        for rows in self._records.pages(("id", "coords")):
            page = self._records.coords(rows).astype(np.float64)
            largest = np.maximum(largest, np.abs(page).max(axis=0))
            for axis, turn in turns.items():
                page[:, axis] = centred(page[:, axis] % turn - middles[axis], turn)
            origin = page[0].copy() if origin is None else origin
            page -= origin  # so that a constant axis is exactly 0
            shift, share = page.mean(axis=0) - mean, len(page) / (count + len(page))
            squares += len(page) * page.var(axis=0) + shift**2 * count * share
            mean, count = mean + shift * share, count + len(page)
        spread = np.sqrt(squares / max(count, 1))
        return np.where(spread >= 1e-150, spread, 1.0), largest

    def _circular_mean(self, axis: int, turn: float) -> float:
        """Where the points are centred on an axis that wraps."""
        total = 0j
        for rows in self._records.pages(("id", "coords")):
            values = self._records.coords(rows)[:, axis].astype(np.float64)
            total += np.exp(2j * np.pi * (values % turn / turn)).sum()
        return float(np.angle(total) / (2 * np.pi) * turn)

    def compact(self) -> int:
        with self._session.alone("compact") as db:
            if self._session.read(lambda: self._session.settings["erase_due"]):
                self._session.write(self._erase_traces, flush=True)
            return files.compact(db)

    def _erase_traces(self) -> None:
        """A deleted point can linger in the tree, as a split, and in the tables of codes."""
        with contextlib.suppress(TreeDamagedError):
            self._reconcile(None)
        self._records.clear_labels()
        self._reindex(None)
        self._session.change_settings(erase_due=False)

    def backup(self, path: str | os.PathLike[str]) -> None:
        with self._session.alone("backup") as db:
            db.watch()
            self._session.read_once(files.backup, db, Path(arguments.path(path)).absolute())

    def restore(self, backup: str | os.PathLike[str]) -> None:
        with self._session.alone("restore") as db:
            restoring.restore(db, os.path.realpath(arguments.path(backup)), read_settings)
            self._session.read(lambda: None)
