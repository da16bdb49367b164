"""Before an export, find which meta keys can be plain columns.

A key gets its own column only if importing that column gives the same values back. Any other key
goes into one "meta" column of JSON objects, so nothing is lost in a format with weaker types.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from kdstore.files.columns.meta import MetaColumn, stored_spelling
from kdstore.files.columns.numbers import INT64, Numbers
from kdstore.files.columns.roles import is_plain_name
from kdstore.files.formulas import guard
from kdstore.store.validation.tables import fold

_MOST_COLUMNS = 1_000


class MetaPlan(NamedTuple):
    """The type of each key that is a column, and whether other keys need the "meta" column."""

    plain: dict[str, type]
    packed: bool

    def rest(self, meta: dict[str, Any]) -> dict[str, Any] | None:
        """A point's keys that have no column, if it has any."""
        return {key: value for key, value in meta.items() if key not in self.plain} or None


def plan_meta(batches: Iterable[list[dict[str, Any]]], taken: Iterable[str], form: str) -> MetaPlan:
    """Look at all the meta. `taken` has the names of the coordinate columns."""
    reserved = set(map(fold, taken))
    kinds: dict[str, set[type]] = {}
    as_read: dict[str, MetaColumn] = {}
    unfit = set()
    unnamed = False  # whether some key can't be a column's name
    for metas in batches:
        by_key = defaultdict(list)
        for meta in metas:
            for key, value in meta.items():
                by_key[key].append(value)
        for key, values in by_key.items():
            if len(kinds) < _MOST_COLUMNS and fold(key) not in reserved and is_plain_name(key):
                kinds[key] = set()
                reserved.add(fold(key))
                as_read[key] = MetaColumn(Numbers("."), textual=True)
            if key not in kinds:
                unnamed = True
            elif key in unfit or not all(map(_survives, values)):
                unfit.add(key)
            else:
                kinds[key].update(map(type, values))
                if form == "csv" and kinds[key] == {str}:
                    as_read[key].see(list(map(guard, values)), np.zeros(len(values)))

    def fits(key: str) -> bool:
        if key in unfit or form == "geojson":
            return key not in unfit
        if form == "csv" and kinds[key] == {str}:
            return as_read[key].kind == "text"
        return len(kinds[key]) == 1 or (form == "csv" and kinds[key] == {int, float})

    plain = {key: next(iter(found)) for key, found in kinds.items() if fits(key)}
    return MetaPlan(plain, unnamed or len(plain) < len(kinds))


def _survives(value: Any) -> bool:
    if isinstance(value, str):
        return stored_spelling(value) == value
    return isinstance(value, float) or (isinstance(value, int) and value in INT64)
