"""What a tree with many axes needs of the points table: there, it keeps no second copy of them."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from kdstore.kernels.layout import LEAF, PointBatch
from kdstore.storage.nodes import Rows
from kdstore.tree import codec
from kdstore.typing import Array


class PointSource(Protocol):
    """Points in the store's own type. With `normalized`, the tree holds their unit vectors."""

    normalized: bool
    dtype: np.dtype

    @property
    def count(self) -> int:
        """How many points there are."""

    @property
    def version(self) -> int:
        """Goes up with every change to the points."""

    def changed_since(self, version: int) -> Array | None:
        """The keys of the points that have come, gone or changed; None if they are not known."""

    def batches(self, keys: Array | None = None) -> Iterator[PointBatch]:
        """All the points, or those of `keys` that exist."""

    def tree_coords(self, keys: Array) -> Array:
        """These points as the tree holds them, in this order."""


def _sums(by_axis: Array) -> bytes:
    """For each point, the sum of its coordinates' bits, which any one flipped bit changes."""
    return by_axis.view(f"u{by_axis.itemsize}").sum(axis=0, dtype="<u8").tobytes()


def thinned(rows: Rows, dims: int, dtype: np.dtype) -> Rows:
    """Rows whose leaves hold a sum for each point in place of its coordinates."""
    points = [
        _sums(np.frombuffer(blob, dtype).reshape(dims, -1)) if axis == LEAF else blob
        for axis, blob in zip(rows.heads["axis"].tolist(), rows.points, strict=True)
    ]
    return rows._replace(points=points)


def filled(rows: Rows, source: PointSource) -> Rows:
    """The reverse of `thinned`."""
    points = list(rows.points)
    for i in (rows.heads["axis"] == LEAF).nonzero()[0].tolist():
        keys = codec.leaf_ids(rows.bodies[i])
        by_axis = np.ascontiguousarray(source.tree_coords(keys).T)
        if (sums := _sums(by_axis)) != points[i]:
            wrong = (k for j, k in enumerate(keys) if sums[8 * j :][:8] != points[i][8 * j :][:8])
            raise codec.BadRow(
                f"the row with id {next(wrong, keys[0])} has other coordinates than were stored, "
                "of which a wide store has no second copy (`kdstore restore` puts a backup back)"
            )
        points[i] = by_axis.tobytes()
    return rows._replace(points=points)
