"""Before an export, find which meta keys can be plain columns.

A key gets its own column only if importing that column gives the same values back. Any other key
goes into one "meta" column of JSON objects, so nothing is lost in a format with weaker types.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from kdstore.files.columns import MetaColumn, moment
from kdstore.files.formulas import guard
from kdstore.files.grid import is_good_name
from kdstore.files.layout import RESERVED
from kdstore.files.numbers import INT64, Numbers
from kdstore.files.table import SETTINGS_KEY, fold

_MOST_COLUMNS = 1_000
_SPECIAL = {*RESERVED, SETTINGS_KEY, "", "point", "points", "vector", "embedding", "unnamed: 0"}


class MetaPlan(NamedTuple):
    """The type of each key that is a column, and whether other keys need the "meta" column."""

    plain: dict[str, type]
    packed: bool

    def split(self, metas: list[dict[str, Any]]) -> tuple[list[list[Any]], list[Any]]:
        """The plain columns, and each point's other keys, or None."""
        columns = [[meta.get(key) for meta in metas] for key in self.plain]
        if not self.packed:
            return columns, []
        rest = [{k: v for k, v in meta.items() if k not in self.plain} or None for meta in metas]
        return columns, rest


def plan_meta(batches: Iterable[list[dict[str, Any]]], taken: Iterable[str], form: str) -> MetaPlan:
    """Look at all the meta. `taken` has the names of the coordinate columns."""
    reserved = _SPECIAL | set(map(fold, taken))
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
            if len(kinds) < _MOST_COLUMNS and fold(key) not in reserved and is_good_name(key):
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
        return moment(value) == value
    return isinstance(value, float) or (isinstance(value, int) and value in INT64)
