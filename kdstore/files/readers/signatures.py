"""How the files of each format start, and what to tell the user of those that are not read."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from kdstore.files.messages import FileError, listed

# The names that GDAL may give the driver of each format.
GIS_DRIVERS = {
    "gpkg": ("GPKG",),
    "shp": ("ESRI Shapefile",),
    "fgb": ("FlatGeobuf",),
    "gpx": ("GPX",),
    "kml": ("KML", "LIBKML"),
}
_XML = rb"(?:\xef\xbb\xbf)?(?:\s|<\?[^>]*>|<!--(?:(?!-->).)*-->)*"
_READ = {
    "npy": rb"\x93NUMPY",
    "parquet": rb"PAR1\x15",
    "gpkg": rb"SQLite format 3\0.{52}GP(?:KG|1[01])",
    "shp": rb"\0\0\x27\x0a",
    "fgb": rb"fgb\x03fgb",
    "gpx": _XML + rb"<gpx[\s>]",
    "kml": _XML + rb"<kml[\s>]",
    "las": rb"LASF.{20}[\x01\x02]",
    "ply": rb"ply\s+(?:format|comment)\s",
}
_AS_CSV = "Save it as CSV or Parquet"
_NOT_READ = {
    rb"SQLite format 3\0": "an SQLite file, not a table. To copy a store, export it first",
    rb"\xd0\xcf\x11\xe0": "an old or encrypted Excel file. Save it as plain .xlsx or CSV",
    rb"\x80[\x02-\x05]": "a Python pickle, which is never loaded, as that can run code",
    rb"[CN]*OFF\s+\d+ +\d+ +\d": "an OFF mesh. Save its vertices as PLY, .xyz or CSV",
    rb"(?i)(?:\s|%[^\n]*\n)*@relation\s": f"ARFF, which scipy.io.arff reads. {_AS_CSV}",
    rb"[-+\d][-+\d.,]*(?: +qid:\d+)?(?: +[1-9]\d*:[-+\d.e]+)+ *\r?\n": (
        f"in libsvm's format, which scikit-learn's load_svmlight_file reads. {_AS_CSV}"
    ),
    rb"(?:#[^\n]*\n)*(?:VERSION[^\n]*\n)?FIELDS [^\n]*\nSIZE ": (
        "a PCD point cloud. Convert it to PLY, as with pcl_pcd2ply"
    ),
    rb"ASTM-E57": "an E57 point cloud. Convert it to LAS, as with PDAL",
    rb"\x89HDF\r\n|CDF[\x01\x02]": f"HDF5 or NetCDF, which h5py and xarray read. {_AS_CSV}",
    rb"ARROW1\0\0": "an Arrow or Feather file. Save it as Parquet",
    rb"MATLAB \d\.\d MAT": "a MATLAB file, which scipy.io.loadmat reads. Save it as .npz or CSV",
    rb"SIMPLE  = ": f"FITS, which Astropy reads. {_AS_CSV}",
    rb"\xfd7zXZ\0|BZh\d1AY|\x28\xb5\x2f\xfd|7z\xbc\xaf": "compressed, and not by gzip. Unpack it",
    _XML + rb"<(?:\w+:)?(?:OGR|osm\s|FeatureCollection)": (
        "XML that is neither GPX nor KML. Convert it to GeoPackage, as with ogr2ogr"
    ),
}


def format_of_start(start: bytes) -> str | None:
    """The binary or XML format that starts so."""
    return next((form for form, mark in _READ.items() if re.match(mark, start, re.DOTALL)), None)


def refuse_known(start: bytes) -> None:
    """Refuse a file of a format that is known, and would be misread as a table."""
    for mark, what in _NOT_READ.items() if format_of_start(start) is None else ():
        if re.match(mark, start, re.DOTALL):
            raise FileError(f"it is {what}")


def format_of_zip(members: Sequence[str]) -> str:
    """The format of a zip file with these members."""
    names = [name for name in members if not name.endswith("/") and "__MACOSX" not in name]
    suffixes = {PurePosixPath(name).suffix.lower() for name in names}
    if suffixes <= {".npy"}:
        return "npz"
    if "[Content_Types].xml" in names or "mimetype" in names or "xl/workbook.xml" in names:
        return "xlsx"
    for form in ("shp", "gpkg", "kml"):
        if f".{form}" in suffixes:
            return form
    what = "several files" if len(names) > 1 else "one file"
    raise FileError(f"it is a zip of {what}: {listed(names)}. Unzip it, and give one table")
