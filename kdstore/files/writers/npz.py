"""Export to NumPy's .npz. An array's header has its length and width, so its parts are spooled."""

import zipfile
from collections.abc import Iterable
from contextlib import ExitStack, closing
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from kdstore.files.readers.arrays import JSON_LINES, LABELLED
from kdstore.files.spool import Spool
from kdstore.files.table import SETTINGS_KEY
from kdstore.files.writers.export import Export
from kdstore.files.writers.text import to_json

# Text has a fixed width in NumPy. These say when one long text would make it too wasteful.
_ALWAYS_FIXED, _NEVER_FIXED, _MOST_PADDING = 64, 1 << 16, 8


def write_npz(export: Export, out: IO[bytes]) -> None:
    """An array for each of ids, points, labels and values, and meta as JSON Lines."""
    store = export.store
    key_types = {"ids": store.id_type, "labels": store.label_type}
    used = {"labels": store.labelled, "values": store.valued, "meta": store.fields}
    with ExitStack() as stack, zipfile.ZipFile(out, "w") as archive:
        names = ["ids", "points", *(name for name in used if used[name])]
        spools = {name: stack.enter_context(closing(Spool[Any]())) for name in names}
        for records in export.batches():
            for name, spool in spools.items():
                spool.append(getattr(records, name))

        def write(name: str, parts: Iterable[Any], dtype: Any, shape: tuple[int, ...]) -> None:
            header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array_header_1_0(member, header)
                for part in parts:
                    member.write(np.asarray(part, dtype).tobytes())

        def write_lines(name: str) -> None:
            with closing(Spool[NDArray[np.uint8]]()) as lines:
                size = 0
                for part in spools[name]:
                    text = "".join([to_json(item) + "\n" for item in list(part)]).encode()
                    lines.append(np.frombuffer(text, np.uint8))
                    size += len(text)
                write(name + JSON_LINES, lines, np.uint8, (size,))

        settings, flat = export.settings(), (export.total,)
        write(SETTINGS_KEY, [settings], f"U{len(settings)}", (1,))
        write("points", spools["points"], store.dtype, (export.total, store.dims))
        for name in filter(spools.__contains__, key_types):
            if key_types[name] != "text":
                write(name, _filled(spools[name], 0), np.int64, flat)
            elif width := _fixed_width(spools[name], export.total):
                write(name, _filled(spools[name], ""), f"U{width}", flat)
            else:
                write_lines(name)
        if "labels" in spools:
            write(LABELLED, map(_is_given, spools["labels"]), bool, flat)
        if "values" in spools:
            write("values", spools["values"], np.float64, flat)
        if "meta" in spools:
            write_lines("meta")


def _is_given(keys: Any) -> Any:
    return np.not_equal(keys, None)  # type: ignore[call-overload]


def _filled(parts: Iterable[Any], filler: int | str) -> Iterable[Any]:
    return (np.where(_is_given(part), part, filler) for part in parts)


def _fixed_width(parts: Iterable[Any], count: int) -> int | None:
    """The length of the longest text, unless padding the others to it would take too much."""
    longest, total = 1, 0
    for part in parts:
        lengths = [len(text) for text in part if text]
        longest, total = max([longest, *lengths]), total + sum(lengths)
    is_modest = longest < _NEVER_FIXED and longest * count <= _MOST_PADDING * total
    return longest if longest <= _ALWAYS_FIXED or is_modest else None
