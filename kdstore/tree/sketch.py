"""The scan for many axes: a matrix product bounds every distance from below, and few are measured.

Let y be a point, centred, scaled and shrunk to about unit length. Its *sketch* s(y) is y's
coordinates on some orthonormal axes, then the length of the rest. Dropping the rest's direction
can only bring two points closer, so |s(x) - s(q)|^2 = |x|^2 + |q|^2 - 2 s(x).s(q) is at most
|x - q|^2. Rounding adds less than `margin` * (|x|^2 + |q|^2) to that:

- a float32 dot product of n terms, in any order, with its inputs rounded, is off by at most
  (n + 2) * 2^-24 times the sum of the terms' sizes, which is at most 2 * (|x|^2 + |q|^2);
- the length of the rest is the root of a float64 difference, so it is off by at most 1e-6 of the
  point's length (for 4,096 axes), which moves the bound by 4e-6 * (|x|^2 + |q|^2);
- centring, scaling, the axes' orthogonality and the exact formula each add about 1e-12.

The bound gives up that much, and a constant for products that underflow.
"""

import contextlib
import functools
import math
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, cast

import numpy as np

from kdstore.kernels import scan, sphere
from kdstore.kernels.collect import KernelOptions, ResultArrays
from kdstore.kernels.jit import engine
from kdstore.kernels.jit.lanes import LANES
from kdstore.kernels.layout import PointBatch
from kdstore.kernels.predicate import Predicate, list_matches
from kdstore.tree.buffer import join, pick
from kdstore.tree.query import Query
from kdstore.tree.search import workspace_for
from kdstore.typing import Array

SAMPLE = 2048
RANKS = (16, 32, 64, 96, 128, 192)
MEASURE_COST = 8  # measuring an axis of one point, in multiply-adds of the matrix product
READ_COST, PICK_COST = 6, 200  # reading a number of the matrix in turn, and out of turn
NO_PLACES = np.empty(0, np.int64)
UNDERFLOW = 1e-30
# One thread's block of scores: what stays in the CPU's cache, and the most there may be.
CACHED_BYTES, SCORES_BYTES = 8 << 20, 32 << 20
REACH = 1e15  # queries further out than this overflow a float32

_blas_users: list[Any] = []


@functools.cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def _one_blas_thread() -> Iterator[None]:
    """The workers are kdstore's own, so BLAS must not start more. The last user restores it."""
    with engine.setup_lock:
        _blas_users.append(
            _blas_users[0] if _blas_users else _blas().limit(limits=1, user_api="blas")
        )
    try:
        yield
    finally:
        with engine.setup_lock:
            limiter = _blas_users.pop()
            if not _blas_users:
                limiter.restore_original_limits()


def _restore_blas_in_child() -> None:
    """The threads that were scanning did not come through the fork."""
    while _blas_users:
        _blas_users.pop().restore_original_limits()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restore_blas_in_child)


def _sketch(y: Array, axes: Array | None) -> tuple[Array, Array]:
    """The sketches of some points, and their squared lengths."""
    squares = np.einsum("ij,ij->i", y, y)
    if axes is None:
        return y, squares
    kept = y @ axes
    rest = np.sqrt(np.maximum(squares - np.einsum("ij,ij->i", kept, kept), 0))
    return np.column_stack([kept, rest]), squares


