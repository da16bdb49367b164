"""Read point clouds: LAS and LAZ with laspy, and the vertices of PLY with trimesh."""

import io
import itertools
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from kdstore.errors import require
from kdstore.files.limits import MAX_LINE, check_width
from kdstore.files.messages import FileError
from kdstore.files.readers.content import Content
from kdstore.files.readers.request import ReadRequest
from kdstore.files.table import Cells, Chunk, InputTable, rows_per_chunk
from kdstore.store.validation import geometry

_ERRORS = (ValueError, LookupError, TypeError, RuntimeError, OSError, EOFError)
_HEADER_LINES = 20_000
_PLY_BYTES = {
    "char": 1,
    "short": 2,
    "int": 4,
    "float": 4,
    "double": 8,
    "8": 1,
    "16": 2,
    "32": 4,
    "64": 8,
}


def read_las(content: Content, request: ReadRequest) -> InputTable:
    """Scaled x, y and z are the geometry, and each other dimension a column."""
    laspy, pyproj = require("laspy", "clouds"), require("pyproj", "clouds")
    errors = (laspy.LaspyException, pyproj.exceptions.CRSError, *_ERRORS)
    limit = content.expansion_limit("save it as LAS, without compression")
    try:
        reader = content.own(laspy.open(content.seekable(), closefd=False, read_evlrs=True))
        header, crs = reader.header, geometry.crs_name(reader.header.parse_crs())
    except errors as error:
        raise FileError(f"it can't be read as LAS: {error}") from None
    names = [name for name in header.point_format.dimension_names if name not in ("X", "Y", "Z")]
    if header.are_points_compressed:
        limit.add(header.point_count * header.point_format.size)

    def chunks() -> Iterator[Chunk]:
        done = 0
        try:
            for points in reader.chunk_iterator(rows_per_chunk(len(names))):
                columns: list[Cells] = [np.column_stack([points.x, points.y, points.z])]
                columns += [np.array(points[name]) for name in names]
                yield Chunk(columns, np.arange(done + 1, done + len(points) + 1))
                done += len(points)
        except errors as error:
            raise FileError(f"it is damaged or cut short: {error}", done + 1, "point") from None
        _refuse_short(done, header.point_count)

    hints = {"coords": [0]}
    return InputTable(["xyz", *names], chunks(), row_word="point", geometry=0, crs=crs, hints=hints)


def _refuse_short(found: int, promised: int) -> None:
    if found != promised:
        raise FileError(f"it is cut short: it has {found:,} of its {promised:,} points")


def read_ply(content: Content, request: ReadRequest) -> InputTable:
    """Each property of the vertices is a column. Faces are left out.

    Trimesh reads a whole file at once, so it is given the vertices a slice at a time, each under a
    header of its own.
    """
    ply, stream = require("trimesh.exchange.ply", "clouds"), content.stream
    form, count, properties = _vertex_header(stream)
    names = [words[-1].decode(errors="replace") for words in properties]
    if not {"x", "y", "z"} <= set(names):
        raise FileError("its vertices lack x, y or z")
    step, lines = rows_per_chunk(len(names)), b"".join(b" ".join(p) + b"\n" for p in properties)
    row_bytes = sum(_size_of(words[1].decode(errors="replace")) for words in properties)

    def next_slice(rows: int) -> tuple[bytes, int]:
        if b"ascii" not in form:
            data = stream.read(rows * row_bytes)
            return data, len(data) // row_bytes
        found = list(itertools.islice(iter(lambda: stream.readline(MAX_LINE), b""), rows))
        return b"".join(found), len(found)

    def chunks() -> Iterator[Chunk]:
        for done in range(0, count, step):
            wanted = min(step, count - done)
            data, rows = next_slice(wanted)
            if rows < wanted:
                _refuse_short(done + rows, count)
            header = b"ply\n%b\nelement vertex %d\n%bend_header\n" % (form, rows, lines)
            try:
                loaded = ply.load_ply(io.BytesIO(header + data), skip_materials=True)
                vertices = loaded["metadata"]["_ply_raw"]["vertex"]["data"]
                columns = [_native(vertices[name]).reshape(rows) for name in names]
            except _ERRORS as error:
                raise FileError(f"it can't be read as PLY: {error}", done + 1, "vertex") from None
            yield Chunk(columns, np.arange(done + 1, done + rows + 1))

    hints = {"coords": [names.index(axis) for axis in "xyz"]}
    return InputTable(names, chunks(), row_word="vertex", hints=hints)


def _native(column: Any) -> Any:
    return column.astype(column.dtype.newbyteorder("="))


def _size_of(kind: str) -> int:
    size = next((size for end, size in _PLY_BYTES.items() if kind.endswith(end)), None)
    if size is None:
        raise FileError(f"its vertices have a property of the type {kind!r}, which is no number")
    return size


def _vertex_header(stream: IO[bytes]) -> tuple[bytes, int, list[list[bytes]]]:
    """The line that has the format, the number of vertices, and the words of their properties."""
    lines = (stream.readline(1 << 12).split() for _ in range(_HEADER_LINES))
    header = list(itertools.takewhile(lambda words: words != [b"end_header"], lines))
    kept = [words for words in header if words[:1] in ([b"format"], [b"element"], [b"property"])]
    if len(header) == _HEADER_LINES or len(kept) < 2 or kept[0][0] != b"format":
        raise FileError("its PLY header is damaged or cut short")
    form, element, *rest = kept
    if element[:2] != [b"element", b"vertex"] or not element[-1].isdigit():
        raise FileError("its first element is not the vertices. Save it again, as with MeshLab")
    properties = list(itertools.takewhile(lambda words: words[0] == b"property", rest))
    check_width(len(properties))
    return b" ".join(form), int(element[-1]), [words for words in properties if len(words) > 2]
