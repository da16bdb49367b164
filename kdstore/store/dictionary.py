"""Kernels know labels and text ids as numbers. A dictionary looks them up as they are needed."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kdstore.typing import Array

ITEM_BYTES = 60
FEW = 1024  # this few labels are all fetched at once


def item_array(items: Sequence[Any], kind: str | None) -> Array:
    """Ids or labels as users get them: int64 if all are ints, and otherwise objects."""
    if isinstance(items, range):
        return np.arange(items.start, items.stop)
    if kind == "int" and None not in items:
        return np.array(items, np.int64)
    return np.fromiter(items, object, len(items))


def _distinct(numbers: Array) -> Array:
    """np.unique, which for a plain array hashes slowly and imports numpy.ma."""
    ordered = np.sort(numbers, axis=None)
    return ordered[np.diff(ordered, prepend=ordered[:1] - 1) != 0]


class Decoder(NamedTuple):
    """Turns numbers into ids or labels without the store. With `optional`, -1 is None."""

    items: Array
    numbers: Array | None  # that of each item, ascending; or None if it is the item's position
    optional: bool

    def __call__(self, numbers: Array, /) -> Array:
        at = numbers if self.numbers is None else self.numbers.searchsorted(numbers)
        items = self.items.take(at)
        if self.optional and (missing := numbers < 0).any():
            items = items.astype(object)
            items[missing] = None
        return items

    def only(self, numbers: Array) -> "Decoder":
        """A decoder no larger than these numbers need."""
        numbers = _distinct(numbers)
        at = numbers if self.numbers is None else self.numbers.searchsorted(numbers)
        return Decoder(self.items.take(at), numbers, self.optional)


class Dictionary:
    """What a number stands for never changes, so what is fetched stays true until a rollback."""

    def __init__(
        self,
        fetch: Callable[[list[int]], Mapping[int, Any]],
        kind: str | None,
        optional: bool,
        budget: int,
    ) -> None:
        self._fetch, self._kind, self._optional, self._budget = fetch, kind, optional, budget
        self.nbytes = 0
        self._count = 0
        self._known = np.zeros(1, bool)  # the last entry is for -1
        self._decoder = Decoder(np.zeros(1, np.int64 if kind == "int" else object), None, optional)

    def _look_up(self, numbers: Array) -> Array:
        found = self._fetch((numbers[numbers >= 0] if self._optional else numbers).tolist())
        return item_array([found.get(number, 0) for number in numbers.tolist()], self._kind)

    def decoder(self, numbers: Array, size: int | None) -> Decoder:
        """A decoder for `numbers`, which are below `size`; None if they may be anything."""
        if size == self._count:
            return self._decoder
        if size is None or 9 * size > self._budget:
            numbers = _distinct(numbers)
            return Decoder(self._look_up(numbers), numbers, self._optional)
        if size >= len(self._known):
            spare = max(size, 2 * len(self._known)) + 1 - len(self._known)
            self.nbytes += 9 * spare
            self._known = np.pad(self._known, (0, spare))
            self._decoder = self._decoder._replace(items=np.pad(self._decoder.items, (0, spare)))
        if self._optional and size <= FEW:
            numbers = np.arange(size)
        known = self._known.take(numbers)
        if np.count_nonzero(known) < known.size:
            new = _distinct(numbers[~known & (numbers >= 0)])
            self._decoder.items[new], self._known[new] = self._look_up(new), True
            self._count += len(new)
            self.nbytes += ITEM_BYTES * len(new)
        return self._decoder
