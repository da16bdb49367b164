"""A linear scan with the documented formulas: the model that a store must agree with."""

import datetime
import functools
import json
import math
import operator
import re
from typing import NamedTuple

import numpy as np
from numpy.testing import assert_allclose

EARTH_KM = 6371.0088
ORDERS = {"euclidean": 2, "manhattan": 1, "chebyshev": math.inf}
# These two go through the product's own unit vectors, so the last bits may differ.
TOLERANCES = {"haversine": 1e-6, "cosine": 1e-12}
COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?")
SPELLED = re.compile(r"(\S+?) ?(==|!=|<=|>=|<|>|not in |in |contains |startswith ) ?(.+)")


def measure(points, q, metric="euclidean", p=None, scale=None, period=None):
    """What each point is ranked by, and its distance as reported."""
    points, q = np.asarray(points, float), np.asarray(q, float)
    if metric == "haversine":
        a, b = _on_sphere(points), _on_sphere(q)
        return (EARTH_KM * np.arctan2(np.linalg.norm(np.cross(a, b), axis=1), a @ b),) * 2
    if metric == "cosine":
        return (1 - points @ q / np.linalg.norm(points, axis=1) / np.linalg.norm(q),) * 2
    p = p or ORDERS[metric]
    gaps = np.abs(points - q)
    for axis, length in enumerate(period or ()):
        if length:
            direct = np.abs(points[:, axis] % length - q[axis] % length)
            gaps[:, axis] = np.minimum(direct, length - direct)
    gaps /= 1.0 if scale is None else np.asarray(scale, float)
    # cumsum adds in axis order, where sum would add in pairs.
    if p == 2:
        sums = np.cumsum(gaps * gaps, axis=1)[:, -1]
        return sums, np.sqrt(sums)
    if p == 1:
        return (np.cumsum(gaps, axis=1)[:, -1],) * 2
    if p == math.inf:
        return (gaps.max(axis=1),) * 2
    return (np.array([_minkowski(row, float(p)) for row in gaps.tolist()]),) * 2


def _on_sphere(degrees):
    lat, lon = np.radians(degrees).T
    return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], axis=-1)


def _minkowski(gaps, p):
    def powers(divisor):
        total = 0.0
        for gap in gaps:
            total += (gap / divisor) ** p
        return total

    largest = max(gaps)
    if largest == 0:
        return 0.0
    try:
        total = powers(1.0)
    except OverflowError:
        total = math.inf
    if 1e-280 < total < 1e280:
        return max(largest, total ** (1 / p))
    return largest * powers(largest) ** (1 / p)


def holds(found, op, operand):
    """Whether one condition of a filter holds for a field's content; None is a missing field."""
    if operand is None:
        return COMPARISONS[op](found, None)
    if op == "contains":
        return isinstance(found, list) and holds(operand, "in", found)
    if op == "startswith":
        return isinstance(found, str) and found.startswith(operand)
    if op == "not in" and not operand:
        return found is not None
    if op in ("in", "not in"):
        equal = any(holds(found, "==", item) for item in operand)
        return equal if op == "in" else not equal and any(holds(found, "!=", x) for x in operand)
    if _kind(found) != _kind(operand):
        return False
    if instant(operand) and instant(found):
        return COMPARISONS[op](instant(found), instant(operand))
    if instant(operand):  # other text differs from a date, but is neither before it nor after
        return op == "!="
    return COMPARISONS[op](found, operand)


def _kind(content):
    return float if type(content) is int else type(content)


def instant(content):
    """ISO 8601 text as its second in UTC and the nanoseconds after it. Anything else is None."""
    return _instant(content) if isinstance(content, str) else None


@functools.cache
def _instant(text):
    if not ISO_DATE.fullmatch(text):
        return None
    try:
        time = datetime.datetime.fromisoformat(text)
    except ValueError:
        return None
    digits = "".join(re.findall(r"\.(\d+)", text))
    second = time.replace(microsecond=0, tzinfo=time.tzinfo or datetime.UTC)
    return second, int(digits.ljust(9, "0")[:9])


def alternatives(where):
    """Any spelling of a filter as lists of conditions. A point must meet the whole of one list."""
    if isinstance(where, dict):
        return [[(name, "==", operand) for name, operand in where.items()]]
    if isinstance(where, str):
        return [list(map(_spelled, part.split(" and "))) for part in where.split(" or ")]
    return where if where and not isinstance(where[0][0], str) else [where or []]


def _spelled(text):
    """One condition, whose operands are numbers, or quoted text with no " and " or " or " in it."""
    if " is " in text:
        name, test = text.split(" is ")
        return name, {"null": "==", "not null": "!="}[test], None
    name, op, operand = SPELLED.fullmatch(text).groups()
    return name, op.strip(), json.loads(f"[{operand}]" if op.endswith("in ") else operand)


