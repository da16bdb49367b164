"""Random histories of every write and every query, compared with a linear scan."""

import math
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

import kdstore
from kdstore.errors import DuplicateIdError
from tests.oracle import COMPARISONS, ORDERS, Oracle, fill

SPACES = [
    {"dims": 2},
    {"dims": 1},
    {"dims": 3, "scale": [0.3, 1, 7]},
    {"dims": 2, "metric": "manhattan", "dtype": "uint8"},
    {"dims": 3, "metric": "chebyshev", "dtype": "float32"},
    {"dims": 2, "metric": "haversine"},
    {"dims": 3, "metric": "cosine"},
]
LABELS = ["a", "b", "c", None]
VALUES = [0.5, 2.0, None]
METAS = [{}, {"n": 1}, {"n": 2.5, "s": "x"}, {"n": "1", "s": "y"}, {"n": True}]
OPERANDS = {
    "id": [3, 20, "p20"],
    "label": ["a", "b", 1],
    "value": [0.5, 1, 2],
    "n": [1, 2.5, "1"],
    "s": ["x", "y"],
}


def conditions(field):
    name, operand = st.just(field), st.sampled_from(OPERANDS[field])
    return (
        st.tuples(name, st.sampled_from(list(COMPARISONS)), operand)
        | st.tuples(name, st.sampled_from(["in", "not in"]), operand.map(lambda item: [item]))
        | st.tuples(name, st.sampled_from(["==", "!="]), st.none())
    )


filters = st.lists(st.sampled_from(list(OPERANDS)).flatmap(conditions), min_size=1, max_size=2)
# Batches come from a seed, which keeps an example short however many points it holds.
rngs = st.integers(0, 2**16).map(np.random.default_rng)
sizes = st.sampled_from([1, 1, 2, 7, 40])
radii = st.sampled_from([0, 1, math.sqrt(2), 2.5])
caches = st.sampled_from([0.01, 0.001, 256])
searches = {
    "p": st.sampled_from([None, None, 1, 2, 3, math.inf]),
    "where": st.none() | filters,
}
changes = st.fixed_dictionaries(
    {},
    optional={
        "points": rngs,
        "labels": st.sampled_from(LABELS),
        "values": st.sampled_from(VALUES),
        "meta": st.sampled_from([{"n": None}, {"n": 1}, {"s": "y", "n": 2.5}]),
    },
).filter(bool)
outside_transactions = precondition(lambda self: not self.transactions)


class Abandon(Exception):
    pass


