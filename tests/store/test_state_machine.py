"""Random histories of every write and every query, compared with a linear scan.

A history is a shuffled deck of steps, so each one has every kind of step, in every space and
compile mode. It follows from its seed, and a failure lists the steps that led to it.
"""

import contextlib
import itertools
import math
import os
import shutil
import time
from pathlib import Path

import numpy as np
import pytest

import kdstore
from kdstore.kernels.jit import engine
from kdstore.tree import planner
from tests.oracle import ORDERS, Oracle, fill, instant
from tests.store import fields
from tests.store.fields import CHANGES, LABELS, METAS, VALUES

SPACES = [
    {"dims": 2},
    {"dims": 1},
    {"dims": 3, "scale": [0.3, 1, 7]},
    {"dims": 2, "metric": "manhattan", "dtype": "uint8"},
    {"dims": 3, "metric": "chebyshev", "dtype": "float32"},
    {"dims": 3, "period": [4, None, 2.5]},
    {"dims": 2, "metric": "haversine"},
    {"dims": 3, "metric": "cosine"},
]
WIDE_SPACES = [
    {"dims": 130, "metric": "cosine", "dtype": "float32"},
    {"dims": 130, "dtype": "uint8"},
]
SIZES = [1, 1, 2, 7, 40]
RADII = [0, 1, math.sqrt(2), 2.5]
CACHES = [0.01, 0.001, 256]

# How many times each step is in a history.
ANYWHERE = {
    "insert": 3,
    "insert_with_automatic_ids": 2,
    "insert_a_known_id": 1,
    "replace": 2,
    "update": 4,
    "delete": 4,
    "retype": 4,
    "index": 3,
    "rescale": 1,
    "begin": 3,
    "end": 3,
    "nearest": 3,
    "nearest_to_one_point": 3,
    "neighbors": 2,
    "within": 2,
    "classify": 2,
    "pairs": 1,
    "in_box": 2,
    "read_records": 2,
}
OUTSIDE_TRANSACTIONS = {
    "reopen": 1,
    "swap_handles": 2,
    "write_with_the_other_handle": 3,
    "maintain": 1,
    "back_up": 1,
    "restore": 1,
    "replace_the_file": 1,
}


class Abandon(Exception):
    pass


def every_read(store, point, id_):
    return [
        lambda: store.nearest(point),
        lambda: store.nearest([point] * 2, where=[("n", "==", 1)]),
        lambda: store.neighbors([id_]),
        lambda: store.within(point, 1),
        lambda: store.count(point, 1),
        lambda: store.in_box(point, point),
        lambda: store.pairs(0),
        lambda: store.explain(point),
        lambda: store.classify(point),
        lambda: store.get([id_]),
        lambda: id_ in store,
        lambda: len(store),
        lambda: store.classes,
        lambda: store.snapshot().__enter__(),
        store.info,
        store.check,
    ]


def every_write_and_copy(store, point, id_, spare_path, backup):
    return [
        lambda: store.insert(point, ids=id_, replace=True),
        lambda: store.update([id_], labels="a"),
        lambda: store.delete([id_], missing_ok=True),
        lambda: store.transaction().__enter__(),
        lambda: list(store.scan()),
        lambda: store.backup(spare_path),
        lambda: store.restore(backup),
        store.rebuild,
        store.compact,
    ]


