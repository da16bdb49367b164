"""The tree knows labels, and the text of indexed meta, by codes. These tables hand them out."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from kdstore.storage import catalog
from kdstore.store.session import Session
from kdstore.typing import Array

SMALL = 4096  # a table of this many is kept whole, so that a lookup needs no statement
MOST_KEPT = 100_000
UNKNOWN = -2.0  # stands for an item that has no code, which only damage can leave


class Codes:
    """A code never changes, so what is fetched stays true until a rollback or a rebuild."""

    def __init__(self, session: Session, table: catalog.CodeTable) -> None:
        self._session, self._table = session, table
        self._known: dict[Any, int] = {}
        self._whole_at = 0  # every code below this is known

    def whole(self) -> dict[Any, int] | None:
        """Every item's code, if they are few."""
        size = getattr(self._session.state, self._table.counter)
        if self._whole_at != size:
            if size > SMALL:
                return None
            self._known |= catalog.codes_from(self._session.db, self._table, self._whole_at)
            self._whole_at = size
        return self._known

    def of(self, items: Iterable[Any]) -> dict[Any, int]:
        """A dict that has the code of each of these items that has one."""
        if self.whole() is None:
            if len(self._known) > MOST_KEPT:
                self._known = {}
            if new := [item for item in items if item not in self._known]:
                self._known |= catalog.codes_of(self._session.db, self._table, new)
        return self._known

    def missing(self, cells: Sequence[Any]) -> list[Any]:
        """Those of some cells that have no code, each once."""
        items = dict.fromkeys(cells)
        items.pop(None, None)
        return list(itertools.filterfalse(self.of(items).__contains__, items))

    def add(self, items: list[Any]) -> None:
        state, counter = self._session.state, self._table.counter
        first = getattr(state, counter)
        codes = dict(zip(items, itertools.count(first)))
        catalog.add_codes(self._session.db, self._table, codes)
        setattr(state, counter, first + len(codes))
        self._known |= codes
        if self._whole_at == first and first + len(codes) <= SMALL:
            self._whole_at += len(codes)

    def column(self, cells: Sequence[Any]) -> Array:
        """The codes of some cells that `missing` has seen, with NaN for None."""
        known = self._known
        known[None] = np.nan  # type: ignore[assignment]
        try:
            return np.fromiter(map(known.get, cells, itertools.repeat(UNKNOWN)), float, len(cells))
        finally:
            del known[None]