def filters_for(count, where, match):
    """The filter of each of `count` queries. A missing match value is equal to nothing."""
    for i in range(count):
        values = {name: _each(column, count)[i] for name, column in (match or {}).items()}
        own = [(name, "in", [] if x is None or x != x else [x]) for name, x in values.items()]
        yield [[*conditions, *own] for conditions in alternatives(where)]


def assert_near(found, expected, slack=0):
    """NumPy's own assertion is slow, so it runs only when the two are not plainly equal."""
    if not np.array_equal(found, expected, equal_nan=True):
        assert np.shape(found) == np.shape(expected)
        assert_allclose(found, expected, rtol=0, atol=slack)


class Record(NamedTuple):
    point: list
    label: object
    value: object
    meta: dict


class Oracle:
    """A dict of records, with a store's writes, that answers by looking at every one."""

    def __init__(self, dims, metric="euclidean", scale=None, dtype="float64", period=None):
        self.dims, self.metric, self.scale, self.dtype = dims, metric, scale, dtype
        self.period, self.records = period, {}

    @classmethod
    def like(cls, store):
        """An empty oracle with a store's settings."""
        return cls(store.dims, store.metric, store.scale, store.dtype, store.period)

    def copy(self):
        twin = Oracle.like(self)
        twin.records = dict(self.records)
        return twin

    def insert(self, points, labels=None, *, ids, values=None, meta=None):
        columns = [_each(column, len(ids)) for column in (ids, labels, values, meta)]
        for point, id_, label, value, extra in zip(self._held(points), *columns, strict=True):
            self.records[id_] = Record(point, label, value, extra or {})

    def update(self, ids, **changes):
        for id_ in ids:
            old = self.records[id_]
            merged = old.meta | changes.get("meta", {})
            self.records[id_] = Record(
                self._held([changes.get("points", old.point)])[0],
                changes.get("labels", old.label),
                changes.get("values", old.value),
                {key: content for key, content in merged.items() if content is not None},
            )

    def delete(self, ids):
        for id_ in _each(ids, 1):
            del self.records[id_]

    def ids(self, where=None):
        """The ids that match, in the order that breaks ties: by number, or text by arrival."""
        matching = set()
        for conditions in alternatives(where):
            ids = self.records
            for name, *test in conditions:
                ids = [id_ for id_ in ids if holds(_field(id_, self.records[id_], name), *test)]
            matching.update(ids)
        ids = [id_ for id_ in self.records if id_ in matching]
        return ids if ids and isinstance(ids[0], str) else sorted(ids)

    def points(self, ids):
        return np.array([self.records[id_].point for id_ in ids], float).reshape(-1, self.dims)

    def rankings(self, queries, p=None, where=None, match=None):
        """For each query, every matching id and its distance, nearest first."""
        if match:
            for q, own in zip(queries, filters_for(len(queries), where, match), strict=True):
                yield from self.rankings([q], p, own)
            return
        ids = self.ids(where)
        points, ids = self.points(ids), np.array(ids, object)
        for q in queries:
            sums, distances = measure(points, q, self.metric, p, self.scale, self.period)
            order = np.argsort(sums, kind="stable")
            yield ids[order], distances[order]

    def _held(self, points):
        return np.asarray(points).astype(self.dtype).tolist()

    def assert_records(self, found, ids):
        """`found` is these ids with their labels, values, points and meta."""
        records = [self.records[id_] for id_ in ids]
        assert found.ids.tolist() == list(ids)
        assert found.labels.tolist() == [record.label for record in records]
        assert_near(found.values, np.array([record.value for record in records], float))
        assert_near(found.points, self.points(ids))
        assert list(found.meta) == [record.meta for record in records]

    def assert_counts(self, store):
        labels = [record.label for record in self.records.values() if record.label is not None]
        assert len(store) == len(self.records)
        assert store.labelled == len(labels)
        assert store.classes.tolist() == sorted(set(labels))
        values = np.array([record.value for record in self.records.values()], float)
        assert store.valued == np.count_nonzero(~np.isnan(values))

    def assert_contents(self, store):
        self.assert_counts(store)
        ids, start = self.ids(), 0
        for batch in store.scan():
            self.assert_records(batch, ids[start : start + len(batch)])
            start += len(batch)
        assert start == len(ids)

    def assert_nearest(self, store, queries, k, p=None, where=None, **options):
        found = store.nearest(queries, k, p=p, where=where, **options)
        for i, ranking in enumerate(self.rankings(queries, p, where, options.get("match"))):
            self.assert_leads(found[i], ranking, k)

    def assert_classify(self, store, queries, k, p=None, where=None, **options):
        """The commonest label of the k nearest that have one; in a tie, the one that is nearest."""
        found = store.classify(queries, k, p=p, where=where, **options)
        voters = [[*conditions, ("label", "!=", None)] for conditions in alternatives(where)]
        slack = TOLERANCES.get(self.metric, 0)
        rankings = self.rankings(queries, p, voters, options.get("match"))
        for label, (ids, distances) in zip(found.tolist(), rankings, strict=True):
            votes = [self.records[id_].label for id_ in ids[:k]]
            if slack and (np.diff(distances[: k + 1]) <= slack).any():  # ties may fall either way
                close = ids[distances <= distances[:k][-1] + slack]
                assert label in [self.records[id_].label for id_ in close]
            else:
                assert label == max(votes, key=votes.count, default=None)

    def assert_neighbors(self, store, ids, k, p=None, where=None):
        found = store.neighbors(ids, k, p=p, where=where)
        rankings = self.rankings(self.points(ids), p, where)
        others = [(r[r != id_], d[r != id_]) for id_, (r, d) in zip(ids, rankings, strict=True)]
        width = min(k, *(len(ranked) for ranked, _ in others))
        for i, ranking in enumerate(others):
            self.assert_leads(found[i], ranking, width)

    def assert_within(self, store, queries, radius, p=None, where=None, limit=None, **options):
        found = store.within(queries, radius, p=p, where=where, limit=limit, **options)
        counts = store.count(queries, radius, p=p, where=where, **options)
        rankings = self.rankings(queries, p, where, options.get("match"))
        slack = TOLERANCES.get(self.metric, 0)
        for i, (ids, distances) in enumerate(rankings):
            inside = [(distances <= radius + side).sum() for side in (-slack, slack)]
            assert inside[0] <= counts[i] <= inside[1]
            self.assert_leads(found[i], (ids, distances), min(counts[i], limit or counts[i]))

    def assert_in_box(self, store, low, high, where=None):
        ids = self.ids(where)
        points = self.points(ids)
        # A float32 store rounds a box's corners as it rounds its points.
        least, most = self._held([low, high]) if self.dtype == "float32" else (low, high)
        on_axes = (points >= least) & (points <= most)
        for axis, length in enumerate(self.period or ()):
            if length:  # for a box whose low is not above its high
                on_axes[:, axis] = (points[:, axis] - low[axis]) % length <= high[axis] - low[axis]
        inside = on_axes.all(axis=1)
        self.assert_records(store.in_box(low, high, where=where), np.array(ids, object)[inside])

    def assert_pairs(self, store, radius, p=None, where=None):
        found = store.pairs(radius, p=p, where=where)
        got = dict(zip(map(frozenset, found.ids.tolist()), found.distances, strict=True))
        assert len(got) == len(found.ids)
        assert (np.diff(found.distances) >= 0).all()
        ids, slack = self.ids(where), TOLERANCES.get(self.metric, 0)
        rankings, true = self.rankings(self.points(ids), p, where), {}
        for id_, (others, distances) in zip(ids, rankings, strict=True):
            close = (distances <= radius + slack) & (others != id_)
            for other, distance in zip(others[close], distances[close], strict=True):
                true[frozenset((id_, other))] = distance
        assert {pair for pair in true if true[pair] <= radius - slack} <= set(got) <= set(true)
        assert_near(list(got.values()), [true[pair] for pair in got], slack)
        labels = [[self.records[id_].label for id_ in pair] for pair in found.ids.tolist()]
        assert found.labels.tolist() == labels

    def assert_leads(self, found, ranking, k):
        """One query's result is the first k of its ranking."""
        ids, distances = ranking
        slack = TOLERANCES.get(self.metric, 0)
        if slack:
            # Near ties may fall either way, but each id must be at the distance given for it.
            true, ids = dict(zip(ids, distances, strict=True)), found.ids.tolist()
            assert len(set(ids)) == len(ids)
            assert_near(found.distances, [true[id_] for id_ in ids], slack)
        self.assert_records(found, ids[:k])
        assert_near(found.distances, distances[:k], slack)


def _each(column, count):
    if isinstance(column, np.ndarray):
        return column.tolist()
    return list(column) if isinstance(column, list | range) else [column] * count


def _field(id_, record, name):
    own = {"id": id_, "label": record.label, "value": record.value}
    return own[name] if name in own else record.meta.get(name.removeprefix("meta."))


def fill(store, points, labels=None, *, oracle=None, replace=False, **columns):
    """Insert the same batch into a store and an oracle, and give the oracle."""
    oracle = oracle or Oracle.like(store)
    columns["ids"] = store.insert(points, labels, replace=replace, **columns)
    oracle.insert(points, labels, **columns)
    return oracle
