"""Point geometries as coordinates: Shapely's, WKT and WKB, in the CRS that a store needs."""

import json
import re
from typing import Any, NamedTuple

import numpy as np

from kdstore.errors import InputError, RowError, require
from kdstore.metrics import Space, find_lat_lon, north_east
from kdstore.store.validation.arguments import brief
from kdstore.typing import Array

DEGREES = "EPSG:4326"
UNKNOWN = "unknown"  # the CRS of data that could have told it, and does not
NAMES = ("geometry", "geom", "the geom", "wkb geometry", "wkt", "wkb")  # of a column, folded
_POINT, _MULTIPOINT = 0, 4  # Shapely's type ids
_SRID = re.compile(r"\s*SRID=(\d+);", re.IGNORECASE)


class Points(NamedTuple):
    """Geometries that have been read. An empty one, and one that is no point, is NaN."""

    xyz: Array  # (n, 3), east first, with NaN for no height
    faults: dict[int, str]  # what is wrong with each row that is no point
    crs: str | None  # as the cells themselves tell it


def is_shape(item: object) -> bool:
    """Whether something is a geometry of Shapely's. Asking Shapely would import it."""
    return type(item).__module__.startswith("shapely.")


def read(cells: Any) -> Points:
    """Shapely geometries, WKT, or WKB as bytes or hex, all of one sort. None is empty."""
    shapely = require("shapely", "geo")
    cells = np.fromiter(cells, object, len(cells))
    given = np.array([is_shape(c) or (isinstance(c, str | bytes) and bool(c)) for c in cells], bool)
    shapes: Any = cells.copy()
    shapes[~given], srids = None, set()
    first = cells[given.argmax()] if given.any() else None
    try:
        with np.errstate(all="ignore"):
            if isinstance(first, str) and not first.startswith("0"):
                if _SRID.match(first):
                    srids = {int(found[1]) for c in shapes[given] if (found := _SRID.match(c))}
                    shapes[given] = [_SRID.sub("", cell) for cell in shapes[given]]
                shapes = shapely.from_wkt(shapes, on_invalid="ignore")
            elif isinstance(first, str | bytes):
                shapes = shapely.from_wkb(shapes, on_invalid="ignore")
                srids = set(np.unique(shapely.get_srid(shapes)).tolist()) - {0, -1}
        kinds = shapely.get_type_id(shapes)
    except (TypeError, NotImplementedError) as error:
        raise InputError(f"a column of geometries holds something else too: {error}") from None
    if len(srids) > 1:
        raise InputError(f"the geometries mix the SRIDs {sorted(srids)}. Reproject them to one")
    alone = (kinds == _MULTIPOINT) & (shapely.get_num_geometries(shapes) == 1)
    shapes[alone], kinds[alone] = shapely.get_geometry(shapes[alone], 0), _POINT
    coordinates, rows = shapely.get_coordinates(
        np.where(kinds == _POINT, shapes, None), include_z=True, return_index=True
    )
    xyz = np.full((len(cells), 3), np.nan)
    xyz[rows] = coordinates
    faults = {
        row: f"{brief(cells[row])} is not a geometry"
        if shapes[row] is None
        else f"the geometry is a {shapes[row].geom_type}, and only a Point has coordinates"
        for row in np.flatnonzero(given & (kinds != _POINT)).tolist()
    }
    return Points(xyz, faults, f"EPSG:{srids.pop()}" if srids else None)


def _parsed(crs: Any) -> Any:
    pyproj = require("pyproj", "geo")
    try:
        return pyproj.CRS.from_user_input(crs)
    except pyproj.exceptions.CRSError:
        raise InputError(f"{brief(crs)} is no CRS that PROJ knows. Give an EPSG code") from None


def crs_name(crs: Any) -> str:
    """A CRS as short text: its code if it has one, and otherwise WKT."""
    if not crs:
        return UNKNOWN
    code = crs.get("id", {}) if isinstance(crs, dict) else {}
    name = f"{code['authority']}:{code['code']}" if {"authority", "code"} <= set(code) else crs
    if not (isinstance(name, str) and re.fullmatch(r"\w+:\w+", name)):
        name = _parsed(crs).to_string()
    return DEGREES if name == "OGC:CRS84" else name


def as_projjson(crs: str) -> dict[str, Any]:
    return _parsed(crs).to_json_dict()


def is_geographic(crs: str | None) -> bool:
    """Whether a CRS is known to be of latitudes and longitudes."""
    return crs == DEGREES or (crs not in (None, UNKNOWN) and _parsed(crs).is_geographic)


def reprojected(xyz: Array, source: str | None, target: str | None) -> Array:
    """Points in the target's CRS. With no target, or no source that could be told, as they are."""
    if source == UNKNOWN and target == DEGREES:
        raise InputError(
            "the geometries have no CRS, so nothing says that they are longitudes and latitudes. "
            "Give them one, as with GeoPandas' set_crs or `ogr2ogr -a_srs`"
        )
    if source in (None, UNKNOWN) or target in (None, source):
        return xyz
    pyproj = require("pyproj", "geo")
    try:
        transformer = pyproj.Transformer.from_crs(_parsed(source), _parsed(target), always_xy=True)
    except pyproj.exceptions.ProjError:
        raise InputError(f"PROJ knows no way from {brief(source)} to {brief(target)}") from None
    x, y = transformer.transform(xyz[:, 0], xyz[:, 1])
    return np.column_stack([x, y, xyz[:, 2]])


def in_arrow(schema: Any) -> tuple[str, str] | None:
    """The name and CRS of the column of WKB that GeoParquet's or GeoArrow's metadata tells of."""
    try:
        if geo := json.loads((schema.metadata or {}).get(b"geo", b"{}")):
            column = geo["columns"][geo["primary_column"]]
            if geo["primary_column"] in schema.names:
                return geo["primary_column"], crs_name(column.get("crs", DEGREES))
        for field in schema:
            notes = field.metadata or {}
            if notes.get(b"ARROW:extension:name") in (b"geoarrow.wkb", b"ogc.wkb"):
                crs = json.loads(notes.get(b"ARROW:extension:metadata") or b"{}").get("crs")
                return field.name, crs_name(crs)
    except (json.JSONDecodeError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"the table's description of its geometry is damaged: {error}") from None
    return None


def crs_of(data: Any) -> str | None:
    """The CRS of a GeoSeries, or of a table's geometries. None for what can't have one."""
    if type(data).__module__.startswith("geopandas."):
        return crs_name(getattr(data, "crs", None))
    found = in_arrow(data.schema) if hasattr(data, "column_names") else None
    return found and found[1]


def coordinates(cells: Any, crs: str | None, space: Space) -> Array:
    """Geometries as points of a store, with NaN for an empty one."""
    xyz, faults, told = read(cells)
    if faults:
        raise RowError(*min(faults.items()))
    places = space.lat_lon or find_lat_lon(space.axes or ())
    xyz = reprojected(xyz, crs or told, DEGREES if places else space.crs)
    if space.dims == 3:
        return xyz
    return xyz[:, [1, 0] if (places or north_east(space.axes)) == (0, 1) else [0, 1]]
