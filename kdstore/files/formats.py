"""Tell a file's format, and hand the file to its reader."""

import re
from itertools import chain
from pathlib import PurePath

from kdstore.errors import InputError
from kdstore.files.options import READ_FORMATS
from kdstore.files.streams import Bytes, open_zip, text_pieces
from kdstore.files.table import Reading, Table

_SUFFIXES = {"tsv": "csv", "txt": "csv", "xyz": "csv", "ndjson": "jsonl", "pq": "parquet"}
_JSON_START = re.compile(r'[\s\x1e]*(?:\{\s*["}]|\[\s*[]\[{"\d-])')
_COLLECTION = re.compile(r'"FeatureCollection"|"features"\s*:\s*\[\s*[{\]]')


def format_of_name(name: str) -> str:
    """The format that a file's name suggests, looking through ".gz"."""
    suffix = PurePath(name.lower().removesuffix(".gz")).suffix[1:]
    return _SUFFIXES.get(suffix, suffix)


def read_table(reading: Reading) -> Table:
    """Open the source as a table. Content decides the format, since stdin has no name."""
    stated = reading.options.format
    if stated not in (None, *READ_FORMATS):
        raise InputError(f"there is no format {stated!r}; use one of {', '.join(READ_FORMATS)}")
    content = Bytes(reading)
    if content.head.startswith(b"SQLite format 3\0"):
        raise reading.error("it is an SQLite file, not a table. To copy a store, export it first")
    if content.head.startswith(b"\xd0\xcf\x11\xe0"):
        raise reading.error("it is an old or encrypted Excel file. Save it as plain .xlsx or CSV")

    # Each reader is imported on demand: some of their libraries are slow to load.
    if stated in ("xlsx", "npz") or (not stated and content.head.startswith(b"PK\x03\x04")):
        file = content.seekable()
        names = open_zip(file, reading).namelist()
        if stated == "npz" or (not stated and all(name.endswith(".npy") for name in names)):
            from kdstore.files.arrays import read_npz

            return read_npz(file, reading)
        from kdstore.files.workbook import read_workbook

        return read_workbook(file, reading)
    if stated == "npy" or (not stated and content.head.startswith(b"\x93NUMPY")):
        from kdstore.files.arrays import read_npy

        return read_npy(content.seekable(), reading)
    if stated == "parquet" or (not stated and content.head.startswith(b"PAR1\x15")):
        from kdstore.files.parquet import read_parquet

        return read_parquet(content.seekable(), reading)
    if not stated and re.match(rb"\x80[\x02-\x05]", content.head):
        raise reading.error("it is a Python pickle, which is never loaded, as that can run code")

    pieces = text_pieces(content.stream, reading)
    start = next(pieces, "")
    pieces = chain([start], pieces)
    kind = stated or _text_format(start, format_of_name(reading.name))
    if kind == "csv":
        from kdstore.files.delimited import read_delimited

        return read_delimited(pieces, reading)
    from kdstore.files.json_in import read_json, read_json_lines

    return (read_json_lines if kind == "jsonl" else read_json)(pieces, reading)


def _text_format(start: str, by_name: str) -> str:
    if not _JSON_START.match(start):
        return by_name if by_name in ("json", "jsonl", "geojson") else "csv"
    first = re.split(r"[\r\n]", start.strip(), maxsplit=1)[0].strip()
    if _COLLECTION.search(first[:2000]) or re.match(r"\[\s*[]\[{]", first):
        return "json"
    return (
        "jsonl" if first.endswith(("}", "]")) or (by_name == "jsonl" and len(first) > 1) else "json"
    )
