"""Read a text file: decode it, and tell delimited text from JSON."""

import re
from itertools import chain

from kdstore.files.readers.content import Content
from kdstore.files.readers.decoding import decode
from kdstore.files.readers.delimited import read_delimited
from kdstore.files.readers.json_records import read_json, read_json_lines
from kdstore.files.readers.request import ReadRequest
from kdstore.files.readers.word_vectors import has_count_line, read_word_vectors
from kdstore.files.table import InputTable

_JSON_SUFFIXES = {"json": "json", "geojson": "json", "jsonl": "jsonl", "ndjson": "jsonl"}
_JSON_START = re.compile(r'[\s\x1e]*(?:\{\s*["}]|\[\s*[]\[{"\d-])')
_COLLECTION = re.compile(r'"FeatureCollection"|"features"\s*:\s*\[\s*[{\]]')


def read_text(content: Content, request: ReadRequest) -> InputTable:
    """The table in delimited text, JSON Lines, JSON or GeoJSON."""
    pieces = decode(content.stream, request.options.encoding, request.note)
    start = next(pieces, "")
    pieces = chain([start], pieces)
    form = request.options.format or _text_format(start, content.name)
    if form == "csv" and has_count_line(start) and not request.options.skip_lines:
        return read_word_vectors(start, pieces)
    if form == "csv":
        return read_delimited(pieces, request)
    read = read_json_lines if form == "jsonl" else read_json
    return read(pieces, request, content.spool())


def _text_format(start: str, name: str) -> str:
    suffix = name.lower().removesuffix(".gz").rpartition(".")[2]
    by_name = _JSON_SUFFIXES.get(suffix, "csv")
    if not _JSON_START.match(start):
        return by_name
    first = re.split(r"[\r\n]", start.strip(), maxsplit=1)[0].strip()
    if _COLLECTION.search(first[:2000]) or re.match(r"\[\s*[]\[{]", first):
        return "json"
    is_record = first.endswith(("}", "]")) or (by_name == "jsonl" and len(first) > 1)
    return "jsonl" if is_record else "json"