def _choose_axes(sample: Array) -> Array | None:
    """The principal axes that make a scan cheapest, or None if the data has no such structure."""
    count, dims = sample.shape
    ranks = [rank for rank in RANKS if 2 * rank <= min(dims, count // 4)]
    if not ranks:
        return None
    axes = np.random.default_rng(0).standard_normal((dims, ranks[-1]))
    for _ in range(3):  # subspace iteration: far cheaper than all eigenvectors, and good enough
        axes = np.linalg.qr(sample.T @ (sample @ axes))[0]
    trial = slice(0, 64)

    def sums(s: Array, squares: Array) -> Array:
        return squares[trial, None] + squares - 2 * s[trial] @ s.T

    nearest = np.partition(sums(*_sketch(sample, None)), 1, axis=1)[:, 1:2]
    costs = {}
    for rank in ranks:
        missed = np.mean(sums(*_sketch(sample, axes[:, :rank])) <= nearest) - 1 / count
        costs[rank] = rank + MEASURE_COST * dims * missed
    best = min(costs, key=costs.__getitem__)
    return np.ascontiguousarray(axes[:, :best]) if costs[best] < 0.8 * dims else None


class Sketch:
    """A copy of some points, with their sketches. A place whose point has gone scores infinity.

    With `normalized`, it holds points in the store's own type and measures their unit vectors.
    """

    def __init__(
        self, sample: PointBatch, scale: tuple[float, ...] | None, normalized: bool
    ) -> None:
        """An empty sketch, whose centre, size and axes suit the points of `sample`."""
        coords = sphere.directions(sample.coords)[0] if normalized else sample.coords
        dims = coords.shape[1]
        self.centre = coords.mean(axis=0, dtype=np.float64)
        divisors = np.array(scale or [1.0] * dims)
        # Not so small that sums which underflow, and so read as 0, could be ruled out.
        size = max(
            float(np.linalg.norm(np.abs(coords - self.centre).max(axis=0) / divisors)), 1e-135
        )
        self.divisors, self.unit = divisors * size, size * size
        self.axes = _choose_axes(self._centred(coords))
        self.rank = dims if self.axes is None else self.axes.shape[1] + 1
        self.margin = 1e-5 + (self.rank + 8) * 2.0**-22
        self._points = scan.ScanPoints(sample.coords[:0], sample.ids[:0], sample.fields[:0].T)
        self._norms = np.empty((0, 2)) if normalized else None
        self._matrix = np.empty((self.rank + 1, 0), "f4")
        self._end = 0  # of the places ever used
        self._free: list[int] = []

    @classmethod
    def of(
        cls, batches: Iterable[PointBatch], scale: tuple[float, ...] | None, normalized: bool
    ) -> "Sketch | None":
        """None if there are no points, or some lie too far out."""
        parts = [batch for batch in batches if len(batch.ids)]
        count, rng = sum(len(batch.ids) for batch in parts), np.random.default_rng(0)
        if not count:
            return None
        share = min(SAMPLE / count, 1.0)
        picks = (rng.permutation(len(b.ids))[: math.ceil(share * len(b.ids))] for b in parts)
        with _one_blas_thread():
            sketch = cls(join(list(map(pick, parts, picks))), scale, normalized)
            sketch._reserve(count)
            while parts:
                if not sketch._add(parts.pop()):
                    return None
        return sketch

    @property
    def nbytes(self) -> int:
        return self._matrix.nbytes + sum(column.nbytes for column in self._points)

    def _reserve(self, count: int) -> None:
        """Make room for this many more points."""
        end, old = self._end, self._points
        if end + count - len(self._free) <= len(old.ids):
            return
        size = -(-(end + count + (end + count) // 32) // scan.STRIPE) * scan.STRIPE

        def longer(array: Array, axis: int) -> Array:
            shape = (size, *array.shape[1:]) if axis == 0 else (len(array), size)
            new = np.zeros(shape, array.dtype)
            new[tuple(map(slice, array.shape))] = array
            return new

        self._points = scan.ScanPoints(
            longer(old.coords, 0), longer(old.ids, 0), longer(old.fields, 1)
        )
        self._norms = None if self._norms is None else longer(self._norms, 0)
        self._matrix = longer(self._matrix, 1)
        self._matrix[-1, end:] = np.inf

    def _add(self, batch: PointBatch) -> bool:
        """False if a point lies too far out."""
        self._reserve(len(batch.ids))
        step = max(1, (1 << 17) // batch.coords.shape[1])
        for at in range(0, len(batch.ids), step):
            part = pick(batch, slice(at, at + step))
            count, coords = len(part.ids), part.coords
            places: Any = slice(self._end, self._end + count)
            if reused := [self._free.pop() for _ in range(min(count, len(self._free)))]:
                places = [*reused, *range(self._end, self._end + count - len(reused))]
            self._end += count - len(reused)
            if self._norms is not None:
                coords, self._norms[places] = sphere.directions(coords)
            with np.errstate(over="ignore", invalid="ignore"):
                sketches, squares = _sketch(self._centred(coords), self.axes)
            if not squares.max() < REACH**2:
                return False
            self._points.coords[places], self._points.ids[places] = part.coords, part.ids
            self._points.fields[:, places] = part.fields.T
            self._matrix[:-1, places] = sketches.T
            self._matrix[-1, places] = squares * (1 - self.margin)
        return True

    def patch(self, keys: Array, batches: Iterable[PointBatch]) -> bool:
        """Take out the points with these keys, and put in these. False if that spoils it."""
        places = np.isin(self._points.ids[: self._end], keys, kind="sort").nonzero()[0]
        places = places[self._matrix[-1, places] < np.inf]
        self._matrix[-1, places] = np.inf
        self._free += places.tolist()
        return all(map(self._add, batches))

    def _centred(self, points: Array) -> Array:
        centred = points - self.centre
        centred /= self.divisors
        return centred

    def covers(self, queries: Array) -> bool:
        if self._norms is not None and self.unit > 1 / REACH:  # unit vectors are never far apart
            return True
        ends = np.array([queries.min(axis=0), queries.max(axis=0)])
        with np.errstate(over="ignore"):
            return bool(np.abs(self._centred(ends)).max() < REACH)

    def _matching(self, predicate: Predicate) -> Array:
        places = np.empty(self._end, np.int64)
        types = self._points.coords.dtype
        found = list_matches.typed(types, self._end, self._points, self._end, predicate, places)
        places = places[:found]
        return places[self._matrix[-1, places] < np.inf] if self._free else places

    def _bounds(self, queries: Array, matrix: Array | None, places: Array) -> scan.Bounds:
        """Bounds from a matrix of sketches, or with none of 0, on `places` or on all points."""
        size = len(places) or self._end
        scores = np.empty((len(queries), -(-size // scan.STRIPE) * scan.STRIPE), "f4")
        if matrix is None:
            scores[:, :size], shifts = 0, np.zeros(len(queries))
        else:
            sketches, squares = _sketch(self._centred(queries), self.axes)
            factors = np.ones((len(squares), self.rank + 1), "f4")
            factors[:, :-1] = -2 * sketches
            if matrix.shape[1] == size:
                np.matmul(factors, matrix, out=scores[:, :size])
            else:
                scores[:, :size] = np.matmul(factors, matrix)[:, places]
            shifts = squares * (1 - self.margin) - UNDERFLOW
        scores[:, size:] = np.inf
        return scan.Bounds(places=places, scores=scores, shifts=shifts, unit=self.unit)

    def _matrix_for(self, places: Array, count: int) -> Array | None:
        """The cheapest of three ways to bound a filter's matches for `count` queries."""
        whole = self._matrix[:, : self._end]
        measuring = count * len(places) * self._points.coords.shape[1] * MEASURE_COST
        picking = len(places) * self.rank * (PICK_COST + count)
        if measuring <= min(picking, whole.size * (READ_COST + count)):
            return None
        return whole[:, places] if picking < whole.size * (READ_COST + count) else whole

    def search(self, query: Query, options: KernelOptions, out: ResultArrays) -> int:
        """Answer a query. Returns how many points had to be measured."""
        count, dims = query.points.shape
        places, matrix = NO_PLACES, cast(Array | None, self._matrix[:, : self._end])
        if query.predicate is not None:
            places = self._matching(query.predicate)
            if not len(places):
                out.counts[:] = 0
                return 0
            matrix = self._matrix_for(places, count)
        size = len(places) or self._end
        work = count * (size + 200 * dims)
        workers = min(query.threads(work), count)
        width = size if matrix is None else matrix.shape[1]
        block = max(CACHED_BYTES // (4 * width), 2 * self.rank)  # fewer don't repay reading it
        block = max(1, min(block, SCORES_BYTES // (4 * width), 256, -(-count // workers)))
        stripe = scan.STRIPE
        while stripe > LANES and size < 8 * options.k * stripe:  # k stripes must be a small part
            stripe //= 2
        types = self._points.coords.dtype, self._norms is None, query.params is None

        def answer(at: int) -> int:
            bounds = self._bounds(query.points[at : at + block], matrix, places)
            scanning = scan.ScanWorkspace(
                stripes=np.empty(bounds.scores.shape[1] // stripe),
                keys=np.empty(size + scan.STRIPE),
                picks=np.empty(size + scan.STRIPE, np.int64),
                rdists=np.empty(size),
                point=np.empty(dims),
            )
            rows = np.arange(at, at + len(bounds.shifts))
            asked = query.points, rows, query.limits, query.params, options
            args = (
                self._points,
                self._norms,
                bounds,
                *asked,
                workspace_for(options.k),
                scanning,
                out,
            )
            return scan.refine.typed(types, work, *args)

        with contextlib.nullcontext() if matrix is None else _one_blas_thread():
            return sum(engine.spread(answer, range(0, count, block), workers))
