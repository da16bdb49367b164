"""Check single arguments: counts, radii, orders, and the settings of a new store."""

import math
import numbers
import os
import sys
from collections.abc import Collection, Iterable
from typing import Any, get_args

import numpy as np

from kdstore import metrics
from kdstore.errors import InputError
from kdstore.kernels.build import SPLITS
from kdstore.kernels.layout import MAX_COLUMNS, OWN_COLUMNS
from kdstore.typing import DType

MAX_DIMS = 4096
MAX_LEAF_SIZE = 4096
DTYPES = get_args(DType)
TYPES = {int: "int", "int": "int", "int64": "int", str: "text", "str": "text", "text": "text"}


INCLUDED = {"meta": "meta", "points": "coords"}


def brief(value: Any) -> str:
    """A user's value, short enough for a message."""
    is_time = isinstance(value, np.datetime64 | np.timedelta64)  # whose item may be a plain int
    text = repr(value.item() if isinstance(value, np.generic) and not is_time else value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def is_number(value: Any, kind: type = numbers.Real) -> bool:
    """Whether a value is a number. Python counts a bool as one, and NumPy a duration."""
    return isinstance(value, kind) and not isinstance(value, bool | np.timedelta64)


def _float(value: Any) -> float:
    return math.inf if isinstance(value, int) and value > sys.float_info.max else float(value)


def count(name: str, value: Any, least: int = 1, most: float = math.inf) -> int:
    """A whole number from `least` to `most`."""
    if type(value) is int and least <= value <= most and value < 2**62:
        return value
    if not is_number(value, numbers.Integral) or not least <= value <= most:
        span = f"of {least} or more" if most == math.inf else f"from {least} to {most:,}"
        raise InputError(f"{name} must be a whole number {span}, not {brief(value)}")
    return min(int(value), 2**62)  # more than any store holds, and safe to add to


def amount(name: str, value: Any) -> float:
    """A number of 0 or more, which may be infinite."""
    if not is_number(value) or not value >= 0:
        raise InputError(f"{name} must be a number of 0 or more, not {brief(value)}")
    return _float(value)


def radius(value: Any) -> float:
    """The radius of a search."""
    return amount("radius", value)


def order(p: Any, metric: str) -> float:
    """A Minkowski order, for a metric that takes one."""
    if metric in metrics.FORMS:
        raise InputError(f"a {metric} store has one fixed distance. Leave out p")
    if not is_number(p) or not p >= 1:
        raise InputError(f"p must be a number from 1 to inf, not {brief(p)}")
    return _float(p)


def order_or_none(p: Any, metric: str) -> float | None:
    """A Minkowski order, or None for the metric's own."""
    return None if p is None else order(p, metric)


def choice(name: str, value: Any, choices: Collection[str]) -> str:
    """One of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {brief(value)}")
    return value


def path(value: Any) -> str:
    """The path of a file, as text."""
    if not isinstance(value, str | os.PathLike) or not (text := os.fsdecode(value)) or "\0" in text:
        raise InputError(f"a path must name a file, not {brief(value)}")
    return text


def scale(value: Any, dims: int, metric: str) -> list[float] | None:
    """A divisor for each axis, or None."""
    if value is None:
        return None
    if metric in metrics.FORMS:
        raise InputError(f"a {metric} store has one fixed distance, and can't be scaled")
    divisors = np.asarray(value, object)
    if divisors.shape != (dims,) or not all(is_number(x) for x in divisors):
        raise InputError(f"scale must be {dims} numbers, one for each axis, not {brief(value)}")
    for axis, divisor in enumerate(divisors):
        if not 1 / metrics.LARGEST <= divisor <= metrics.LARGEST:
            raise InputError(f"scale must be from 1e-150 to 1e150, but axis {axis} has {divisor}")
    return [float(divisor) for divisor in divisors]


def period(value: Any, dims: int, metric: str) -> list[float | None] | None:
    """For each axis the length after which it wraps, or None; and None if no axis does."""
    if value is None:
        return None
    lengths = np.asarray(value, object)
    if lengths.shape != (dims,) or not all(x is None or is_number(x) for x in lengths):
        raise InputError(
            f"period must be {dims} numbers, one for each axis, with None for an axis that does "
            f"not wrap, not {brief(value)}"
        )
    for axis, length in enumerate(lengths):
        if length is not None and not 1 / metrics.LARGEST <= length <= metrics.LARGEST:
            raise InputError(
                f"a period must be None or from 1e-150 to 1e150, but axis {axis} has {length}"
            )
    if not any(lengths):
        return None
    if metric in metrics.FORMS:
        raise InputError(f"a {metric} store takes no period. Leave it out, or give another metric")
    return [None if length is None else float(length) for length in lengths]


def _axes(dims: Any) -> tuple[int, list[str] | None]:
    if isinstance(dims, str) or not np.iterable(dims):
        return count("dims, unless it is a list of axis names,", dims, 1, MAX_DIMS), None
    names = list(dims)
    count("the number of axes", len(names), 1, MAX_DIMS)
    seen = set()
    for name in names:
        if not isinstance(name, str) or not name or "\0" in name:
            raise InputError(f"an axis name must be text, not empty and with no NUL: {brief(name)}")
        if name in seen:
            raise InputError(f"two axes are named {brief(name)}. Give each its own name")
        seen.add(name)
    return len(names), [str(name) for name in names]


def _id_type(name: str, value: Any) -> str | None:
    if value is not None and (not isinstance(value, str | type) or value not in TYPES):
        raise InputError(f"{name} must be 'int' or 'text', not {brief(value)}")
    return TYPES.get(value)


def settings(dims: Any, metric: Any, dtype: Any, split: Any, **optional: Any) -> dict[str, Any]:
    """The arguments of `create`, as they are stored. Those left open stay None."""
    dims, axes = _axes(dims)
    if metric is None:
        is_sphere = metrics.find_lat_lon(axes or ()) or metrics.is_sky(axes or ())
        metric = "haversine" if is_sphere else "euclidean"
    if choice("metric", metric, metrics.METRICS) == "haversine" and dims != 2:
        raise InputError(f"haversine needs 2 axes, latitude and longitude, not {dims}")
    if isinstance(dtype, np.dtype | type):
        dtype = np.dtype(dtype).name
    leaf_size, unit, crs = optional["leaf_size"], optional["unit"], optional["crs"]
    if unit is not None and metric != "haversine":
        raise InputError(f"unit is for haversine, and the metric is {metric}. Leave it out")
    if crs is not None and (not isinstance(crs, str) or metric == "haversine"):
        raise InputError("crs is text such as 'EPSG:27700', for a store of projected points")
    return {
        "dims": dims,
        "axes": axes,
        "metric": metric,
        "scale": scale(optional["scale"], dims, metric),
        "period": period(optional["period"], dims, metric),
        "unit": None if unit is None else choice("unit", unit, metrics.RADII),
        "crs": crs,
        "dtype": choice("dtype", dtype, DTYPES),
        "split": choice("split", split, SPLITS),
        "leaf_size": None if leaf_size is None else count("leaf_size", leaf_size, 1, MAX_LEAF_SIZE),
        "id_type": _id_type("id_type", optional["id_type"]),
        "label_type": _id_type("label_type", optional["label_type"]),
    }


def refuse_other_settings(asked: dict[str, Any], held: dict[str, Any], path: str) -> None:
    """Refuse an existing store that `create` would not have made. A type may still be open."""
    for name, value in asked.items():
        if value not in (None, held[name]) and not (held[name] is None and name.endswith("_type")):
            raise InputError(
                f"{path} exists with {name} {brief(held[name])}, not {brief(value)}. "
                "Ask for the same settings, or use kdstore.open"
            )


def default_unit(axes: list[str] | None) -> str:
    """The unit of a haversine store that was given none."""
    return "deg" if metrics.is_sky(axes or ()) else "km"


def is_wide(dims: int, dtype: Any) -> bool:
    """Whether points are so long that the tree should keep no second copy of them."""
    return dims >= 64 and dims * np.dtype(dtype).itemsize >= 512


def index(value: Any) -> Any:
    """The meta keys that the tree is to carry, or "auto"."""
    if value is None or (isinstance(value, str) and value == "auto"):
        return "auto"
    names = [value] if isinstance(value, str) or not np.iterable(value) else list(value)
    if not all(isinstance(name, str) for name in names):
        raise InputError(f'index is "auto" or a list of meta keys, not {brief(value)}')
    count("the number of indexed keys", len(set(names)), 0, MAX_COLUMNS - OWN_COLUMNS)
    return list(dict.fromkeys(names))


def include(value: Any) -> list[str]:
    """The columns of the points table that `include` names."""
    names = [value] if isinstance(value, str) or not isinstance(value, Iterable) else value
    return [INCLUDED[choice("include", name, INCLUDED)] for name in names]
