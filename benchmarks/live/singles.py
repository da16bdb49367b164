"""Each kind of single call, of about 10 points, beside a plain `nearest`."""

from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from benchmarks.harness import Run, assert_close, best, each
from benchmarks.live.scan import MILLION, K

CALLS = ("within", "count", "classify", "neighbors", "in_box", "get", "nearest with meta")


def measure(run: Run) -> None:
    for kind in ("int", "text"):
        names = {call: f"single: {call}, {kind} ids" for call in CALLS}
        if wanted := {call: name for call, name in names.items() if run.wants(name)}:
            _rows(run, wanted, kind == "text")


def _rows(run: Run, names: dict[str, str], text: bool) -> None:
    rng, n = np.random.default_rng(1), run.size(MILLION)
    points, labels = rng.random((n, 2)), rng.integers(2, size=n)
    ids = np.array([f"p{row}" for row in range(n)] if text else range(n), object)
    meta = [{"lot": row % 1000} for row in range(n)]
    store = run.store(points, ids=ids.tolist(), labels=labels, meta=meta)
    store.nearest(points[::10], K)  # reads the whole tree
    radius, half = (K / n / np.pi) ** 0.5, (K / n) ** 0.5 / 2
    rows = rng.integers(n - K, size=run.size(2000))
    queries, read = rng.random((len(rows), 2)), attrgetter("ids", "distances")

    def with_meta(q: Any) -> Any:
        return attrgetter("ids", "distances", "meta")(store.nearest(q, K, include=["meta"]))

    # Each call, with its arguments. An odd k leaves no tie between the two classes.
    calls = {
        "within": (lambda q: read(store.within(q, radius)), queries),
        "count": (partial(store.count, radius=radius), queries),
        "classify": (partial(store.classify, k=K + 1), queries),
        "neighbors": (lambda id_: read(store.neighbors(id_, K)), ids[rows]),
        "in_box": (lambda box: store.in_box(*box).ids, [(q - half, q + half) for q in queries]),
        "get": (store.get, ids[rng.integers(n, size=(len(rows), K))].tolist()),
        "nearest with meta": (with_meta, queries),
    }

    def check(call: str, given: Any, found: Any) -> None:
        if call == "get":
            wanted = [int(str(id_).removeprefix("p")) for id_ in given]
            assert_close(found.points, points[wanted])
            assert list(found.meta) == [meta[row] for row in wanted]
            return
        if call == "in_box":
            inside = ((points >= given[0]) & (points <= given[1])).all(axis=1)
            assert found.tolist() == ids[inside].tolist()
            return
        q = points[int(str(given).removeprefix("p"))] if call == "neighbors" else given
        distances = np.hypot(*(points - q).T)
        order = np.argpartition(distances, 5 * K)[: 5 * K]
        order = order[distances[order].argsort()]
        inside = order[distances[order] <= radius]
        if call == "count":
            assert found == len(inside)
        elif call == "classify":
            assert found == np.bincount(labels[order[: K + 1]]).argmax()
        else:
            wanted = {"within": inside, "neighbors": order[1 : K + 1]}.get(call, order[:K])
            assert found[0].tolist() == ids[wanted].tolist()
            assert_close(found[1], distances[wanted])
            assert call != "nearest with meta" or list(found[2]) == [meta[row] for row in wanted]

    plain = partial(each, lambda q: read(store.nearest(q, K)), queries)
    for call, name in names.items():
        ask, arguments = calls[call]
        for given in arguments[:3]:
            check(call, given, ask(given))
        ours, baseline = best(partial(each, ask, arguments), plain)
        run.costs(name, ours / len(rows), "a plain `nearest`", baseline / len(rows))
