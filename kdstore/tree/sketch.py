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

import functools
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from kdstore.kernels import scan
from kdstore.kernels.collect import KernelOptions, ResultArrays
from kdstore.kernels.jit import engine
from kdstore.kernels.jit.lanes import LANES
from kdstore.kernels.layout import PointBatch
from kdstore.tree.query import Query
from kdstore.tree.search import workspace_for
from kdstore.typing import Array

SAMPLE = 2048
RANKS = (16, 32, 64, 96, 128, 192)
MEASURE_COST = 8  # measuring an axis of one point, in multiply-adds of the matrix product
UNDERFLOW = 1e-30
SCORES_BYTES = 32 << 20  # one thread's block of scores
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
    """A copy of some points, with their sketches."""

    def __init__(self, points: PointBatch, scale: tuple[float, ...] | None) -> None:
        self.points = points
        count, dims = points.coords.shape
        rows = np.random.default_rng(0).choice(count, min(count, SAMPLE), replace=False)
        self.centre = points.coords[rows].mean(axis=0, dtype=np.float64)
        ends = np.array([points.coords.min(axis=0), points.coords.max(axis=0)])
        divisors = np.array(scale or [1.0] * dims)
        # Not so small that sums which underflow, and so read as 0, could be ruled out.
        size = max(float(np.linalg.norm(np.abs(ends - self.centre).max(axis=0) / divisors)), 1e-135)
        self.divisors, self.unit = divisors * size, size * size
        with _one_blas_thread():
            self.axes = _choose_axes(self._centred(points.coords[rows]))
            self.rank = dims if self.axes is None else self.axes.shape[1] + 1
            self.margin = 1e-5 + (self.rank + 8) * 2.0**-22
            self.matrix = np.zeros((self.rank + 1, -(-count // scan.STRIPE) * scan.STRIPE), "f4")
            step = max(1, (1 << 18) // dims)
            for at in range(0, count, step):
                sketches, squares = _sketch(self._centred(points.coords[at : at + step]), self.axes)
                self.matrix[:-1, at : at + len(squares)] = sketches.T
                self.matrix[-1, at : at + len(squares)] = squares * (1 - self.margin)
        self.nbytes = self.matrix.nbytes + sum(column.nbytes for column in points)

    def _centred(self, points: Array) -> Array:
        centred = points - self.centre
        centred /= self.divisors
        return centred

    def covers(self, queries: Array) -> bool:
        ends = np.array([queries.min(axis=0), queries.max(axis=0)])
        with np.errstate(over="ignore"):
            return bool(np.abs(self._centred(ends)).max() < REACH)

    def search(self, query: Query, options: KernelOptions, out: ResultArrays) -> int:
        """Answer a query. Returns how many points had to be measured."""
        count, size = len(query.points), len(self.points.ids)
        work = count * (size + 200 * query.points.shape[1])
        workers = min(query.threads(work), count)
        block = max(1, min(SCORES_BYTES // self.matrix[0].nbytes, 256, -(-count // workers)))
        local, stripe = threading.local(), scan.STRIPE
        while stripe > LANES and size < 8 * options.k * stripe:  # k stripes must be a small part
            stripe //= 2

        def answer(at: int) -> int:
            if not hasattr(local, "scores"):
                local.scores = np.empty((block, self.matrix.shape[1]), "f4")
                local.scanning = scan.ScanWorkspace(
                    stripes=np.empty(self.matrix.shape[1] // stripe),
                    keys=np.empty(size),
                    picks=np.empty(size + 1, np.int64),
                    rdists=np.empty(size),
                )
            sketches, squares = _sketch(self._centred(query.points[at : at + block]), self.axes)
            factors = np.ones((len(squares), self.rank + 1), "f4")
            factors[:, :-1] = -2 * sketches
            scores = np.matmul(factors, self.matrix, out=local.scores[: len(squares)])
            scores[:, size:] = np.inf
            shifts = squares * (1 - self.margin) - UNDERFLOW
            bounds = scan.Bounds(scores=scores, shifts=shifts, unit=self.unit)
            rows = np.arange(at, at + len(squares))
            asked = query.points, rows, query.limits, query.params, options
            workspace = workspace_for(options.k)
            return scan.refine(work, self.points, bounds, *asked, workspace, local.scanning, out)

        with _one_blas_thread():
            return sum(engine.spread(answer, range(0, count, block), workers))
