"""Show a tree and its searches: the steps that a traversal took, and the top of the tree."""

from typing import Literal, NamedTuple

import numpy as np

from kdstore.kernels import distance, layout
from kdstore.kernels import search as kernels
from kdstore.kernels.collect import KernelOptions, ResultArrays
from kdstore.kernels.layout import HIGH, LOW, STUB
from kdstore.tree import search
from kdstore.tree.cache import ROOT, Cache
from kdstore.tree.planner import Planner
from kdstore.tree.query import Query, QueryResult
from kdstore.typing import Array

# In the order of the kernel's codes.
KINDS = ("descend", "leaf", "improve", "backtrack", "prune", "exclude")


class Step(NamedTuple):
    """One step of a traversal. For haversine and cosine, points are the tree's unit vectors."""

    kind: str
    node: int | None  # the row; None for an empty side
    depth: int
    axis: int | None
    point: tuple[float, ...] | None  # the node's own point, or the one that was found
    distance: float | None  # to that point, to the plane gone back to, or to what was pruned
    id: int | str | None  # of the point that was found
    loaded: bool  # whether the node's row was read for this search

    def __str__(self) -> str:
        at = f" ({', '.join(f'{x:g}' for x in self.point)})" if self.point else ""
        node = f"node {self.node}{at}" if self.node else "an empty side"
        if self.kind == "improve":
            return f"improve    id {self.id!r}{at} at {self.distance:.4g}"
        text = f"{self.kind:<10} {node}"
        if self.kind == "descend":
            text += f" on axis {self.axis}"
        elif self.kind == "backtrack":
            text += f": its plane is {self.distance:.4g} away"
        elif self.kind == "exclude" and self.node:
            text += ": no point below it matches"
        elif self.kind == "prune" and self.node:
            text += f": at least {self.distance:.4g} away"
        return text + (" [loaded]" if self.loaded else "")


class Outline(NamedTuple):
    """A node and what is below it. Coordinates are the tree's, as in `Step`."""

    id: int
    axis: int | None  # None in a leaf
    point: Array | None  # None in a leaf of several points
    count: int  # type: ignore[assignment]  # the points in this node itself
    leaves: int
    low: Array
    high: Array
    left: "Outline | None"
    right: "Outline | None"


def _point(cache: Cache, slot: int, lane: int | None = None) -> Array | None:
    node = cache.arena.nodes[slot]
    if lane is None and (node.axis == STUB or (node.axis < 0 and node.count != 1)):
        return None
    axes = range(cache.spec.dims)
    return np.array([layout.coordinate(cache.arena, slot, lane or 0, axis) for axis in axes], float)


def outline(cache: Cache, depth: int, slot: int = ROOT) -> Outline | None:
    """`depth` levels of the tree."""
    if depth < 1 or not cache.arena.node_meta[slot].row:
        return None
    leaves = cache.weight(slot)
    node, box = cache.arena.nodes[slot], cache.arena.boxes[slot].astype(float)
    axis = node.axis if node.axis >= 0 else None
    return Outline(
        id=cache.arena.node_meta[slot].row,
        axis=axis,
        point=_point(cache, slot),
        count=node.count,
        leaves=leaves,
        low=box[LOW],
        high=box[HIGH],
        left=None if axis is None else outline(cache, depth - 1, node.child),
        right=None if axis is None else outline(cache, depth - 1, node.child + 1),
    )


class Trace(NamedTuple):
    """How one query was answered."""

    method: Literal["tree", "scan"]
    found: QueryResult
    scored: int  # the points whose distance was computed
    steps: list[Step]


def trace(planner: Planner, query: Query) -> Trace:
    """Run one query by the planner's method, and record each step."""
    cache, scored, size = planner.cache, [0], planner.size
    before = set(cache.arena.node_meta["row"][cache.arena.nodes["axis"] > STUB].tolist())
    if planner.choose(query, eager=True) == "scan" and (sketch := planner.sketch):
        found = search.solve(query, lambda *args: scored.append(sketch.search(*args)), size)
        return Trace(method="scan", found=found, scored=scored[-1], steps=[])
    record = kernels.EventLog(np.empty(0, kernels.EVENT), np.ones(1, np.int64))

    def walk(query: Query, options: KernelOptions, out: ResultArrays) -> None:
        record.length[0] = 0
        scored.append(planner.walker.walk(query, options, out, trace=record))

    while record.length[0] > len(record.events):
        record = record._replace(events=np.empty(record.length[0] + 4096, kernels.EVENT))
        found = search.solve(query, walk, size)
    arena, steps = cache.arena, []
    for event in record.events[: record.length[0]]:
        slot, rdist = event.slot, event.rdist
        kind, row, axis = KINDS[event.kind], arena.node_meta[slot].row, arena.nodes[slot].axis
        point, key = _point(cache, slot), None
        if kind == "improve":
            point = _point(cache, slot, event.lane)
            key = int(arena.ids[layout.first_place(arena, slot) + event.lane])
        else:
            rdist = distance.rank_bound(rdist, query.params)
        loaded = kind != "improve" and axis != STUB and row != 0 and row not in before
        if loaded:
            before.add(row)
        step = Step(
            kind=kind,
            node=row or None,
            depth=arena.node_meta[slot].depth,
            axis=axis if axis >= 0 else None,
            point=None if point is None else tuple(point.tolist()),
            distance=None
            if kind in ("descend", "leaf", "exclude")
            else distance.report(rdist, query.report_as),
            id=key,
            loaded=loaded,
        )
        steps.append(step)
    return Trace(method="tree", found=found, scored=scored[-1], steps=steps)
