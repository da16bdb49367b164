"""Match a file's axes to a store's, so that latitude stays latitude."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import TYPE_CHECKING, Any

from kdstore.metrics import find_lat_lon, north_east, sphere_axes
from kdstore.store.validation.tables import fold

if TYPE_CHECKING:
    from kdstore import Store

_MOST_CANDIDATES = 100


def lat_lon_of(store: "Store") -> tuple[int, int] | None:
    """The store's axes of latitude and longitude, whatever its metric."""
    return store.lat_lon or find_lat_lon(store.axes or ())


def lat_lon_columns(names: Sequence[str]) -> list[int] | None:
    """The columns of latitude and longitude, if just one pair is named so."""
    like = [
        i for i, name in enumerate(names) if any(map(name.lower().count, ("lat", "lon", "lng")))
    ]
    pairs = [
        [lat, lon]
        for lat, lon in product(like[:_MOST_CANDIDATES], repeat=2)
        if find_lat_lon([names[lat], names[lon]]) == (0, 1)
    ]
    plain = [pair for pair in pairs if find_lat_lon([names[pair[0]], "lon"])]
    found = plain or pairs
    return found[0] if len(found) == 1 else None


def new_axes(names: Sequence[str] | None, exported: Mapping[str, Any]) -> Sequence[str] | None:
    """The names for a new store's axes. They are replaced if they would swap an export's."""
    lat_lon = _exported_lat_lon(exported)
    if lat_lon and len(names or lat_lon) == 2 and lat_lon != sphere_axes(names):
        return ["lat", "lon"] if lat_lon == (0, 1) else ["lon", "lat"]
    return names


def axis_order(
    names: Sequence[str] | None, exported: Mapping[str, Any], store: "Store", stated: bool
) -> list[int] | None:
    """The file's axis for each of the store's, or None if they go by position."""
    ours, theirs = list(map(fold, store.axes or ())), list(map(fold, names or ()))
    if ours and sorted(ours) == sorted(set(theirs)):
        return list(map(theirs.index, ours))
    if store.dims != 2:
        return None
    in_file = _exported_lat_lon(exported) or north_east(names)
    if in_file is None and exported.get("metric") == "haversine":
        in_file = 0, 1
    # On a flat store with the axes x and y, the order that a user states is not overruled.
    in_store = lat_lon_of(store) or (None if stated else north_east(store.axes))
    return [1, 0] if in_file and in_store and in_file != in_store else None


def _exported_lat_lon(exported: Mapping[str, Any]) -> tuple[int, int] | None:
    return next((pair for pair in ((0, 1), (1, 0)) if exported.get("lat_lon") == list(pair)), None)
