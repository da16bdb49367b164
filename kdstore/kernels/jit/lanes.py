"""Lanes: 16 float64 or int64 numbers worked on at once, and bit masks over them.

Here lanes are a NumPy array. In compiled code they are a CPU vector: simd.py gives each of these
functions, and + - * / abs, its instruction. Kernels are written once, over both.
"""

from typing import Any

import numpy as np

from kdstore.typing import Array

LANES = 16
_BITS = 1 << np.arange(LANES)


def load(array: Array, at: int) -> Any:
    """The lanes at `array[at]` and on: int64 as it is, and anything else as float64."""
    return array[at : at + LANES].astype(np.int64 if array.dtype == np.int64 else np.float64)


def store(array: Array, at: int, lanes: Any) -> None:
    array[at : at + LANES] = lanes


def splat(value: float) -> Any:
    """`value` in every lane."""
    return np.full(LANES, value)


def first(lanes: Any, count: int) -> Any:
    """The first `count` lanes, and infinity in the rest."""
    return np.where(np.arange(LANES) < count, lanes, np.inf)


def larger(a: Any, b: Any) -> Any:
    """The larger of two numbers, or of two sets of lanes, lane by lane."""
    return np.maximum(a, b)


def smaller(a: Any, b: Any) -> Any:
    return np.minimum(a, b)


def pick(mask: int, yes: Any, no: Any) -> Any:
    """Lane by lane, `yes` where the mask has its bit, and else `no`."""
    return np.where(_BITS & mask, yes, no)


def shifted(lanes: Any, carry: float) -> Any:
    """Each lane moved up by one, with `carry` in the first."""
    return np.append(carry, lanes[:-1])


def least(lanes: Any) -> float:
    return lanes.min()


def lane_sum(lanes: Any) -> float:
    """The sum of the lanes in no fixed order, so fit for bounds and not for answers."""
    return lanes.sum()


def at_most(lanes: Any, value: float) -> int:
    """A mask with a bit for each lane that is at most `value`."""
    return int(_BITS @ (lanes <= value))


def above(lanes: Any, value: float) -> int:
    return int(_BITS @ (lanes > value))


def at_least(lanes: Any, value: float) -> int:
    return int(_BITS @ (lanes >= value))


def count_bits(mask: int) -> int:
    return mask.bit_count()


def lowest_bit(mask: int) -> int:
    return (mask & -mask).bit_length() - 1


def assume(fact: bool) -> None:
    """Let the compiler rely on a fact, such as that an index is not negative."""
    assert fact


def prefetch(array: Array, at: int) -> None:
    """Tell the CPU that element `at` of the flattened array will be needed soon."""