class History:
    """Two handles on one file. `store` writes; `other` must see exactly what is committed."""

    def __init__(self, folder, handles, rng, space, text):
        self.handles, self.rng, self.text = handles, rng, text
        self.path = folder / "store.db"
        self.spare_paths = (folder / f"{n}.db" for n in itertools.count())
        self.backups = []  # each one's path, with the oracle as it was
        self.transactions = []  # each open one, with the oracle as it was at its start
        self.settings = space | {
            "split": self.pick(["range", "variance", "cycle"]),
            "leaf_size": self.pick([1, 2, 3, 8]),
            "cache_mb": self.pick(CACHES),
            "index": self.pick([None, *fields.INDEXES]),
        }
        self.start(self.path)
        self.other = self.open()
        self.back_up()
        self.insert(40)

    steps = ANYWHERE | OUTSIDE_TRANSACTIONS

    def after_each_step(self):
        pass

    def play(self):
        counts = self.steps
        deck = self.rng.permutation(np.repeat(list(counts), list(counts.values()))).tolist()
        print("steps:", end=" ")
        while deck or self.transactions:
            allowed = ANYWHERE if self.transactions else counts
            step = next((step for step in deck if step in allowed), "end")
            if step in deck:
                deck.remove(step)
            print(step, end=" ")
            getattr(self, step)()
            self.after_each_step()
        for store in (self.store, self.other):
            self.assert_whole(store)
        assert self.store.check() == []

    def open(self, **options):
        return self.handles.enter_context(kdstore.open(self.path, **options))

    def pick(self, items):
        return items[self.rng.integers(len(items))]

    def toss(self):
        return self.pick([True, False])

    def filter(self):
        """A filter in any of its spellings."""
        spelling = self.pick(["list", "list", "list", "lists", "dict", "text"])
        if spelling == "dict":
            return {name: self.pick(fields.OPERANDS[name]) for name in self.some(fields.KEYS)}
        if spelling == "text":
            return " or ".join(" and ".join(self.some(fields.TEXTS)) for _ in range(self.few()))
        return self.conditions() if spelling == "list" else [self.conditions(), self.conditions()]

    def few(self):
        return self.pick([1, 1, 2])

    def some(self, items):
        return [self.pick(items) for _ in range(self.few())]

    def committed(self):
        return self.transactions[0][1] if self.transactions else self.oracle

    def conditions(self):
        pools = [fields.CONDITIONS, fields.CONDITIONS, fields.RETYPED_CONDITIONS]
        # Ordering by a date is refused for a key that holds text but no date.
        oracles = (self.oracle, self.committed())
        if all(any(instant(r.meta.get("r")) for r in o.records.values()) for o in oracles):
            pools.append(fields.conditions("r", fields.TIMES))
        # So is `contains` for one that has only held text.
        if all(any(type(r.meta.get("r")) is list for r in o.records.values()) for o in oracles):
            pools.append(fields.conditions("r", [1, "x", True, 2.5], ["contains"]))
        return [self.pick(pool) for pool in self.some(pools)]

    def batch_options(self, count=3):
        """Search options, half the time with a `match` for this many queries."""
        names = self.some(fields.KEYS)
        pools = {name: [*fields.OPERANDS[name], None, math.nan] for name in names}
        match = {name: [self.pick(pool) for _ in range(count)] for name, pool in pools.items()}
        return self.search_options() | ({"match": match} if self.toss() else {})

    def search_options(self):
        p = self.pick([None, None, 1, 2, 3, math.inf]) if self.oracle.metric in ORDERS else None
        return {"p": p, "where": self.filter() if self.toss() else None}

    def start(self, path):
        self.store = self.handles.enter_context(kdstore.create(path, **self.settings))
        self.oracle = Oracle.like(self.store)
        # A filter may only name fields that the store has seen.
        self.put(self.named([0, 1, 2, 3, 4]), meta=METAS)

    def assert_whole(self, store):
        self.oracle.assert_contents(store)
        self.oracle.assert_nearest(store, np.ones((1, store.dims)), 1000)

    def named(self, numbers):
        return [f"p{n}" for n in numbers] if self.text else list(numbers)

    def points(self, count):
        """Points of a small lattice, so that most distances tie."""
        points = self.rng.integers(1, 6, (count, self.oracle.dims)).astype(float)
        if self.oracle.metric == "haversine":
            return (points - 3) * [45, 80]
        return points / 3 if self.oracle.dtype == "float32" else points

    def known(self, count):
        return self.rng.permutation(np.array(self.oracle.ids(), object))[:count].tolist()

    def put(self, ids, count=None, **options):
        count = count or len(ids)
        labels, values, meta = (
            [pool[i] for i in self.rng.integers(len(pool), size=count)]
            for pool in (LABELS, VALUES, METAS)
        )
        columns = {"ids": ids, "values": values, "meta": meta} | options
        fill(self.store, self.points(count), labels, oracle=self.oracle, **columns)
        assert len(self.store) == len(self.oracle.records)

    def radius(self):
        if self.oracle.dims > 100:  # about as far as the nearest half of the points
            return self.pick([0.9, 1]) * (0.18 if self.oracle.metric == "cosine" else 23)
        return self.pick(RADII) * {"haversine": 4000, "cosine": 0.02}.get(self.oracle.metric, 1)

    def insert(self, count=None):
        count = count or self.pick(SIZES)
        ids = self.named(self.rng.permutation(np.arange(-50, 400)).tolist())
        self.put([id_ for id_ in ids if id_ not in self.oracle.records][:count])

    def insert_with_automatic_ids(self):
        before, count = len(self.oracle.records), self.pick(SIZES)
        if self.text:
            with pytest.raises(kdstore.InputError, match="ids are text"):
                self.put(None, count)
        else:
            self.put(None, count)
            assert len(self.oracle.records) == before + count

    def replace(self):
        self.put(self.known(self.pick(SIZES)) + self.named([20]), replace=True)

    def insert_a_known_id(self):
        if known := self.known(1):
            with pytest.raises(kdstore.DuplicateIdError, match="already"):
                self.put(self.named([-99]) + known)

    def choose(self):
        """The arguments that name some points by ids, a filter or both, and the ids they mean."""
        by = self.pick([["ids"], ["ids"], ["where"], ["ids", "where"]])
        ids = self.known(self.pick(SIZES)) if "ids" in by else None
        where = self.filter() if "where" in by else None
        meant = [id_ for id_ in self.oracle.ids(where) if ids is None or id_ in ids]
        return {"ids": ids, "where": where}, meant

    def update(self):
        options = CHANGES | {"points": self.points(1)}
        names = self.rng.permutation(list(options))[: self.pick([1, 1, 2, 3, 4])].tolist()
        changes = {name: self.pick(options[name]) for name in names}
        named, meant = self.choose()
        assert self.store.update(**named, **changes) == len(meant)
        self.oracle.update(meant, **changes)

    def delete(self):
        named, meant = self.choose()
        assert self.store.delete(**named) == len(meant)
        self.oracle.delete(meant)

    def retype(self):
        """Give the key r, which starts with numbers, another kind of content on some points."""
        contents = self.pick(list(fields.KINDS.values()))
        ids = self.known(self.pick([2, 7, 1000]))
        meta = [{"r": self.pick(contents)} for _ in ids]
        if ids and self.toss():
            self.put(ids, meta=meta, replace=True)
        elif ids:
            self.store.update(ids, meta=meta)
            for id_, change in zip(ids, meta, strict=True):
                self.oracle.update([id_], meta=change)
        for operand in contents:
            where = [("r", "contains", 1) if isinstance(operand, list) else ("r", "==", operand)]
            self.assert_filter(where)

    def index(self):
        self.store.index(chosen := self.pick(fields.INDEXES))
        assert chosen == "auto" or set(self.store.indexed) == set(chosen)
        self.assert_filter(self.filter())

    def assert_filter(self, where):
        for oracle, store in ((self.oracle, self.store), (self.committed(), self.other)):
            q = self.points(1)[0]
            (ranking,) = oracle.rankings([q], where=where)
            oracle.assert_leads(store.nearest(q, 7, where=where), ranking, 7)
            assert store.size(where=where) == len(ranking[0])

    def write_with_the_other_handle(self):
        self.assert_filter(where := self.filter())  # so that both have it cached
        self.swap_handles()
        self.pick([self.insert, self.update, self.delete, self.retype, self.index])()
        self.swap_handles()
        self.assert_filter(where)

    def rescale(self):
        if self.oracle.metric in ORDERS:
            self.oracle.scale = self.rng.choice([0.3, 1, 2], self.oracle.dims).tolist()
            self.store.rescale(self.oracle.scale)

    def begin(self):
        block = self.handles.enter_context(contextlib.ExitStack())
        block.enter_context(self.store.transaction())
        self.transactions.append((block, self.oracle.copy()))

    def end(self):
        if not self.transactions:
            return
        block, before = self.transactions.pop()
        if self.toss():
            block.close()
        else:
            assert not block.__exit__(Abandon, Abandon(), None)
            self.oracle = before

    def reopen(self):
        self.store.close()
        self.store = self.open(cache_mb=self.pick(CACHES))

    def swap_handles(self):
        self.store, self.other = self.other, self.store

    def maintain(self):
        assert self.store.check() == []
        self.pick([self.store.rebuild, self.store.compact])()

    def back_up(self):
        self.store.backup(path := next(self.spare_paths))
        self.backups.append((path, self.oracle.copy()))

    def restore(self):
        backup, oracle = self.pick(self.backups)
        if self.toss():
            with self.other.snapshot():
                assert len(self.other) == len(self.oracle.records)
                self.store.restore(backup)
                self.assert_whole(self.other)
        else:
            self.assert_whole(self.other)  # so that it has the old tree cached
            self.store.restore(backup)
        self.oracle = oracle.copy()
        for store in (self.other, self.store):
            # One query comes first, as it is the call that leans most on what is cached.
            q = self.points(1)[0]
            self.oracle.assert_leads(store.nearest(q, 7), *self.oracle.rankings([q]), 7)
            self.assert_whole(store)

    def replace_the_file(self):
        if self.toss():  # the last handle to close empties the WAL
            self.store.close()
            self.other.close()
            self.store, self.other = self.open(), self.open()
        stale, wal = (self.store, self.other), Path(f"{self.path}-wal")
        self.store.nearest(self.points(1)[0], 1000)  # so that it has the old tree cached
        new_file = self.make_another_file()
        may_refuse = wal.exists() and wal.stat().st_size > 0

        if self.toss():
            os.replace(new_file, self.path)
            self.assert_refusing(stale)
        else:
            self.path.unlink()
            self.assert_refusing(stale)
            with pytest.raises(kdstore.NotFoundError, match="not there"):
                self.open()
            os.replace(new_file, self.path)

        for store in stale if self.toss() else ():
            store.close()
        try:
            self.store = self.open()
        except kdstore.KdstoreError as error:
            assert may_refuse and "restore" in str(error), error
            for store in stale:
                store.close()
            for suffix in ("-wal", "-shm"):
                Path(f"{self.path}{suffix}").unlink(missing_ok=True)
            self.store = self.open()
        # Closing the old handles must not take away the new file's WAL, with this write in it.
        self.insert()
        for store in stale:
            store.close()
        self.other = self.open()
        self.assert_whole(self.other)
        assert self.other.check() == []

    def make_another_file(self):
        """Another store, or an earlier state of this one. The oracle becomes that file's."""
        path = next(self.spare_paths)
        if self.toss():
            self.start(path)
            self.store.close()
        else:
            backup, oracle = self.pick(self.backups)
            shutil.copy(backup, path)
            self.oracle = oracle.copy()
        return path

    def assert_refusing(self, stores):
        point, (id_,), (backup, _) = self.points(1)[0], self.named([0]), self.backups[0]
        for store in stores:
            reads = every_read(store, point, id_)
            writes = every_write_and_copy(store, point, id_, next(self.spare_paths), backup)
            calls = self.rng.permutation(reads + writes)
            if calls[0] in reads:
                time.sleep(0.002)  # reads look at the path only once a millisecond
            for call in calls:
                with pytest.raises(kdstore.StateError, match="replaced or removed"):
                    call()

    def nearest(self):
        k, options = self.pick(SIZES), self.batch_options()
        for oracle, store in ((self.oracle, self.store), (self.committed(), self.other)):
            oracle.assert_nearest(store, self.points(3) * 0.75, k, **options)

    def nearest_to_one_point(self):
        q, k, options = self.points(1)[0], self.pick(SIZES), self.search_options()
        (ranking,) = self.oracle.rankings([q], **options)
        self.oracle.assert_leads(self.store.nearest(q, k, **options), ranking, k)
        self.oracle.assert_leads(self.store.explain(q, k, **options).neighbors, ranking, k)

    def neighbors(self):
        if ids := self.known(3):
            self.oracle.assert_neighbors(self.store, ids, self.pick(SIZES), **self.search_options())

    def within(self):
        options = self.batch_options() | {"limit": self.pick(SIZES) if self.toss() else None}
        self.oracle.assert_within(self.store, self.points(3), self.radius(), **options)

    def classify(self):
        if self.oracle.ids([("label", "!=", None)]):
            k, options = self.pick(SIZES), self.batch_options()
            self.oracle.assert_classify(self.store, self.points(3), k, **options)

    def pairs(self):
        radius, options = self.radius() / 2, self.search_options()
        self.oracle.assert_pairs(self.store, radius, **options)
        pairs = self.store.pairs(radius, **options).ids.tolist()
        assert self.store.pairs(radius, 4, **options).ids.tolist() == pairs[:4]
        groups = self.store.groups(radius, **options)
        group_of = {id_: number for number, ids in enumerate(groups) for id_ in ids.tolist()}
        assert group_of.keys() == {id_ for pair in pairs for id_ in pair}
        assert all(group_of[a] == group_of[b] for a, b in pairs)

    def in_box(self):
        low, high = np.sort(self.points(2), axis=0)
        low[3:], high[3:] = 0, 5  # or a box with many axes would hold nothing
        self.oracle.assert_in_box(self.store, low, high, self.search_options()["where"])

    def read_records(self):
        ids, where = self.known(5), self.filter()
        self.oracle.assert_records(self.store.get(ids), ids)
        assert self.store.size(where=where) == len(self.oracle.ids(where))
        self.oracle.assert_counts(self.store)


