"""Write a store's records in each export format, a batch at a time."""

import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from kdstore.errors import InputError, require
from kdstore.files.arrays import LABELLED, META_LINES
from kdstore.files.layout import export_axes, lat_lon_of
from kdstore.files.spool import Spool
from kdstore.files.survey import MetaPlan, plan_meta
from kdstore.files.table import SETTINGS_KEY
from kdstore.files.text_out import csv_header, csv_rows, json_objects, jsonl_rows, to_json

if TYPE_CHECKING:
    from kdstore import Records, Store


@dataclass
class Export:
    """What to write. `scan` gives the records anew, and `records` does so with progress."""

    store: "Store"
    scan: Callable[[], Iterator["Records"]]
    records: Callable[[], Iterator["Records"]]

    def settings(self, **more: Any) -> dict[str, Any]:
        """What an import needs to make a store like this one."""
        return {
            key: getattr(self.store, key) for key in ("axes", "metric", "scale", "dtype")
        } | more

    def roles(self) -> list[str]:
        """Those of "label" and "value" that some point has."""
        counts = {"label": self.store.labelled, "value": self.store.valued}
        return [role for role, count in counts.items() if count]

    def plan(self, taken: list[str], form: str) -> MetaPlan:
        metas = (records.meta for records in self.scan()) if self.store.fields else ()
        return plan_meta(metas, taken, form)


def _flat_columns(records: "Records", roles: list[str], plan: MetaPlan) -> list[Any]:
    """The columns after the coordinates."""
    plain, rest = plan.split(records.meta)
    columns = [*(getattr(records, f"{role}s") for role in roles), *plain]
    return [*columns, [meta and to_json(meta) for meta in rest]] if plan.packed else columns


def _flat_names(roles: list[str], plan: MetaPlan) -> list[str]:
    return [*roles, *plan.plain, *["meta"] * plan.packed]


def write_csv(export: Export, out: IO[bytes]) -> None:
    axes, roles = export_axes(export.store), export.roles()
    plan = export.plan(axes, "csv")
    out.write(csv_header(["id", *axes, *_flat_names(roles, plan)]).encode())
    for records in export.records():
        columns = [records.ids, records.points, *_flat_columns(records, roles, plan)]
        out.write(csv_rows(columns).encode())


def write_jsonl(export: Export, out: IO[bytes]) -> None:
    names = ["id", "label", "value", "point", "meta"]
    first = f",{to_json(SETTINGS_KEY)}:{to_json(export.settings())}}}\n"
    for records in export.records():
        columns = [records.ids, records.labels, records.values, records.points, records.meta]
        text = jsonl_rows(names, columns)
        if first:  # the format has no header, so the first line carries the settings
            text, first = text.replace("}\n", first, 1), ""
        out.write(text.encode())


def write_geojson(export: Export, out: IO[bytes]) -> None:
    lat_lon = lat_lon_of(export.store)
    if lat_lon is None:
        raise InputError(
            "GeoJSON holds latitudes and longitudes, which this store's axes are not; "
            "export to jsonl, csv, parquet or npz"
        )
    roles = export.roles()
    plan = export.plan(["lat", "lon", "type"], "geojson")
    names = [*roles, *plan.plain, *["meta"] * plan.packed]
    settings = to_json(export.settings(lat_lon=lat_lon))
    out.write(f'{{"type":"FeatureCollection","{SETTINGS_KEY}":{settings},"features":['.encode())
    between = "\n"
    for records in export.records():
        plain, rest = plan.split(records.meta)
        columns = [*(getattr(records, f"{role}s") for role in roles), *plain, *[rest] * plan.packed]
        features = zip(
            map(to_json, records.ids.tolist()),
            json_objects(
                ["type", "coordinates"],
                [["Point"] * len(records), records.points[:, lat_lon[::-1]]],
            ),
            json_objects(names, columns) if names else ["{}"] * len(records),
            strict=True,
        )
        template = '{"type":"Feature","id":%s,"geometry":%s,"properties":%s}'
        out.write((between + ",\n".join(map(template.__mod__, features))).encode())
        between = ",\n"
    out.write(b"\n]}\n")