class History(RuleBasedStateMachine):
    """Two handles on one file. `store` writes; `other` must see exactly what is committed."""

    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.path = Path(self.folder.name, "store.db")
        self.transactions = []  # each open one, with the oracle as it was at its start
        self.store = self.other = None

    @initialize(
        space=st.sampled_from(SPACES),
        split=st.sampled_from(["range", "variance", "cycle"]),
        leaf_size=st.sampled_from([1, 2, 3, 8]),
        cache_mb=caches,
        text=st.booleans(),
        rng=rngs,
    )
    def create(self, space, text, rng, **options):
        self.store = kdstore.create(self.path, **space, **options)
        self.other = kdstore.open(self.path)
        self.oracle, self.text = Oracle.like(self.store), text
        # A filter may only name fields that the store has seen.
        self.put(rng, self.named([0, 1, 2, 3, 4]), meta=METAS)
        self.insert(rng, 40)

    def named(self, numbers):
        return [f"p{n}" for n in numbers] if self.text else list(numbers)

    def points(self, rng, count):
        """Points of a small lattice, so that most distances tie."""
        points = rng.integers(1, 6, (count, self.oracle.dims)).astype(float)
        if self.oracle.metric == "haversine":
            return (points - 3) * [45, 80]
        return points / 3 if self.oracle.dtype == "float32" else points

    def known(self, rng, count):
        return rng.permutation(np.array(self.oracle.ids(), object))[:count].tolist()

    def put(self, rng, ids, count=None, **options):
        count = count or len(ids)
        labels, values, meta = (
            [pool[i] for i in rng.integers(len(pool), size=count)]
            for pool in (LABELS, VALUES, METAS)
        )
        columns = {"ids": ids, "values": values, "meta": meta} | options
        fill(self.store, self.points(rng, count), labels, oracle=self.oracle, **columns)

    def order(self, p):
        return p if self.oracle.metric in ORDERS else None

    def reach(self, radius):
        return radius * {"haversine": 4000, "cosine": 0.02}.get(self.oracle.metric, 1)

    @rule(rng=rngs, count=sizes)
    def insert(self, rng, count):
        ids = self.named(rng.permutation(np.arange(-50, 250)).tolist())
        self.put(rng, [id_ for id_ in ids if id_ not in self.oracle.records][:count], count)

    @precondition(lambda self: not self.text)
    @rule(rng=rngs, count=sizes)
    def insert_with_automatic_ids(self, rng, count):
        before = len(self.oracle.records)
        self.put(rng, None, count)
        assert len(self.oracle.records) == before + count

    @rule(rng=rngs, count=sizes)
    def replace(self, rng, count):
        self.put(rng, self.known(rng, count) + self.named([20]), replace=True)

    @precondition(lambda self: self.oracle.records)
    @rule(rng=rngs)
    def insert_a_known_id(self, rng):
        with pytest.raises(DuplicateIdError):
            self.put(rng, self.named([-99]) + self.known(rng, 1))

    @rule(rng=rngs, count=sizes, where=st.none() | filters, changes=changes)
    def update(self, rng, count, where, changes):
        if "points" in changes:
            changes = changes | {"points": self.points(changes["points"], 1)[0]}
        ids = self.oracle.ids(where) if where else self.known(rng, count)
        assert self.store.update(None if where else ids, where=where, **changes) <= len(ids)
        self.oracle.update(ids, **changes)

    @rule(rng=rngs, count=sizes, where=st.none() | st.none() | filters)
    def delete(self, rng, count, where):
        ids = self.oracle.ids(where) if where else self.known(rng, count)
        assert self.store.delete(None if where else ids, where=where) == len(ids)
        self.oracle.delete(ids)

    @precondition(lambda self: self.oracle.metric in ORDERS)
    @rule(rng=rngs)
    def rescale(self, rng):
        self.oracle.scale = rng.choice([0.3, 1, 2], self.oracle.dims).tolist()
        self.store.rescale(self.oracle.scale)

    @precondition(lambda self: len(self.transactions) < 3)
    @rule()
    def begin(self):
        transaction = self.store.transaction()
        transaction.__enter__()
        self.transactions.append((transaction, self.oracle.copy()))

    @precondition(lambda self: self.transactions)
    @rule(keep=st.booleans())
    def end(self, keep):
        transaction, before = self.transactions.pop()
        if keep:
            transaction.__exit__(None, None, None)
        else:
            assert not transaction.__exit__(Abandon, Abandon(), None)
            self.oracle = before

    @outside_transactions
    @rule(cache_mb=caches)
    def reopen(self, cache_mb):
        self.store.close()
        self.store = kdstore.open(self.path, cache_mb=cache_mb)

    @outside_transactions
    @rule()
    def swap_handles(self):
        self.store, self.other = self.other, self.store

    @outside_transactions
    @rule(chore=st.sampled_from(["rebuild", "compact"]))
    def maintain(self, chore):
        assert self.store.check() == []
        getattr(self.store, chore)()

    @rule(rng=rngs, k=sizes, **searches)
    def nearest(self, rng, k, p, where):
        committed = self.transactions[0][1] if self.transactions else self.oracle
        for oracle, store in ((self.oracle, self.store), (committed, self.other)):
            oracle.assert_nearest(store, self.points(rng, 3) * 0.75, k, self.order(p), where)

    @rule(rng=rngs, k=sizes, **searches)
    def nearest_to_one_point(self, rng, k, p, where):
        q, p = self.points(rng, 1)[0], self.order(p)
        (ranking,) = self.oracle.rankings([q], p, where)
        self.oracle.assert_leads(self.store.nearest(q, k, p=p, where=where), ranking, k)
        self.oracle.assert_leads(self.store.explain(q, k, p=p, where=where).neighbors, ranking, k)

    @precondition(lambda self: self.oracle.records)
    @rule(rng=rngs, k=sizes, **searches)
    def neighbors(self, rng, k, p, where):
        self.oracle.assert_neighbors(self.store, self.known(rng, 3), k, self.order(p), where)

    @rule(rng=rngs, radius=radii, limit=st.none() | sizes, **searches)
    def within(self, rng, radius, limit, p, where):
        queries = self.points(rng, 3)
        self.oracle.assert_within(
            self.store, queries, self.reach(radius), self.order(p), where, limit
        )

    @rule(radius=radii, **searches)
    def pairs(self, radius, p, where):
        self.oracle.assert_pairs(self.store, self.reach(radius) / 2, self.order(p), where)

    @rule(rng=rngs, where=searches["where"])
    def in_box(self, rng, where):
        self.oracle.assert_in_box(self.store, *np.sort(self.points(rng, 2), axis=0), where)

    @rule(rng=rngs, where=filters)
    def read_records(self, rng, where):
        ids = self.known(rng, 5)
        self.oracle.assert_records(self.store.get(ids), ids)
        assert self.store.size(where=where) == len(self.oracle.ids(where))
        labels = {record.label for record in self.oracle.records.values()}
        assert self.store.classes.tolist() == sorted(labels - {None})

    def teardown(self):
        with self.folder:
            if self.other is None:
                return
            with self.store, self.other:
                while self.transactions:
                    self.end(keep=True)
                for store in (self.store, self.other):
                    self.oracle.assert_contents(store)
                    self.oracle.assert_nearest(store, np.ones((1, store.dims)), 1000)
                assert self.store.check() == []


def test_any_history_agrees_with_a_linear_scan(engine):
    run_state_machine_as_test(
        History,
        settings=settings(
            max_examples=40 if engine == "compiled" else 15,
            stateful_step_count=40,
            derandomize=True,
            deadline=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
