"""A filter as arrays, so that one kernel serves them all, and its test of points and of subtrees.

A *test* asks whether one column lies in any of some ranges; a missing cell, NaN, lies in none.
A *condition* holds if any of its tests does, or if negated none. An *alternative* holds if all its
conditions do, and the filter if any alternative does. The tests are listed in that order, each
saying what ends with it.
"""

from typing import Any, NamedTuple

from kdstore.kernels.jit.engine import helper, kernel
from kdstore.kernels.jit.lanes import LANES, assume, at_least, at_most, load, lowest_bit
from kdstore.kernels.layout import HIGH, LOW, Arena, record
from kdstore.typing import Array

ID = -1  # the column of a test on ids
ENDS_TEST, ENDS_CONDITION, ENDS_ALTERNATIVE = range(3)
TEST = record(column="i8", start="i8", end="i8", negated="i8", ends="i8")
FEW_RANGES = 6  # up to this many, testing each beats a binary search


class Predicate(NamedTuple):
    """Range i is `ranges[2 * i]` to `ranges[2 * i + 1]`. A test's are disjoint and ascend."""

    tests: Array  # TEST, whose ranges are those from `start` up to `end`
    ranges: Array  # float64
    id_ranges: Array  # int64, for tests on ids


@helper
def overlaps(ranges: Array, start: int, end: int, low: Any, high: Any) -> bool:
    """Whether any of some ranges has a part from `low` to `high`."""
    first, last = start, end
    while first < last:  # find the first range that doesn't end below `low`
        middle = (first + last) >> 1
        if ranges[2 * middle + 1] < low:
            first = middle + 1
        else:
            last = middle
    return first < end and ranges[2 * first] <= high and low <= high


@helper
def in_ranges(column: Array, at: int, count: int, ranges: Array, start: int, end: int) -> int:
    """A mask of the cells from `at` on that are in some ranges. Bits past `count` are junk."""
    mask, many = 0, end - start > FEW_RANGES
    assume(at >= 0)
    for i in range(start, start + 1 if many else end):
        low, high = ranges[2 * i], ranges[2 * end - 1 if many else 2 * i + 1]
        for lane in range(0, count, LANES):
            cells = load(column, at + lane)
            mask |= (at_least(cells, low) & at_most(cells, high)) << lane
    left = mask if many else 0  # those within the span of many ranges are looked up one by one
    while left:
        lane = lowest_bit(left)
        left &= left - 1
        if not overlaps(ranges, start, end, column[at + lane], column[at + lane]):
            mask &= ~(1 << lane)
    return mask


@helper
def matches(points: Any, at: int, count: int, predicate: Predicate) -> int:
    """A mask of the up to 64 points from place `at` on that match. `points` has ids and fields."""
    everyone = ~(-2 << (count - 1))
    found, alternative, condition = 0, everyone, 0
    for test in predicate.tests:
        if alternative and test.column == ID:
            condition |= in_ranges(points.ids, at, count, predicate.id_ranges, test.start, test.end)
        elif alternative:
            column = points.fields[test.column]
            condition |= in_ranges(column, at, count, predicate.ranges, test.start, test.end)
        if test.ends >= ENDS_CONDITION:
            alternative &= ~condition if test.negated else condition
            condition = 0
        if test.ends == ENDS_ALTERNATIVE:
            found, alternative = found | alternative, everyone
    return found


@helper
def may_match(arena: Arena, slot: int, predicate: Predicate | None) -> bool:
    """False if the spans of a loaded node's columns rule out every point below it."""
    if predicate is None:
        return True
    alternative, condition = True, False
    for test in predicate.tests:
        if test.negated or test.column == ID:
            condition = True
        elif alternative and not condition:
            span = arena.spans[slot, test.column]
            condition = overlaps(predicate.ranges, test.start, test.end, span[LOW], span[HIGH])
        if test.ends >= ENDS_CONDITION:
            alternative, condition = alternative and condition, False
        if test.ends == ENDS_ALTERNATIVE:
            if alternative:
                return True
            alternative = True
    return False


@kernel
def list_matches(points: Any, size: int, predicate: Predicate, places: Array) -> int:
    """Write the places of the matches among the first `size` points, and return how many."""
    found = 0
    for at in range(0, size, 64):
        mask = matches(points, at, min(size - at, 64), predicate)
        while mask:
            places[found] = at + lowest_bit(mask)
            mask &= mask - 1
            found += 1
    return found
