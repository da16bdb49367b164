"""Which points are held out together.

Leave-one-out, groups and folds differ only in the *unit* that a point belongs to: itself, its
group or its fold.
"""

import hashlib
from collections.abc import Iterable

import numpy as np

from kdstore.errors import InputError
from kdstore.kernels.positions import Positions
from kdstore.learning.source import ExampleSource, Scope
from kdstore.typing import Array


class Units:
    """The point keys[i] is in units[i]. Keys ascend."""

    def __init__(self, keys: Array, units: Array, share: float = 0.0) -> None:
        self.keys, self.units = keys, units
        self.share = share  # the part of a point's neighbours expected in its own unit
        self._positions = Positions(keys)

    def of(self, keys: Array) -> Array:
        """The unit of each key."""
        return self.units[self._positions.of(keys)]


def assign_units(
    source: ExampleSource,
    scope: Scope,
    group: str | None,
    folds: int | None,
    rng: "np.random.Generator",
) -> Units | None:
    """The units for folds of points, groups, or folds of whole groups. None is leave-one-out."""
    if group is None and folds is None:
        return None
    keys, strata, groups = _read_groups(source, scope, group)
    if group is not None and groups.min() == groups.max():
        raise InputError(
            "all the points are in one group, so none is left to vote; choose another group"
        )
    if folds is None:
        return Units(keys, groups)
    member_of: Array | slice = slice(None)
    if group is not None:
        _, firsts, member_of = np.unique(groups, return_index=True, return_inverse=True)
        strata = strata[firsts]
    if folds > len(strata):
        raise InputError(
            f"folds is {folds}, but there are only {len(strata)} "
            f"{'points' if group is None else 'groups'} to share among them; ask for fewer"
        )
    return Units(keys, assign_folds(strata, folds, rng)[member_of], 1 / folds)


def assign_folds(strata: Array, folds: int, rng: "np.random.Generator") -> Array:
    """A fold for each item: shuffled, then dealt like cards, one stratum after another."""
    order = rng.permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    assigned = np.empty(len(strata), np.min_scalar_type(folds))
    assigned[order] = np.resize(np.arange(folds, dtype=assigned.dtype), len(strata))
    return assigned


def _read_groups(source: ExampleSource, scope: Scope, group: str | None) -> tuple[Array, ...]:
    """Each point's key, stratum and group. With no `group`, the last is the key again."""
    by_point = group == "point"
    cells = None if group is None or by_point else source.scan_field(group, scope)
    runs = []
    for examples in source.scan_examples(scope):
        keys = groups = examples.keys
        strata = examples.truth if scope.target == "label" else np.zeros(len(keys), np.int32)
        if by_point:
            groups = _digests(row.tobytes() for row in examples.points + 0.0)  # -0.0 becomes 0.0
        elif cells is not None:
            groups = _digests(map(_group_name, keys.tolist(), cells))
        runs.append((keys, strata, groups))
    return tuple(map(np.concatenate, zip(*runs, strict=True)))


def _group_name(key: int, cell: object) -> bytes:
    """Equal cells make a group. A point that lacks the field is a group by itself."""
    if cell is None or cell != cell:
        return b"#%d" % key
    return ascii(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).encode()


def _digests(names: Iterable[bytes]) -> Array:
    """64 bits for each name, so that a group costs the same however long its name is."""
    hashed = b"".join(hashlib.blake2b(name, digest_size=8).digest() for name in names)
    return np.frombuffer(hashed, "<i8")
