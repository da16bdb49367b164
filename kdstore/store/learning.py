"""The Store's predictions and their scoring: checks the input, then calls kdstore.learning."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from kdstore.errors import InputError, ReadOnlyError, suggestion
from kdstore.kernels.engine import Array
from kdstore.learning import holdout, scores, tuning, votes
from kdstore.learning.holdout import Examples, Units
from kdstore.learning.scores import LabelScores, ValueScores
from kdstore.learning.suspects import Suspects, find_suspects
from kdstore.learning.tuning import Tuning
from kdstore.learning.votes import Rule, Voters
from kdstore.store import validate
from kdstore.store.filters import Where, aliases
from kdstore.store.queries import Queries
from kdstore.store.writes import Writes

Progress = Callable[[int, int], None]


class _Search:
    """Searches among the points that have a label, or among those that have a value."""

    decode: Callable[[Array], Array]  # label codes to labels; the first search sets it

    def __init__(self, store: Queries, target: str, where: Where, workers: int | None) -> None:
        self.store, self.target, self.where, self.workers = store, target, where, workers
        self.found_any = False

    def __call__(self, points: Array, **reach: Any) -> Voters:
        found, self.decode = self.store._voters(
            points, self.target, where=self.where, workers=self.workers, **reach
        )
        self.found_any |= len(found.keys) > 0
        targets = found.labels if self.target == "label" else found.values
        return Voters(found.offsets, found.distances, found.keys, targets)

    def answers(self, voters: Voters, weights: str) -> Array:
        """The label or value that each list of voters predicts."""
        predicted = votes.predict(voters, self.target, weights)[:, 0]
        return self.decode(predicted) if self.target == "label" else predicted


class Learning(Queries, Writes):
    """Classification, regression and cross-validation over the stored points."""

    def classify(
        self,
        q: Any,
        k: int | None = None,
        *,
        radius: float | None = None,
        weights: str | None = None,
        p: float | None = None,
        where: Where = None,
        workers: int | None = None,
    ) -> Any:
        """The label that the neighbours vote for: one for a point (d,), (m,) for a batch (m, d).

        The voters are the `k` nearest labelled points, those within `radius`, or the k nearest
        within it. A tie goes to the tied class with the nearest member; no voter gives None.
        What is not given comes from the settings that `tune` saved, else k=5 and "uniform".
        """
        return self._predict(q, "label", self._rule(k, radius, p, weights), where, workers)

    def regress(
        self,
        q: Any,
        k: int | None = None,
        *,
        radius: float | None = None,
        weights: str | None = None,
        p: float | None = None,
        where: Where = None,
        workers: int | None = None,
    ) -> Any:
        """The neighbours' mean value, or NaN if there is none. Otherwise as `classify`."""
        return self._predict(q, "value", self._rule(k, radius, p, weights), where, workers)

    def proba(
        self,
        q: Any,
        k: int | None = None,
        *,
        radius: float | None = None,
        weights: str | None = None,
        p: float | None = None,
        where: Where = None,
        workers: int | None = None,
    ) -> Array:
        """Each class's share of `classify`'s vote, (c,) or (m, c), in the order of `classes`.

        A query with no voter gets zeros.
        """
        points, single = self._queries(q)
        with self.snapshot():
            rule = self._rule(k, radius, p, weights)
            _, codes = self._class_codes()
            if not len(codes):
                self._refuse_if_bare("label")
            shares = np.zeros((len(points), len(codes)))
            for run, voters in votes.batches(_Search(self, "label", where, workers), points, rule):
                votes.apportion(voters, rule.weights, codes, shares[run])
        return shares[0] if single else shares

    def evaluate(
        self, q: Any, truth: Any, k: int | None = None, *, target: str | None = None, **rule: Any
    ) -> LabelScores | ValueScores:
        """Score predictions for `q` (m, d) against `truth` (m,). Takes `classify`'s options.

        `target` is "label" or "value". By default it is whichever the store has; if it has
        both, floats in `truth` mean values.
        """
        points, _ = self._queries(q)
        cells = scores.truth_cells(truth, len(points))
        with self.snapshot():
            if not len(self):
                raise InputError("the store is empty, so it predicts nothing; insert points first")
            floats = any(isinstance(cell, float | np.floating) for cell in cells)
            if self._target(target, "value" if floats else "label") == "value":
                return ValueScores(scores.true_values(cells), self.regress(points, k, **rule))
            labels = scores.true_labels(cells, self.label_type)
            return LabelScores(labels, self.classify(points, k, **rule).tolist())

    def tune(
        self,
        *,
        target: str | None = None,
        k: int | Iterable[int] | None = None,
        radius: float | Iterable[float] | None = None,
        p: float | Iterable[float] | None = None,
        weights: str | Iterable[str] | None = None,
        folds: int | None = None,
        group: str | None = None,
        sample: int | None = None,
        seed: int = 0,
        save: bool = False,
        where: Where = None,
        workers: int | None = None,
        progress: Progress | None = None,
    ) -> Tuning:
        """Cross-validate each `k` and each `radius`, with every `p` and `weights`.

        By default k is 1 to 30, and each point is held out alone. `folds` deals the points into
        that many shuffled, stratified folds. `group` is a field, or "point" for identical
        coordinates, whose members are held out together. `sample` scores only that many
        points, though all vote. `where` narrows both. `save` makes the winner the default.
        """
        if k is None and radius is None:
            k = tuning.DEFAULT_KS
        rules = tuning.candidates(
            _each("k", k, lambda one: validate.count("k", one)),
            _each("radius", radius, validate.radius),
            _each("p", p, self._order_or_none) or [None],
            _each("weights", weights, checked_weights) or ["uniform"],
        )
        folds = None if folds is None else validate.count("folds", folds, least=2)
        sample = None if sample is None else validate.count("sample", sample)
        rng = np.random.default_rng(validate.count("seed", seed, least=0))
        if save and self.readonly:
            raise ReadOnlyError(
                f"{self.path} is open read-only, so the winner can't be saved; "
                "open it for writing, or leave out save"
            )
        with self.snapshot():
            target = self._target(target, "label")
            total = self._holding(target, where)
            if total < 2:
                raise InputError(
                    f"cross-validation needs at least 2 points with a {target}, and found {total}"
                )
            units = self._units(target, where, total, group, folds, rng)
            mean = 0.0
            if target == "value" and radius is not None:
                mean = sum(run.truth.sum() for run, _ in self._examples(target, where)) / total
            stream: Iterable[Examples] = (run for run, _ in self._examples(target, where))
            if sample is not None and sample < total:
                stream = tuning.sampled(stream, np.sort(rng.choice(total, sample, replace=False)))
                total = sample
            search = _Search(self, target, where, workers)
            stream = _reported(stream, total, progress)
            result = tuning.cross_validate(search, units, stream, rules, target, mean)
        if save:
            self._keep("saved", result.best)
        return result

    def suspects(
        self,
        k: int | None = None,
        *,
        radius: float | None = None,
        weights: str | None = None,
        p: float | None = None,
        where: Where = None,
        workers: int | None = None,
        progress: Progress | None = None,
    ) -> Suspects:
        """The points whose neighbours vote for another label, the largest share first.

        Each point leaves itself out of a vote that is otherwise `classify`'s. `where` chooses
        the points to examine; every labelled point still votes.
        """
        with self.snapshot():
            rule = self._rule(k, radius, p, weights)
            self._refuse_if_bare("label")
            search = _Search(self, "label", None, workers)
            total = self._holding("label", where) if progress else 0
            stream = _reported((run for run, _ in self._examples("label", where)), total, progress)
            return find_suspects(search, stream, rule, *self._class_codes())

    def _saved(self) -> dict[str, Any]:
        return self._read(lambda: dict(self._settings["saved"]))

    def _rule(self, k: Any, radius: Any, p: Any, weights: Any) -> Rule:
        saved = self._saved()
        if k is None and radius is None:
            k, radius = saved.get("k"), saved.get("radius")
        if k is None and radius is None:
            k = votes.DEFAULT_K
        return Rule(
            None if k is None else validate.count("k", k),
            None if radius is None else validate.radius(radius),
            self._order_or_none(saved.get("p") if p is None else p),
            checked_weights(saved.get("weights", "uniform") if weights is None else weights),
        )

    def _order_or_none(self, p: Any) -> float | None:
        return validate.order_or_none(p, self.metric)

    def _predict(self, q: Any, target: str, rule: Rule, where: Where, workers: int | None) -> Any:
        points, single = self._queries(q)
        search = _Search(self, target, where, workers)
        if votes.fits_one_search(len(points), rule):  # one search is its own snapshot
            voters = search(points, k=rule.k, radius=rule.radius, p=rule.p)
            answers = search.answers(voters, rule.weights)
        else:
            with self.snapshot():
                runs = votes.batches(search, points, rule)
                answers = np.concatenate([search.answers(found, rule.weights) for _, found in runs])
        if not search.found_any:
            self._refuse_if_bare(target)
        return answers.item() if single else answers

    def _holding(self, target: str, where: Where = None) -> int:
        """How many matching points have a label, or a value."""
        if where is not None:
            return self.size(self._having(target, where))
        return self.labelled if target == "label" else self.valued

    def _having(self, target: str, where: Where) -> Where:
        """`where`, narrowed to the points that have the target. A needless filter costs a tree."""
        if self._holding(target) == len(self):
            return where
        self._read(self._conditions, where)  # refuses what is not a list of conditions
        return [*(where or ()), (target, "!=", None)]

    def _refuse_if_bare(self, target: str) -> None:
        """A store of points without any label (or value) is a mistake, not an empty vote."""
        if not self._holding(target) and len(self):
            raise InputError(
                f"no point in this store has a {target}; give them with {target}s= on insert or "
                f"update, or with --{target} on import"
            )

    def _target(self, target: str | None, preferred: str) -> str:
        if target is None:
            other = "value" if preferred == "label" else "label"
            target = other if not self._holding(preferred) and self._holding(other) else preferred
        self._refuse_if_bare(validate.choice("target", target, ("label", "value")))
        return target

    def _examples(self, target: str, where: Where) -> Iterator[tuple[Examples, Any]]:
        """Stream the points that have the target, each run with its records."""
        classes, codes = self._class_codes()
        code_of = dict(zip(classes.tolist(), codes.tolist(), strict=True))
        for keys, records in self._scan_keyed(self._having(target, where)):
            if target == "label":
                truth = np.array([code_of[label] for label in records.labels.tolist()], np.int32)
            else:
                truth = records.values
            yield Examples(keys, records.ids, np.asarray(records.points, float), truth), records

    def _units(
        self,
        target: str,
        where: Where,
        total: int,
        group: str | None,
        folds: int | None,
        rng: "np.random.Generator",
    ) -> Units:
        if group is None and folds is None:
            return Units()
        field = None if group is None else self._group_field(group)
        keys, strata = np.empty(total, np.int64), np.zeros(total, np.int32)
        groups = None if field is None else np.empty(total, np.int64)
        start = 0
        for examples, records in self._examples(target, where):
            run = slice(start, start := start + len(examples.keys))
            keys[run] = examples.keys
            if target == "label":
                strata[run] = examples.truth
            if groups is not None:
                groups[run] = _groups(examples, records, field)
        return holdout.divide(keys, strata, groups, folds, rng)

    def _group_field(self, group: Any) -> str:
        """The field that `group` names, which may be by the column it was imported from."""
        fields = {name: name for name in ("point", "id", "label", "value", *self.fields)}
        for alias, role in aliases(self.columns).items():
            fields.setdefault(alias, role)
        if not isinstance(group, str) or group not in fields:
            raise InputError(
                f"group is {group!r}, which is not a field of this store; choose from "
                f"{list(fields)[:20]}.{suggestion(str(group), fields)}"
            )
        return fields[group]


def _groups(examples: Examples, records: Any, field: str | None) -> Array:
    if field == "point":
        return holdout.point_groups(examples.points)
    if field in ("id", "label", "value"):
        return holdout.field_groups(examples.keys, getattr(records, f"{field}s").tolist())
    return holdout.field_groups(examples.keys, (meta.get(field) for meta in records.meta))


def checked_weights(weights: Any) -> str:
    return validate.choice("weights", weights, votes.WEIGHTS)


def _each(name: str, given: Any, check: Callable[[Any], Any]) -> list[Any]:
    """One candidate or several, each checked and kept once."""
    if given is None:
        return []
    several = isinstance(given, Iterable) and not isinstance(given, str)
    checked = list(dict.fromkeys(map(check, given if several else [given])))
    if not checked:
        raise InputError(f"{name} is an empty list; give at least one candidate, or leave it out")
    return checked


def _reported(
    stream: Iterable[Examples], total: int, progress: Progress | None
) -> Iterator[Examples]:
    done = 0
    for examples in stream:
        yield examples
        done += len(examples.keys)
        if progress:
            progress(done, total)
