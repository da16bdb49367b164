"""Kernels know labels and text ids as numbers. A lexicon looks the words up as they are needed."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kdstore.kernels.engine import Array

WORD_BYTES = 60
FEW = 1024  # this few words are all fetched at once

Fetch = Callable[[list[int]], tuple[Sequence[int], Sequence[Any]]]


def word_array(words: Sequence[Any], kind: str | None) -> Array:
    """Ids or labels as users get them: int64 if all are ints, and otherwise objects."""
    if kind == "int" and None not in words:
        return np.array(words, np.int64)
    return np.fromiter(words, object, len(words))


def _distinct(numbers: Array) -> Array:
    """np.unique, which for a plain array hashes slowly and imports numpy.ma."""
    ordered = np.sort(numbers, axis=None)
    return ordered[np.diff(ordered, prepend=ordered[:1] - 1) != 0]


class Decoder(NamedTuple):
    """Turns numbers into words without the store. With `optional`, -1 is None."""

    words: Array
    numbers: Array | None  # that of each word, ascending; or None if it is the word's position
    optional: bool

    def __call__(self, numbers: Array) -> Array:
        at = numbers if self.numbers is None else self.numbers.searchsorted(numbers)
        words = self.words.take(at)
        if self.optional and (missing := numbers < 0).any():
            words = words.astype(object)
            words[missing] = None
        return words

    def only(self, numbers: Array) -> "Decoder":
        """A decoder no larger than these numbers need."""
        numbers = _distinct(numbers)
        at = numbers if self.numbers is None else self.numbers.searchsorted(numbers)
        return Decoder(self.words.take(at), numbers, self.optional)


class Lexicon:
    """A number's word never changes, so what is fetched stays true until a rollback."""

    def __init__(self, fetch: Fetch, optional: bool, budget: int) -> None:
        self._fetch, self._optional, self._budget = fetch, optional, budget
        self.reset(None)

    def reset(self, kind: str | None) -> None:
        self.kind, self._count, self.nbytes = kind, 0, 0
        self._known = np.zeros(1, bool)  # the last entry is for -1
        self.decoder = Decoder(
            np.zeros(1, np.int64 if kind == "int" else object), None, self._optional
        )

    def _look_up(self, numbers: Array) -> Array:
        wanted = numbers[numbers >= 0] if self._optional else numbers
        found = dict(zip(*self._fetch(wanted.tolist()), strict=True))
        return word_array([found.get(number, 0) for number in numbers.tolist()], self.kind)

    def knows(self, size: int | None) -> bool:
        """Whether `decoder` has the word of every number below `size`."""
        return size == self._count

    def capture(self, numbers: Array, size: int | None) -> Decoder:
        """A decoder for `numbers`, which are below `size`; None if they may be anything."""
        if self.knows(size):
            return self.decoder
        if size is None or 9 * size > self._budget:
            numbers = _distinct(numbers)
            return Decoder(self._look_up(numbers), numbers, self._optional)
        if size >= len(self._known):
            spare = max(size, 2 * len(self._known)) + 1 - len(self._known)
            self.nbytes += 9 * spare
            self._known = np.pad(self._known, (0, spare))
            self.decoder = self.decoder._replace(words=np.pad(self.decoder.words, (0, spare)))
        if self._optional and size <= FEW:
            numbers = np.arange(size)
        known = self._known.take(numbers)
        if not known.all():
            new = _distinct(numbers[~known & (numbers >= 0)])
            self.decoder.words[new], self._known[new] = self._look_up(new), True
            self._count += len(new)
            self.nbytes += WORD_BYTES * len(new)
        return self.decoder
