"""A column of queries whose cells a field of the store must equal."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from kdstore.files.columns.keys import key_of
from kdstore.files.columns.meta import MetaColumn
from kdstore.files.columns.numbers import Numbers
from kdstore.files.formulas import unguard
from kdstore.files.table import Cells, as_list

if TYPE_CHECKING:
    from kdstore import Store


class MatchColumn:
    """Gives cells the type that the field has in the store, so that 00501 can stay a postcode."""

    def __init__(self, name: str, store: "Store", numbers: Numbers, textual: bool) -> None:
        field = store.field(name) if len(store) else None
        own_types = {"id": store.id_type, "label": store.label_type}
        self._is_text_key = field is not None and own_types.get(field.role) == "text"
        self._textual = textual
        held = store.fields[field.key] if field and field.key is not None else {"number"}
        # Beside numbers, a MetaColumn reads cell by cell.
        kind = "number" if "number" in held else "bool" if held <= {"bool", "null"} else "text"
        self._meta = MetaColumn(numbers, textual, frozenset({kind}))

    def see(self, cells: Cells, lines: NDArray[Any]) -> Cells | str:
        """As `MetaColumn.see`."""
        return cells if self._is_text_key else self._meta.see(cells, lines)

    def finish(self, kept: Any) -> NDArray[np.object_]:
        """The values of the cells that `see` kept, with None where there is none."""
        if not self._is_text_key:
            values = self._meta.finish(kept)
        elif self._textual:
            values = [unguard(cell) or None for cell in kept]
        else:
            keys = (key_of(cell, textual=False) for cell in as_list(kept))
            values = [None if key is None else str(key) for key in keys]
        return np.fromiter(values, object, len(values))