def write_parquet(export: Export, out: IO[bytes]) -> None:
    arrow, parquet = require("pyarrow", "parquet"), require("pyarrow.parquet", "parquet")
    store, axes, roles = export.store, export_axes(export.store), export.roles()
    plan = export.plan(axes, "parquet")
    types = {int: arrow.int64(), float: arrow.float64(), bool: arrow.bool_(), str: arrow.string()}
    own = {"id": store.id_type, "label": store.label_type}
    kinds: dict[str, type] = {role: str if kind == "text" else int for role, kind in own.items()}
    kinds |= {"value": float, "meta": str, **dict.fromkeys(axes, float), **plan.plain}
    names = ["id", *axes, *_flat_names(roles, plan)]
    schema = arrow.schema(
        [(name, types[kinds[name]]) for name in names],
        metadata={SETTINGS_KEY: to_json(export.settings(columns=axes))},
    )
    with parquet.ParquetWriter(out, schema) as writer:
        for records in export.records():
            points = np.ascontiguousarray(records.points.T, dtype=np.float64)
            columns = [records.ids, *points, *_flat_columns(records, roles, plan)]
            arrays = [
                arrow.array(column, kind, from_pandas=True)  # from_pandas makes NaN a null
                for column, kind in zip(columns, schema.types, strict=True)
            ]
            writer.write_batch(arrow.record_batch(arrays, schema=schema))


def write_npz(export: Export, out: IO[bytes]) -> None:
    """An array's header has its length and text width, so its slices are spooled first."""
    store, roles = export.store, export.roles()
    with ExitStack() as stack, zipfile.ZipFile(out, "w") as archive:
        arrays: dict[str, _SpooledArray] = {}

        def add(name: str, part: NDArray[Any]) -> None:
            if name not in arrays:
                arrays[name] = _SpooledArray(stack, part)
            arrays[name].append(part)

        add(SETTINGS_KEY, np.array([to_json(export.settings())]))
        add("ids", _key_array([], store.id_type))
        add("points", np.empty((0, store.dims), store.dtype))
        for records in export.records():
            add("ids", _key_array(records.ids.tolist(), store.id_type))
            add("points", records.points.astype(store.dtype))
            if "label" in roles:
                labels = records.labels.tolist()
                add("labels", _key_array(labels, store.label_type))
                add(LABELLED, np.array([label is not None for label in labels]))
            if "value" in roles:
                add("values", records.values)
            if store.fields:
                lines = "".join([to_json(meta) + "\n" for meta in records.meta])
                add(META_LINES, np.frombuffer(lines.encode(), np.uint8))
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                array.write(member)


def _key_array(keys: list[Any], kind: str | None) -> NDArray[Any]:
    filler = "" if kind == "text" else 0
    filled = [filler if key is None else key for key in keys]
    return np.array(filled, dtype=str if kind == "text" else np.int64)


class _SpooledArray:
    def __init__(self, owner: ExitStack, first: NDArray[Any]) -> None:
        self._parts = Spool(owner)
        self._dtype = first.dtype
        self._shape = [0, *first.shape[1:]]

    def append(self, part: NDArray[Any]) -> None:
        self._parts.append(part)
        self._dtype = np.promote_types(self._dtype, part.dtype)
        self._shape[0] += len(part)

    def write(self, out: IO[bytes]) -> None:
        header = {"descr": self._dtype.str, "fortran_order": False, "shape": tuple(self._shape)}
        np.lib.format.write_array_header_1_0(out, header)
        for part in self._parts:
            out.write(part.astype(self._dtype).tobytes())


WRITERS = {
    "csv": write_csv,
    "jsonl": write_jsonl,
    "geojson": write_geojson,
    "parquet": write_parquet,
    "npz": write_npz,
}
