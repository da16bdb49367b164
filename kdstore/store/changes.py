"""What history gives: versions, and the differences between two states of a store."""

import dataclasses
import datetime as dt
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from kdstore.display import Columns, Tabular
from kdstore.store.dictionary import item_array
from kdstore.store.validation import meta
from kdstore.typing import IdArray


@dataclasses.dataclass(frozen=True)
class Version:
    """One commit: when it was made, in UTC, and how many points it added, changed and deleted."""

    number: int
    time: dt.datetime
    message: str | None
    added: int
    changed: int
    deleted: int
    tags: tuple[str, ...]


class Log(list[Version], Tabular):
    """Versions, newest first."""

    def _columns(self) -> Columns:
        names = [field.name for field in dataclasses.fields(Version)]
        return {name: [getattr(version, name) for version in self] for name in names}


class Content(NamedTuple):
    """All of a point but its id, as the table holds it."""

    label: int | str | None
    value: float | None
    coords: bytes
    meta: str | None


class FieldChange(NamedTuple):
    """One field of one point. A point that came or went has None on the other side."""

    id: int | str
    field: str  # "point", "label", "value", or "meta." and a key
    before: object
    after: object


Contents = dict[Any, Content]  # by id


class Diff(Tabular):
    """The ids that were `.added`, `.changed` and `.deleted`, each sorted.

    As a table, it has a row for each field that differs: id, field, before and after.
    """

    def __init__(
        self, before: Contents, after: Contents, dtypes: Sequence[Any], id_type: str | None
    ) -> None:
        """`dtypes` are those of the coordinates on each side."""
        self._sides = [(before, dtypes[0]), (after, dtypes[1])]
        both = before.keys() & after.keys()
        changed = (id for id in both if before[id] != after[id] and any(self._changes(id)))
        self.added: IdArray = item_array(sorted(after.keys() - both), id_type or "int")
        self.changed: IdArray = item_array(sorted(changed), id_type or "int")
        self.deleted: IdArray = item_array(sorted(before.keys() - both), id_type or "int")

    def __len__(self) -> int:
        return len(self.added) + len(self.changed) + len(self.deleted)

    def __repr__(self) -> str:
        counts = len(self.added), len(self.changed), len(self.deleted)
        return "Diff({:,} added, {:,} changed, {:,} deleted)".format(*counts)

    def fields(self) -> Iterator[FieldChange]:
        """Each field that differs, in the order of the ids."""
        for id in sorted([*self.added.tolist(), *self.changed.tolist(), *self.deleted.tolist()]):
            yield from self._changes(id)

    def _changes(self, id: Any) -> Iterator[FieldChange]:
        before, after = (_fields(contents.get(id), dtype) for contents, dtype in self._sides)
        for name in before | after:
            old, new = before.get(name), after.get(name)
            if repr(old) != repr(new) or (name in before) != (name in after):  # 1 is not True
                yield FieldChange(id, name, old, new)

    def _columns(self) -> Columns:
        rows = list(self.fields())
        return {name: [getattr(row, name) for row in rows] for name in FieldChange._fields}


def _fields(content: Content | None, dtype: Any) -> dict[str, Any]:
    if content is None:
        return {}
    found: dict[str, Any] = {"point": np.frombuffer(content.coords, dtype).astype(float).tolist()}
    own = {"label": content.label, "value": content.value}
    found |= {name: cell for name, cell in own.items() if cell is not None}
    return found | {f"meta.{key}": cell for key, cell in meta.decode([content.meta])[0].items()}
