"""Map places and directions to unit vectors, with the same bits on every machine.

A delete finds its point by descending to these coordinates. Libraries' sines differ in the last
bit between machines, so the sine here is a fixed polynomial.
"""

import math

import numpy as np

from kdstore.kernels.jit.engine import helper, kernel
from kdstore.kernels.jit.lanes import larger
from kdstore.typing import Array

# Taylor's series, highest term first. Within 45 degrees the next term is below 1e-19.
SINE = tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(8, 0, -1))
COSINE = tuple((-1) ** n / math.factorial(2 * n) for n in range(9, 0, -1))


@helper
def sine_cosine(degrees: float) -> tuple[float, float]:
    sign = -1.0 if degrees < 0 else 1.0
    turn = abs(degrees)  # each step of this reduction is exact
    if turn > 180:
        turn %= 360.0
    if turn > 180:
        turn, sign = 360.0 - turn, -sign
    quarter = int(turn > 45) + int(turn > 135)
    x = (turn - 90.0 * quarter) * (math.pi / 180)
    odd = even = 0.0
    for term in SINE:
        odd = (odd + term) * (x * x)
    for term in COSINE:
        even = (even + term) * (x * x)
    sine, cosine = x + x * odd, 1.0 + even
    if quarter == 1:
        return sign * cosine, -sine
    return (sign * sine, cosine) if quarter == 0 else (-sign * sine, -cosine)


@kernel
def place_vectors(points: Array, lat: int, lon: int, out: Array) -> None:
    for i in range(len(points)):
        out[i, 2], ring = sine_cosine(points[i, lat])
        sine, cosine = sine_cosine(points[i, lon])
        out[i, 0], out[i, 1] = ring * cosine, ring * sine


@kernel
def unit_vectors(points: Array, out: Array, norms: Array) -> None:
    """Divide each point by its widest coordinate, so that no square underflows, and then by its
    length. `norms` gets those two numbers."""
    for i in range(len(points)):
        point, vector = points[i], out[i]
        widest = total = 0.0
        for axis in range(len(point)):
            widest = larger(widest, abs(np.float64(point[axis])))
        for axis in range(len(point)):
            vector[axis] = np.float64(point[axis]) / widest
        for axis in range(len(point)):
            total += vector[axis] * vector[axis]
        length = math.sqrt(total)
        for axis in range(len(point)):
            vector[axis] /= length
        norms[i, 0], norms[i, 1] = widest, length


def directions(points: Array) -> tuple[Array, Array]:
    """The unit vectors of some points, and their norms."""
    points = np.require(points, requirements=["C", "W"])
    vectors, norms = np.empty(points.shape), np.empty((len(points), 2))
    unit_vectors.typed(points.dtype, 4 * points.size, points, vectors, norms)
    return vectors, norms