class Versioned(History):
    """With history on, and a copy of the oracle for each version."""

    steps = {name: ANYWHERE[name] for name in list(ANYWHERE)[:11]} | {
        **dict.fromkeys(["swap_handles", "maintain", "forget"], 1),
        **dict.fromkeys(["open_the_past", "diff", "undo", "revert", "revert_some"], 3),
    }

    def __init__(self, *args):
        super().__init__(*args)
        self.store.keep_history()
        self.versions, self.past = {0: self.oracle.copy()}, None

    def after_each_step(self):
        if not self.transactions:
            known = self.versions.setdefault(self.store.version, self.oracle.copy())
            assert differing(known, self.oracle) == [] and known.scale == self.oracle.scale

    def a_version(self):
        number = self.pick(list(self.versions))
        return number, self.versions[number]

    def open_the_past(self):
        number, oracle = self.a_version()
        for past, then in filter(None, [self.past, (self.open(at=number), oracle)]):
            then.assert_contents(past)
            then.assert_nearest(past, self.points(2), 1000)
            then.assert_nearest(past, self.points(2), 7, where=[self.pick(fields.CONDITIONS)])
            self.past = past, then  # which must stay right through later writes
        assert past.check() == [] and past.version == number

    def diff(self):
        (since, before), (until, after) = self.a_version(), self.a_version()
        assert_diff(self.store.diff(since, until), before, after)

    def take_back(self, call, ids, then):
        """`call` must give these points the records that `then` has."""
        before = self.oracle.copy()
        records = {id_: r for id_, r in before.records.items() if id_ not in ids}
        records |= {id_: r for id_, r in then.records.items() if id_ in ids}
        done = call()
        assert set(self.store.ids.tolist()) == set(records)
        self.oracle.records = {id_: records[id_] for id_ in self.store.ids.tolist()}
        assert_diff(done, before, self.oracle)
        self.assert_whole(self.other)

    def undo(self):
        number, after = self.a_version() if self.toss() else max(self.versions.items())
        if number == min(self.versions):
            with pytest.raises(kdstore.InputError, match="is the oldest"):
                self.store.undo(number)
            return
        before = self.versions[number - 1]
        ids, is_rescale = differing(before, after), before.scale != after.scale
        has_moved = set(ids) & set(differing(after, self.oracle))
        if has_moved or (is_rescale and after.scale != self.oracle.scale):
            with pytest.raises(kdstore.StateError, match="has changed since"):
                self.store.undo(number)
            return
        self.oracle.scale = before.scale if is_rescale else self.oracle.scale
        self.take_back(lambda: self.store.undo(number), ids, before)

    def revert(self):
        number, then = self.a_version()
        assert_diff(self.store.revert(number), self.oracle, then)
        self.oracle = then.copy()
        self.assert_whole(self.other)

    def revert_some(self):
        (number, then), where = self.a_version(), [self.pick(fields.CONDITIONS)]
        self.take_back(lambda: self.store.revert(number, where=where), then.ids(where), then)

    def forget(self):
        number, _ = self.a_version()
        assert self.store.forget(number) == number - min(self.versions)
        self.versions = {kept: self.versions[kept] for kept in self.versions if kept >= number}


