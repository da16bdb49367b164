"""Read a layer of points through GDAL: GeoPackage, shapefile, FlatGeobuf, GPX or KML.

GDAL chooses its driver by itself, and some drivers open other files or the network. So it is shown
only a private copy, under the suffix of one driver, of a file that starts as that driver's do.
"""

import os
import re
import shutil
from dataclasses import replace
from pathlib import Path
from typing import IO

from kdstore.errors import require
from kdstore.files.messages import FileError, listed, shown
from kdstore.files.readers.content import ZIP_ERRORS, Content
from kdstore.files.readers.json_records import parse_json
from kdstore.files.readers.request import ReadRequest
from kdstore.files.readers.signatures import GIS_DRIVERS, format_of_start
from kdstore.files.table import SETTINGS_KEY, InputTable, rows_per_chunk
from kdstore.storage.files import refuse_open_store
from kdstore.store.validation import geometry
from kdstore.store.validation.tables import fold

pyogrio = require("pyogrio", "geo")

_ERRORS = (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError, *ZIP_ERRORS, OSError)
_SIDECARS = {"shp": (".shx", ".dbf", ".prj", ".cpg"), "gpkg": (".gpkg-wal",)}
_OTHER_DRIVERS = re.compile(rb"<(OGR|GDAL|VRT)|Capabilities|gdal_streamed_alg", re.IGNORECASE)
_SNIFFED_BYTES = 1 << 15
_KML_STYLE = ("tessellate", "extrude", "visibility", "drawOrder", "altitudeMode", "icon")


def read_gis(content: Content, request: ReadRequest) -> InputTable:
    """The layer that was named, or the only one that has points."""
    from kdstore.files.readers.arrow import from_batches

    form = request.options.format
    assert form
    driver, folder = GIS_DRIVERS[form][0], content.folder()
    try:
        is_zipped = content.head.startswith(b"PK")
        paths = _unzip(content, folder, form) if is_zipped else [_copy(content, folder, form)]
        for path in paths:
            _refuse_others(path, form)
        path, layer = _choose_layer(paths, request.options.layer)
        info = pyogrio.read_info(path, layer)
        if info["driver"] not in GIS_DRIVERS[form]:
            raise FileError(f"GDAL takes it for {info['driver']}, not {driver}")
        columns = [name for name in info["fields"] if form != "kml" or name not in _KML_STYLE]
        step = rows_per_chunk(len(columns) + 3)
        opening = pyogrio.open_arrow(
            path, layer=layer, columns=columns, batch_size=step, use_pyarrow=True
        )
        meta, batches = content.own(opening)
    except _ERRORS as error:
        cause = str(error).replace(f"{folder}{os.sep}", "").partition("; It might help")[0]
        raise FileError(f"GDAL's {driver} driver can't read it: {cause}") from None
    request.note(f"read the layer {shown(layer)} with GDAL's {info['driver']} driver")
    table = from_batches(batches.schema, batches, -1, driver)
    column = list(table.names).index(meta["geometry_name"] or "wkb_geometry")
    names = list(table.names)
    names[column] = names[column] if "geometry" in map(fold, names) else "geometry"
    if form == "kml":  # the placemark's own id is optional, and is no id of the point
        names = ["kml id" if name == "id" else name for name in names]
    exported = parse_json((info["layer_metadata"] or {}).get(SETTINGS_KEY, "{}"))
    return replace(
        table,
        names=names,
        row_word="feature",
        geometry=column,
        crs=geometry.crs_name(meta["crs"]),
        hints={"coords": [column]},
        settings=exported if isinstance(exported, dict) else {},
    )


def _private(folder: Path, stem: str, suffix: str) -> Path:
    """A name that means nothing special to GDAL. It is a shapefile's layer's name too."""
    return folder / (re.sub(r"[^\w -]", "_", stem) + suffix)


def _write(source: IO[bytes], path: Path) -> Path:
    with path.open("wb") as copy:
        shutil.copyfileobj(source, copy)
    return path


def _copy(content: Content, folder: Path, form: str) -> Path:
    """The file, and those beside it that are part of it."""
    path = _write(content.seekable(), _private(folder, Path(content.name).stem, f".{form}"))
    for suffix in _SIDECARS.get(form, ()) if content.has_path else ():
        spellings = (Path(content.name).with_suffix(end) for end in (suffix, suffix.upper()))
        if sidecar := next(filter(Path.is_file, spellings), None):
            refuse_open_store(sidecar)
            shutil.copyfile(sidecar, path.with_suffix(suffix))
    if form == "shp" and not path.with_suffix(".dbf").exists():
        raise FileError("a shapefile needs its .shx and .dbf beside it, or all of them in a zip")
    return path


def _unzip(content: Content, folder: Path, form: str) -> list[Path]:
    """The members of one format, each under its own name with no folder."""
    archive, paths = content.archive(), []
    for member in archive.namelist():
        name = Path(member.replace("\\", "/")).name
        stem, suffix = Path(name).stem, Path(name).suffix.lower()
        if suffix in (f".{form}", *_SIDECARS.get(form, ())) and not name.startswith("."):
            path = _private(folder, stem, suffix)
            if path.exists():
                raise FileError(f"it holds two files called {shown(name)}. Unzip the one to read")
            _write(archive.open(member), path)
            paths += [path] * (suffix == f".{form}")
    return paths


def _refuse_others(path: Path, form: str) -> None:
    with path.open("rb") as file:
        start = file.read(_SNIFFED_BYTES)
    is_xml = form in ("gpx", "kml")
    if format_of_start(start) != form or (is_xml and _OTHER_DRIVERS.search(start)):
        raise FileError(f"it does not start as a plain {GIS_DRIVERS[form][0]} file does")


def _choose_layer(paths: list[Path], wanted: str | None) -> tuple[Path, str]:
    layers = [
        (path, name, kind) for path in paths for name, kind in pyogrio.list_layers(path) if kind
    ]
    names = listed([name for _, name, _ in layers])
    if wanted is not None:
        chosen = [layer for layer in layers if fold(layer[1]) == fold(wanted)]
        if not chosen:
            raise FileError(f"it has no layer {shown(wanted)}. Give --layer one of: {names}")
    else:
        chosen = [
            (path, name, kind)
            for path, name, kind in layers
            if ("Point" in kind or kind == "Unknown") and _has_features(path, name)
        ] or layers[: len(layers) == 1]
        if len(chosen) != 1:
            many = "several layers" if chosen else "no layer"
            raise FileError(f"it has {many} of points. Give --layer one of: {names}")
    return chosen[0][:2]


def _has_features(path: Path, layer: str) -> bool:
    return len(pyogrio.raw.read(path, layer, columns=[], max_features=1)[2]) > 0
