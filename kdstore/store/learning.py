"""The Store's predictions, and the methods that make it a source for `kdstore.learning`."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Unpack, overload

import numpy as np

from kdstore.errors import ReadOnlyError
from kdstore.kernels.distance import AS_IS
from kdstore.kernels.engine import Array
from kdstore.learning import Scores, Suspects, Tuning, prediction, tuning
from kdstore.learning.source import Examples, Options, Rule, Scope, Settings, Subset, Voters
from kdstore.learning.suspects import find_suspects
from kdstore.storage import points as table
from kdstore.storage.points import Columns
from kdstore.store import filters, rules
from kdstore.store.lexicon import word_array
from kdstore.store.queries import Queries
from kdstore.store.reads import INDEXED
from kdstore.store.results import NeighborLists
from kdstore.store.searches import ALL, Ask
from kdstore.store.writes import Writes
from kdstore.tree import edit
from kdstore.tree.query import QueryResult
from kdstore.tree.tree import Tree
from kdstore.typing import (
    FloatArray,
    LabelArray,
    Labels,
    Point,
    Points,
    Target,
    Values,
    Weights,
    Where,
)


class Learning(Queries, Writes):
    """Classification, regression and cross-validation over the stored points."""

    # The batch comes first, so that an array of unknown shape is taken for one.
    @overload
    def classify(
        self, q: Points, k: int | None = None, **options: Unpack[Options]
    ) -> LabelArray: ...
    @overload
    def classify(
        self, q: Point, k: int | None = None, **options: Unpack[Options]
    ) -> int | str | None: ...
    def classify(
        self,
        q: Point | Points,
        k: int | None = None,
        *,
        radius: float | None = None,
        weights: Weights | None = None,
        p: float | None = None,
        where: Where = None,
        workers: int | None = None,
    ) -> object:
        """The label that the neighbours vote for: one for a point (d,), (m,) for a batch (m, d).

        The voters are the `k` nearest labelled points, those within `radius`, or the k nearest
        within it. A tie goes to the tied class with the nearest member; no voter gives None.
        What is not given comes from the settings that `tune` saved, else k=5 and "uniform".
        """
        rule = rules.checked_rule(self.saved, self.metric, k, radius, p, weights)
        return prediction.predict(self, q, rule, Scope("label", where, workers))

    @overload
    def regress(
        self, q: Points, k: int | None = None, **options: Unpack[Options]
    ) -> FloatArray: ...
    @overload
    def regress(self, q: Point, k: int | None = None, **options: Unpack[Options]) -> float: ...
    def regress(
        self,
        q: Point | Points,
        k: int | None = None,
        *,
        radius: float | None = None,
        weights: Weights | None = None,
        p: float | None = None,
        where: Where = None,
        workers: int | None = None,
    ) -> object:
        """The neighbours' mean value, or NaN if there is none. Otherwise as `classify`."""
        rule = rules.checked_rule(self.saved, self.metric, k, radius, p, weights)
        return prediction.predict(self, q, rule, Scope("value", where, workers))

    def proba(
        self,
        q: Point | Points,
        k: int | None = None,
        *,
        radius: float | None = None,
        weights: Weights | None = None,
        p: float | None = None,
        where: Where = None,
        workers: int | None = None,
    ) -> FloatArray:
        """Each class's share of `classify`'s vote, (c,) or (m, c), in the order of `classes`.

        A query with no voter gets zeros.
        """
        rule = rules.checked_rule(self.saved, self.metric, k, radius, p, weights)
        return prediction.probabilities(self, q, rule, Scope("label", where, workers))

    def evaluate(
        self,
        q: Point | Points,
        truth: Labels | Values,
        k: int | None = None,
        *,
        target: Target | None = None,
        radius: float | None = None,
        weights: Weights | None = None,
        p: float | None = None,
        where: Where = None,
        workers: int | None = None,
    ) -> Scores:
        """Score predictions for `q` (m, d) against `truth` (m,). Takes `classify`'s options.

        `target` is "label" or "value". By default it is whichever the store has; if it has
        both, floats in `truth` mean values.
        """
        rule = rules.checked_rule(self.saved, self.metric, k, radius, p, weights)
        target = None if target is None else rules.checked_target(target)
        return prediction.evaluate(self, q, truth, rule, target, where, workers)

    def tune(
        self,
        *,
        target: Target | None = None,
        k: int | Iterable[int] | None = None,
        radius: float | Iterable[float] | None = None,
        p: float | Iterable[float] | None = None,
        weights: Weights | Iterable[Weights] | None = None,
        folds: int | None = None,
        group: str | None = None,
        sample: int | None = None,
        seed: int = 0,
        save: bool = False,
        where: Where = None,
        workers: int | None = None,
        progress: Callable[[int, int], object] | None = None,
    ) -> Tuning:
        """Cross-validate each `k` and each `radius`, with every `p` and `weights`.

        By default k is 1 to 30, and each point is held out alone. `folds` deals the points into
        that many shuffled, stratified folds. `group` is a field, or "point" for identical
        coordinates, whose members are held out together. `sample` scores only that many
        points, though all vote. `where` narrows both. `save` makes the winner the default.
        """
        plan = rules.checked_plan(self.metric, k, radius, p, weights, folds, group, sample, seed)
        if save and self.readonly:
            raise ReadOnlyError(
                f"{self.path} is open read-only, so the winner can't be saved; "
                "open it for writing, or leave out save"
            )
        result = tuning.tune(
            self, plan, Scope(self.choose_target(target), where, workers), progress
        )
        if save:
            self._keep("saved", rules.to_stored(result.best))
        return result

    def suspects(
        self,
        k: int | None = None,
        *,
        radius: float | None = None,
        weights: Weights | None = None,
        p: float | None = None,
        where: Where = None,
        workers: int | None = None,
        progress: Callable[[int, int], object] | None = None,
    ) -> Suspects:
        """The points whose neighbours vote for another label, the largest share first.

        Each point leaves itself out of a vote that is otherwise `classify`'s. `where` chooses
        the points to examine; every labelled point still votes.
        """
        rule = rules.checked_rule(self.saved, self.metric, k, radius, p, weights)
        return find_suspects(self, rule, Scope("label", where, workers), progress)

    def choose_target(self, target: Target | None = None, prefer: Target = "label") -> Target:
        """`target` if it is given; otherwise `prefer`, unless the store has only the other.

        A target that none of the store's points has is refused.
        """
        target = None if target is None else rules.checked_target(target)
        return prediction.choose_target(self, target, rules.checked_target(prefer))

    # What learning, shards and Dask need of a store

    @property
    def saved(self) -> Settings:
        """The k, radius, p and weights that `tune` saved, or an empty dict."""
        return rules.from_stored(self._read(lambda: self._settings["saved"]))

    def check_queries(self, q: Point | Points) -> tuple[FloatArray, bool]:
        """`q` as a search reads it: an array (m, d), and whether it was one point."""
        return self._queries(q)

    def count_with(self, target: Target, where: Where = None) -> int:
        """How many matching points have a label, or a value."""
        if where:
            return self.size(self._narrowed(Scope(rules.checked_target(target), where)))
        return self.labelled if rules.checked_target(target) == "label" else self.valued

    def find_voters(self, points: FloatArray, rule: Rule, scope: Scope) -> Voters:
        """The neighbours in `scope` that vote under `rule`, for checked queries."""
        ask = Ask(rule.p, scope.where, scope.workers, rule.radius, scope.target)
        found, _ = self._read(self._search, points, rule.k or ALL, ask)
        return self._as_voters(found, scope.target)

    def ranked_lists(
        self,
        points: FloatArray,
        k: int | None,
        radius: float | FloatArray | None,
        *,
        p: float | None = None,
        target: Target | None = None,
        where: Where = None,
        workers: int | None = None,
    ) -> NeighborLists:
        """`ranked` for checked queries: up to k points within `radius` that have `target`."""

        def read() -> NeighborLists:
            found, _ = self._search(points, k or ALL, Ask(p, where, workers, radius, target), AS_IS)
            return NeighborLists(found.offsets, self._neighbors(found, found.keys.shape))

        return self._read(read)

    def scan_examples(self, scope: Scope, keys: Array | None = None) -> Iterator[Examples]:
        """The points in `scope`, or just `keys` among them, without meta. Needs a snapshot."""
        names = ("id", "name", scope.target, "coords")
        if keys is None:
            conditions = self._conditions(self._narrowed(scope))
            pages = table.pages(self._db, names, conditions, self._page_rows)
        else:
            pages = self._pages_by_key(names, keys)
        for rows in pages:
            ids = word_array(rows[self._id_column], self.id_type)
            points = self._coords(rows["coords"]).astype(np.float64, copy=False)
            cells = rows[scope.target]
            truth = self._encode(cells) if scope.target == "label" else np.array(cells, np.float64)
            yield Examples(np.array(rows["id"], np.int64), ids, points, truth)

    def scan_field(self, name: str, scope: Scope) -> Iterator[object]:
        """A field's cell for each point of `scan_examples`, or None. Needs a snapshot."""
        field = filters.resolve_field(name, self.fields, self.columns, self.axes)
        where = self._narrowed(scope)
        if field.key is not None:
            for records in self.scan(where=where):
                yield from (meta.get(field.key) for meta in records.meta)
            return
        for rows in table.pages(
            self._db, ("id", field.role), self._conditions(where), self._page_rows
        ):
            yield from rows[field.role]

    def subset(self, keys: Array, rule: Rule, scope: Scope) -> Subset:
        """A tree of just `keys`, which are in `scope`, for searches by k. Needs a snapshot."""
        # Each halving of a store adds a subset, so all of them together keep within the budget.
        tree = Tree(self._tree.cache.shape, self._budget * len(keys) // len(self))
        buffer = edit.new_buffer(tree.cache, None if self._db.protected else self._db.folder)
        for rows in self._pages_by_key(INDEXED, keys):
            buffer.add(self._batch(rows))
        edit.insert(tree.cache, buffer)
        ask, k = Ask(rule.p, None, scope.workers), min(rule.k or ALL, len(keys))

        def ranked(points: Array) -> Voters:
            _, job = self._job(points, k, ask, ())
            found = tree.find(job._replace(form=AS_IS))
            tree.trim()
            return self._as_voters(found, scope.target)

        extent = self.extent()
        assert extent
        return Subset(ranked, functools.partial(extent.report, p=rule.p))

    def disconnect(self) -> None:
        """Let go of the file until the next call, but keep the cache.

        Only the last connection to close empties the write-ahead log, and an idle one prevents it.
        """
        with self._db.lock.mutex:
            if self._db.on_disk and not self._db.in_transaction:
                self._db.let_go()

    def _narrowed(self, scope: Scope) -> Where:
        self._read(self._conditions, scope.where)  # refuses what is not a list of conditions
        return [*(scope.where or ()), (f"store.{scope.target}", "!=", None)]

    def _pages_by_key(self, names: tuple[str, ...], keys: Array) -> Iterator[Columns]:
        for start in range(0, len(keys), self._page_rows):
            yield table.select(
                self._db, names, "id", keys[start : start + self._page_rows].tolist()
            )

    def _as_voters(self, found: QueryResult, target: Target) -> Voters:
        targets = found.labels if target == "label" else found.values
        return Voters(found.offsets, found.distances, found.keys, targets, self._decode)
