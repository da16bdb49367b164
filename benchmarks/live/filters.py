"""A new filter for each call: on a still store, against the peers, and beside a writer."""

import itertools
from functools import partial
from typing import Any

import numpy as np

import kdstore
from benchmarks.harness import REPEATS, Run, assert_close, best, each, timed
from benchmarks.live.ranked import FEW, FIELDS, NONE, SHARES, Filter, Peers, Ranked
from benchmarks.live.scan import nearest, scan

CHECKED = 5  # calls of each row that are compared with a scan
PEER_CALLS = {"50%": 2, "10%": 3, "1%": 10, "0.1%": 30}


def measure(run: Run) -> None:
    for layout in ("scattered", "tied"):
        cases = list(itertools.product(FIELDS, [*SHARES, FEW, NONE]))
        rows = [
            (row, name, field, share)
            for group, row in (("filter", _still), ("peers", _against), ("commit", _after_commits))
            for field, share in cases
            if run.wants(name := f"{group}: {layout} {field}, {share} match")
            and (row is not _against or share in PEER_CALLS)
        ]
        if not rows:
            continue
        data = Ranked(run, layout == "tied")
        store = run.store(data.points, **data.columns())
        store.nearest(data.points[::10], 10)  # reads the whole tree
        extra = {_still: (), _after_commits: (run.open(store.path),)}
        if any(row is _against for row, *_ in rows):
            extra[_against] = (Peers(run, data),)
        for row, name, field, share in rows:
            row(run, name, store, data, field, share, *extra[row])


def _draw(run: Run, data: Ranked, field: str, share: str, count: int) -> tuple[Any, list[Filter]]:
    count = min(count, CHECKED) if run.quick else count
    return data.rng.random((count, 2)), [data.draw(field, share) for _ in range(count)]


def _paces(run: Run, store: kdstore.Store, data: Ranked, field: str, share: str) -> Any:
    """Seconds for a filtered call and for a plain one. Each turn has new queries and filters."""
    for q, chosen in zip(*_draw(run, data, field, share, CHECKED), strict=True):
        assert_close(nearest(store, q, chosen.where), data.expected(q, chosen), str(chosen.where))
    ask, turns = partial(nearest, store), []
    for _ in range(1 if run.quick else REPEATS):
        queries, filters = _draw(run, data, field, share, 100)
        filtered = each(ask, queries, [chosen.where for chosen in filters])
        turns.append((filtered, each(ask, data.rng.random(queries.shape))))
    return np.min(turns, axis=0).tolist()


def _still(run: Run, name: str, store: kdstore.Store, data: Ranked, field: str, share: str) -> None:
    filtered, plain = _paces(run, store, data, field, share)
    run.costs(name, filtered, "a plain call", plain)


def _against(
    run: Run, name: str, store: kdstore.Store, data: Ranked, field: str, share: str, peers: Peers
) -> None:
    queries, filters = _draw(run, data, field, share, PEER_CALLS[share])
    ours, paces = nearest(store, queries[0], filters[0].where), {}
    for peer, call in peers.calls.items():
        assert_close(ours, call(queries[0], filters[0]), f"{name}: {peer}")
        paces[peer] = best(partial(each, call, queries, filters), repeats=2)[0] / len(queries)
    run.faster(name, _paces(run, store, data, field, share)[0], paces, trials=paces)


def _after_commits(
    run: Run,
    name: str,
    store: kdstore.Store,
    data: Ranked,
    field: str,
    share: str,
    writer: kdstore.Store,
) -> None:
    def after_a_move(q: Any, where: Any) -> tuple[float, Any]:
        id_ = int(data.rng.integers(len(data.points)))
        data.points[id_] += data.rng.normal(0, 0.001, 2)
        writer.update(id_, points=data.points[id_])
        return timed(nearest, store, q, where)

    turns = []
    for turn, (q, chosen) in enumerate(zip(*_draw(run, data, field, share, 45), strict=True)):
        filtered, found = after_a_move(q, chosen.where)
        if turn < CHECKED:
            assert_close(found, data.expected(q, chosen), name)
        plain, found = after_a_move(q := data.rng.random(2), None)
        if turn == 0:
            assert_close(found, scan(*data.points.T, q), name)
        turns.append((filtered, plain))
    # A scan empties the processor's caches, so the turns that had one are not counted.
    filtered, plain = np.mean(turns[CHECKED:] or turns, axis=0).tolist()
    run.costs(name, filtered, "a plain call after a commit", plain)
