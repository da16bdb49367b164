"""GeoJSON's point features as rows, and what their coordinates mean."""

import re
from typing import Any

from kdstore.files.messages import FileError, shown
from kdstore.store.validation.tables import fold

# EPSG codes of latitude and longitude from Greenwich, in degrees. The blocks are older datums.
_OLDER_DATUMS = {*range(4120, 4327), *range(4600, 4766)} - {4217, 4647, *range(4652, 4657)}
_DEGREES = _OLDER_DATUMS | {4490, 4937, 4979, 6318, 6365, 6668, 6706, 7843, 7844}
_PROJECTED = (range(2000, 3800), range(3857, 3858), range(20100, 33000))
_EPSG_CODE = re.compile(r"EPSG\D(?:.*\D)?(\d{4,6})\s*\Z", re.IGNORECASE)


def is_feature(value: Any) -> bool:
    """Whether a JSON value is a feature, or a bare Point."""
    if not isinstance(value, dict):
        return False
    if "geometry" in value:
        return value.get("type") == "Feature" or "properties" in value
    return value.get("type") == "Point" and "coordinates" in value


def feature_row(feature: dict[str, Any]) -> dict[str, Any]:
    """A feature's cells, with its place as "lat" and "lon". Raises ValueError with the cause."""
    geometry = feature.get("geometry", feature)
    kind = geometry.get("type") if isinstance(geometry, dict) else geometry
    if kind != "Point" or not isinstance(geometry, dict):
        raise ValueError(f"the geometry is {shown(kind)}, and only a Point can be stored")
    place = geometry.get("coordinates")
    if not isinstance(place, list) or len(place) < 2:
        raise ValueError(f"a Point needs [longitude, latitude], not {shown(place)}")
    properties = feature.get("properties") or {}
    if not isinstance(properties, dict):
        raise ValueError(f"properties must be an object, not {shown(properties)}")
    row = {"lat": place[1], "lon": place[0]}
    if feature.get("id") is not None:
        row["id"] = feature["id"]
    if len(place) > 2:
        row["elevation"] = place[2]
    own = dict(row)
    for key, value in properties.items():
        if (name := fold(key)) not in own:
            row[key] = value
        elif value != own[name]:
            row[f"properties.{key}"] = value
    return row


def could_be_degrees(row: dict[str, Any]) -> bool:
    """Whether a feature's place is within the range of latitude and longitude."""
    try:
        return bool(abs(row["lat"]) <= 90 and abs(row["lon"]) <= 360)
    except TypeError:
        return True


def projection(crs: Any, in_doubt: bool) -> str | None:
    """The name of a `crs` member, or None if it means degrees.

    With `in_doubt`, nothing else tells degrees from metres, so one that isn't known is refused.
    """
    properties = crs.get("properties") if isinstance(crs, dict) else None
    if isinstance(properties, dict):
        crs = properties.get("name") or f"EPSG:{properties.get('code')}"
    found = _EPSG_CODE.search(str(crs)[:200])
    code = int(found[1]) if found else 0
    if not crs or code in _DEGREES or re.search(r"CRS:?(84|83|27)", str(crs)):
        return None
    if in_doubt and not any(code in block for block in _PROJECTED):
        raise FileError(
            f"its crs, {shown(crs)}, is not one that kdstore knows. If its coordinates are "
            "longitude and latitude, remove the crs; if they are projected, give --coords x,y"
        )
    return str(crs)
