"""The geometry of a picture: the plane of two axes, cut through a store's space."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kdstore import Store
from kdstore.errors import InputError
from kdstore.metrics import ORDERS, RADII, centred
from kdstore.typing import FloatArray


class Window(NamedTuple):
    """The part of the plane that is shown."""

    left: float
    right: float
    bottom: float
    top: float

    def holds(self, x: FloatArray, y: FloatArray) -> NDArray[np.bool_]:
        """Which of these positions are inside."""
        return (self.left <= x) & (x <= self.right) & (self.bottom <= y) & (y <= self.top)

    def grid(self, side: int, *, centres: bool = False) -> tuple[FloatArray, FloatArray]:
        """`side` by `side` positions: from edge to edge, or the centres of that many cells."""
        steps = (np.arange(side) + 0.5) / side if centres else np.linspace(0, 1, side)
        x, y = np.meshgrid(
            self.left + steps * (self.right - self.left),
            self.bottom + steps * (self.top - self.bottom),
        )
        return x, y


class Plane:
    """Two axes of a store, across and up. Every other axis is held at its value in `anchor`.

    A store of one axis has no `up`; its points lie at height 0. On a map, longitudes are moved
    to within 180 degrees of `meridian`, so that a picture can span the antimeridian. An axis with
    a period is shown likewise, about its value in `middle`.
    """

    def __init__(self, store: Store, axes: Sequence[int | str] | None) -> None:
        self.metric = store.metric
        self.names = store.axis_names
        self.scale = store.scale or (1.0,) * store.dims
        self.is_map = store.lat_lon is not None
        self.degree = math.radians(RADII[store.unit or "km"])  # in the store's unit
        self.anchor = np.zeros(store.dims)
        self.meridian = 0.0
        self.periods = {axis: one for axis, one in enumerate(store.period or ()) if one}
        self.middle = {axis: period / 2 for axis, period in self.periods.items()}
        chosen = list(range(min(store.dims, 2))) if axes is None else [*map(self._index, axes)]
        if axes is not None and (len(chosen) != 2 or chosen[0] == chosen[1]):
            raise InputError(f"a picture takes two different axes, not {list(axes)}")
        if store.lat_lon is not None:
            chosen = list(store.lat_lon[::-1])
        self.across: int = chosen[0]
        self.up: int | None = chosen[1] if len(chosen) > 1 else None

    def _index(self, axis: int | str) -> int:
        if isinstance(axis, str) and axis in self.names:
            return self.names.index(axis)
        if isinstance(axis, int | np.integer) and 0 <= axis < len(self.names):
            return int(axis)
        raise InputError(
            f"there is no axis {axis!r}; give a name or a number from 0 to {len(self.names) - 1}"
        )

    def project(self, points: NDArray[Any]) -> tuple[FloatArray, FloatArray]:
        """Where points of shape (n, d) fall in the picture."""
        x = self._shown(points, self.across)
        y = np.zeros_like(x) if self.up is None else self._shown(points, self.up)
        return (wrap_around(x, self.meridian) if self.is_map else x), y

    def _shown(self, points: NDArray[Any], axis: int) -> FloatArray:
        values = points[:, axis].astype(float)
        if axis not in self.periods:
            return values
        start = self.middle[axis] - self.periods[axis] / 2
        return start + (values - start) % self.periods[axis]

    def centre_on(self, x: float, y: float) -> None:
        """Show the axes that wrap about this position."""
        self.meridian = x
        self.middle[self.across] = x
        if self.up is not None:
            self.middle[self.up] = y

    def project_anchor(self) -> tuple[FloatArray, FloatArray]:
        """Where `anchor` falls in the picture."""
        return self.project(self.anchor[np.newaxis])

    def unproject(self, x: FloatArray, y: FloatArray) -> FloatArray:
        """The points, of shape (n, d), that lie at these positions in the plane."""
        points = np.tile(self.anchor, (len(x), 1))
        points[:, self.across] = wrap_around(x) if self.is_map else x
        if self.up is not None:
            points[:, self.up] = np.clip(y, -90, 90) if self.is_map else y
        return points

    def tree_coordinate(self, axis: int, x: FloatArray, y: FloatArray) -> FloatArray:
        """What the tree compares on `axis`: haversine and cosine trees hold unit vectors."""
        if self.is_map:
            lon, lat = np.radians(x), np.radians(y)
            return np.sin(lat) if axis == 2 else np.cos(lat) * (np.sin if axis else np.cos)(lon)
        plain = {self.across: x, self.up: y}.get(axis, np.full_like(x, self.anchor[axis]))
        if axis in self.periods:
            return plain % self.periods[axis]
        return plain / self._length(x, y) if self.metric == "cosine" else plain

    def _length(self, x: FloatArray, y: FloatArray) -> FloatArray:
        shown = [self.across] if self.up is None else [self.across, self.up]
        hidden = np.linalg.norm(np.delete(self.anchor, shown))
        length = np.hypot(x if self.up is None else np.hypot(x, y), hidden)
        return np.maximum(length, np.finfo(float).tiny)

    def distance(self, x: FloatArray, y: FloatArray, p: float | None) -> FloatArray:
        """How far these positions are from `anchor`, closely enough to draw by."""
        x0, y0 = self.project_anchor()
        if self.metric not in ORDERS:
            chord = np.zeros_like(x)
            for axis in range(3 if self.is_map else len(self.anchor)):
                step = self.tree_coordinate(axis, x, y) - self.tree_coordinate(axis, x0, y0)
                chord = np.hypot(chord, step)
            if self.is_map:
                return self.degree * np.degrees(2 * np.arcsin(np.minimum(chord / 2, 1)))
            return chord**2 / 2
        dx = self._gap(x - x0, self.across)
        if self.up is None:
            return dx
        dy = self._gap(y - y0, self.up)
        order = p or ORDERS[self.metric]
        longer = np.maximum(np.maximum(dx, dy), np.finfo(float).tiny)  # keeps powers in range
        return longer * (1 + (np.minimum(dx, dy) / longer) ** order) ** (1 / order)

    def _gap(self, steps: FloatArray, axis: int) -> FloatArray:
        shorter = centred(steps, self.periods[axis]) if axis in self.periods else steps
        return np.abs(shorter) / self.scale[axis]

    def aspect(self, height: float) -> float:
        """How much longer a unit is up than across, at this height, for distances to look true."""
        if self.is_map:
            return 1 / max(math.cos(math.radians(height)), 0.2)
        return 1.0 if self.up is None else self.scale[self.across] / self.scale[self.up]

    def around(self, radius: float) -> Window | None:
        """A window with room around the ball about `anchor`, or None if it is a dot or endless."""
        if self.metric == "cosine" or self.up is None:
            return None
        (x,), (y,) = self.project_anchor()
        up = 2.2 * radius * (1 / self.degree if self.is_map else self.scale[self.up])
        across = 1.4 * up * self.aspect(y)
        if x + across == x or y + up == y or math.isinf(across):
            return None
        return self._clipped(Window(x - across, x + across, y - up, y + up))

    def covering(self, x: FloatArray, y: FloatArray) -> Window:
        """A window with a margin around these positions."""
        edges = []
        for values in (x, y):
            low, high = (values.min(), values.max()) if len(values) else (0.0, 0.0)
            margin = (high - low) * (0.04 if len(values) > 100 else 0.15)
            margin = max(margin, abs(low) * 1e-12) if margin else max(abs(low) * 1e-3, 1)
            edges += [float(low - margin), float(high + margin)]
        return self._clipped(Window(*edges))

    def _clipped(self, window: Window) -> Window:
        if not self.is_map:
            return window
        left, right = np.clip([window.left, window.right], self.meridian - 180, self.meridian + 180)
        bottom, top = np.clip([window.bottom, window.top], -90, 90)
        return Window(left, right, bottom, top)


def wrap_around(lon: Any, meridian: float = 0.0) -> Any:
    """The same longitudes, within 180 degrees of `meridian`."""
    return lon - 360 * np.round((lon - meridian) / 360)


class PrincipalPlane(Plane):
    """The plane in which a store of many axes spreads most, through `anchor`.

    Positions are in the units that distances are measured in: scaled, or on unit vectors.
    """

    def __init__(self, store: Store, sample: NDArray[Any]) -> None:
        super().__init__(store, None)
        measured = self._measured(sample)
        self._centre = measured.mean(axis=0)
        _, sizes, axes = np.linalg.svd(measured - self._centre, full_matrices=False)
        # An axis has no sign of its own, so its largest part is made positive.
        self._axes = axes[:2] * np.sign(axes[[0, 1], np.abs(axes[:2]).argmax(axis=1)])[:, None]
        shares = (
            np.square(sizes / sizes[0]) / np.square(sizes / sizes[0]).sum() if sizes[0] else sizes
        )
        self.names = tuple(f"principal axis {i + 1} ({shares[i]:.0%} of variance)" for i in (0, 1))

    def _measured(self, points: NDArray[Any]) -> FloatArray:
        scaled = points / np.array(self.scale)
        if self.metric != "cosine":
            return scaled
        return scaled / np.linalg.norm(scaled, axis=1, keepdims=True).clip(np.finfo(float).tiny)

    def project(self, points: NDArray[Any]) -> tuple[FloatArray, FloatArray]:
        x, y = self._axes @ (self._measured(points) - self._centre).T
        return x, y

    def unproject(self, x: FloatArray, y: FloatArray) -> FloatArray:
        (x0,), (y0,) = self.project_anchor()
        steps = np.column_stack([x - x0, y - y0]) @ self._axes
        return (self._measured(self.anchor[np.newaxis]) + steps) * np.array(self.scale)

    def distance(self, x: FloatArray, y: FloatArray, p: float | None) -> FloatArray:
        """No circle in this plane tells which points are near, so none is drawn."""
        return np.zeros_like(x)

    def aspect(self, height: float) -> float:
        return 1.0

    def around(self, radius: float) -> Window | None:
        return None
