"""The records that an export writes, and the columns that they make."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from kdstore.files.options import Progress
from kdstore.files.writers.meta_plan import MetaPlan, plan_meta
from kdstore.files.writers.text import to_json
from kdstore.typing import Where

if TYPE_CHECKING:
    from kdstore import Records, Store


@dataclass(frozen=True)
class Export:
    """The `total` points that match `where`, in a store that is held in a snapshot."""

    store: "Store"
    where: Where
    total: int
    progress: Progress

    def batches(self) -> Iterator["Records"]:
        """The records, with progress."""
        done = 0
        for records in filter(len, self.store.scan(where=self.where)):
            yield records
            done += len(records)
            self.progress("rows", done, self.total)

    def settings(self, **more: object) -> str:
        """What an import needs to make a store like this one, as JSON."""
        names = ("axes", "metric", "scale", "period", "dtype", "lat_lon", "unit", "crs")
        return to_json({name: getattr(self.store, name) for name in names} | more)

    def flat_columns(self, taken: Sequence[str], form: str) -> "FlatColumns":
        """The columns besides id and coordinates. None of them has a name in `taken`."""
        counts = {"label": self.store.labelled, "value": self.store.valued}
        batches = self.store.scan(where=self.where) if self.store.fields else ()
        plan = plan_meta((records.meta for records in batches), taken, form)
        return FlatColumns([role for role, count in counts.items() if count], plan)


@dataclass(frozen=True)
class FlatColumns:
    """Those of "label" and "value" that some point has, and the columns of meta."""

    roles: list[str]
    meta: MetaPlan

    @property
    def names(self) -> list[str]:
        """The name of each column."""
        return [*self.roles, *self.meta.plain, *["meta"] * self.meta.packed]

    def cells(self, records: "Records", *, nested: bool = False) -> list[Any]:
        """The columns of these records. Unless `nested`, that of JSON objects holds their text."""
        columns = [getattr(records, f"{role}s") for role in self.roles]
        columns += [[meta.get(key) for meta in records.meta] for key in self.meta.plain]
        if self.meta.packed:
            rest = map(self.meta.rest, records.meta)
            columns.append([meta if nested or meta is None else to_json(meta) for meta in rest])
        return columns
