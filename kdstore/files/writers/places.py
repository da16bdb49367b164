"""A store's points as geometries, for GeoParquet and GeoPackage."""

import json
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from kdstore.errors import InputError, StorageError, require
from kdstore.files.columns.axes import lat_lon_of
from kdstore.metrics import north_east
from kdstore.store.validation import geometry

if TYPE_CHECKING:
    from kdstore import Store

_WKB_POINT = {2: 1, 3: 1001}  # the code of a point with this many coordinates


class Places:
    """Which of a store's axes are a geometry's x, y and z, and their CRS."""

    def __init__(self, store: "Store") -> None:
        lat_lon = lat_lon_of(store)
        self.crs = geometry.DEGREES if lat_lon else store.crs
        self.exist = self.crs is not None and store.dims in _WKB_POINT
        self.are_degrees = lat_lon is not None
        north_first = (lat_lon or north_east(store.axes)) == (0, 1)
        self.axes = [1, 0] if north_first else list(range(store.dims))
        self.kind = "Point Z" if store.dims == 3 else "Point"

    def require(self, form: str) -> None:
        """Refuse a format that this store's points don't suit."""
        if form == "geojson" and not self.are_degrees:
            raise InputError(
                "GeoJSON holds latitudes and longitudes, which this store's axes are not; "
                "write jsonl, csv or parquet"
            )
        if form == "gpkg" and not self.exist:
            raise InputError(
                "GeoPackage holds places, and this store has neither latitude and longitude nor a "
                "crs; write jsonl, csv or parquet"
            )

    def wkb(self, points: NDArray[Any]) -> Any:
        """An Arrow array of WKB, with null for a point that has a NaN."""
        arrow, dims = require("pyarrow", "parquet"), len(self.axes)
        cells = np.empty(len(points), [("order", "u1"), ("type", "<u4"), ("xyz", "<f8", dims)])
        cells["order"], cells["type"], cells["xyz"] = 1, _WKB_POINT[dims], points[:, self.axes]
        blobs = cells.view(f"S{cells.itemsize}")
        gaps = np.isnan(cells["xyz"]).any(axis=1)
        return arrow.array(blobs, arrow.binary(cells.itemsize), mask=gaps).cast(arrow.binary())

    def geoparquet(self, column: str) -> str:
        """The metadata that makes a Parquet file GeoParquet. With no "crs", it is in degrees."""
        described: dict[str, Any] = {"encoding": "WKB", "geometry_types": [self.kind]}
        if self.crs and not self.are_degrees:
            described["crs"] = geometry.as_projjson(self.crs)
        return json.dumps(
            {"version": "1.0.0", "primary_column": column, "columns": {column: described}}
        )

    def write_geopackage(
        self, schema: Any, batches: Iterable[Any], out: IO[bytes], notes: Mapping[str, str]
    ) -> None:
        """One layer, "points", from batches of Arrow whose last column is the WKB."""
        pyogrio, arrow = require("pyogrio", "geo"), require("pyarrow", "parquet")
        taken = [name.lower() for name in schema.names[:-1]]
        if len(set(taken)) < len(taken):
            raise InputError("GeoPackage can't tell columns apart by letter case. Write Parquet")
        options = {"FID": free_name("fid", taken), "GEOMETRY_NAME": free_name("geom", taken)}
        with tempfile.TemporaryDirectory(prefix="kdstore-") as folder:
            path = Path(folder, "points.gpkg")
            try:
                pyogrio.write_arrow(
                    arrow.RecordBatchReader.from_batches(schema, batches),
                    path,
                    driver="GPKG",
                    geometry_name=schema.names[-1],
                    geometry_type=self.kind,
                    crs=self.crs,
                    layer_metadata=dict(notes),
                    layer_options=options,
                )
            except RuntimeError as error:  # which pyogrio's errors are
                raise StorageError(f"GDAL can't write the GeoPackage: {error}") from error
            with path.open("rb") as file:
                shutil.copyfileobj(file, out)


def free_name(name: str, taken: Iterable[str]) -> str:
    """`name`, with as many _ after it as set it apart."""
    return free_name(f"{name}_", taken) if name in taken else name