def differing(a, b):
    """The ids whose records differ between two oracles."""

    def spelled(record):
        if record:
            value = None if record.value is None or record.value != record.value else record.value
            meta = sorted(record.meta.items())
            return repr([list(record.point), record.label, value and float(value), meta])

    ids = a.records.keys() | b.records.keys()
    return sorted(id_ for id_ in ids if spelled(a.records.get(id_)) != spelled(b.records.get(id_)))


def assert_diff(diff, before, after):
    ids = differing(before, after)
    assert diff.added.tolist() == [id_ for id_ in ids if id_ not in before.records]
    assert diff.deleted.tolist() == [id_ for id_ in ids if id_ not in after.records]
    assert diff.changed.tolist() == [i for i in ids if i in before.records and i in after.records]


MODES = ["always", "never", "auto"]
CASES = list(itertools.product(MODES, range(len(SPACES)), ["int", "text"]))
CASES += [("always", -1, "int"), ("always", -2, "text"), ("auto", -1, "text"), ("never", -2, "int")]
# For a longer search, set this to the number of histories to play in each case.
ROUNDS = int(os.environ.get("KDSTORE_TEST_ROUNDS", "1"))


@pytest.mark.parametrize("seed", range(ROUNDS))
@pytest.mark.parametrize(("mode", "space", "ids"), CASES)
def test_any_history_agrees_with_a_linear_scan(mode, space, ids, seed, tmp_path, monkeypatch):
    rng = np.random.default_rng([seed, CASES.index((mode, space, ids))])
    monkeypatch.setattr(engine, "mode", mode)
    # The default mode starts uncompiled, and here turns to compiled code part of the way through.
    monkeypatch.setattr(engine, "_spent", engine.IMPORT_SECONDS - rng.uniform(0.002, 0.03))
    if space < 0:  # a wide store this small would never repay a scan
        monkeypatch.setattr(planner, "WALK_POINT", 1e9)
    with contextlib.ExitStack() as handles:
        History(tmp_path, handles, rng, (SPACES + WIDE_SPACES)[space], ids == "text").play()


@pytest.mark.parametrize("seed", range(ROUNDS))
@pytest.mark.parametrize("ids", ["int", "text"])
@pytest.mark.parametrize("space", range(-1, len(SPACES)))
def test_every_version_agrees_with_the_oracle_of_its_time(space, ids, seed, tmp_path):
    rng = np.random.default_rng([seed, space + 1, len(ids)])
    with contextlib.ExitStack() as handles:
        Versioned(tmp_path, handles, rng, (SPACES + WIDE_SPACES)[space], ids == "text").play()
