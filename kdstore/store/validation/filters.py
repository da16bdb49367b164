"""Check a `where` argument against what a store holds, and turn it into conditions."""

import numbers
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from kdstore.errors import InputError, suggestion
from kdstore.storage import dates
from kdstore.storage.points import HIGHEST_ID, LOWEST_ID
from kdstore.storage.where import ORDERINGS, Condition
from kdstore.store.validation import arrays, meta
from kdstore.store.validation.arguments import brief, is_number
from kdstore.typing import Where as Where

OPS = ("==", "!=", *ORDERINGS, "in", "not in")
MAX_CONDITIONS = 500  # SQLite nests an expression at most 1,000 deep
EXAMPLE = '[("label", "==", "FR"), ("population", ">=", 1000)]'
_LOOSE_DATE = re.compile(r"\d{1,4}/\d\d?/\d{1,4}|\d\d?[.-]\d\d?[.-]\d{4}|\d{4}[.-]\d\d?[.-]\d\d?")
_YEAR_OR_MONTH = re.compile(r"\d{4}(-\d\d)?")


class Field(NamedTuple):
    """A point's own id, label or value, or one `key` of its meta."""

    role: Literal["id", "label", "value", "meta"]
    key: str | None = None

    def __str__(self) -> str:
        """The name in full, which the store's other fields can't make ambiguous."""
        return f"store.{self.role}" if self.key is None else f"meta.{self.key}"


OWN_FIELDS = {"id": Field("id"), "label": Field("label"), "value": Field("value")}


def aliases(columns: Mapping[str, Any]) -> dict[str, str]:
    """The columns that ids, labels and values were imported from, each with its role."""
    ids = columns.get("id") or []
    sources = {"id": ids[0] if len(ids) == 1 else None}
    sources |= {role: columns.get(role) for role in ("label", "value")}
    return {name: role for role, name in sources.items() if name}


def resolve_field(
    name: object, meta_keys: Collection[str], columns: Mapping[str, Any], axes: Sequence[str] | None
) -> Field:
    """The field that `name` means in a store with these `fields`, `columns` and `axes`.

    A name that means no field, or more than one, is refused.
    """
    if isinstance(name, Field):
        return name
    if not isinstance(name, str):
        raise InputError(f"a field's name is text, not {brief(name)}")
    own = [*OWN_FIELDS.items()]
    own += [(alias, OWN_FIELDS[role]) for alias, role in aliases(columns).items()]
    if name.startswith("meta."):
        key, meanings = name.removeprefix("meta."), set()
    else:
        key, meanings = name, {field for word, field in own if name in (word, str(field))}
    if key in meta_keys:
        meanings.add(Field("meta", key))
    if len(meanings) == 1:
        return meanings.pop()
    if meanings:
        choices = " or ".join(sorted(repr(str(field)) for field in meanings))
        raise InputError(f"the field {brief(name)} is ambiguous in this store. Say {choices}")
    if name in (axes or ()):
        raise InputError(f"{brief(name)} is an axis, not a field. Use in_box, or the verb box")
    known = [*dict(own), *(f"meta.{key}" if key.startswith("meta.") else key for key in meta_keys)]
    raise InputError(
        f"this store has never seen a field {brief(name)}; it has "
        f"{', '.join(map(brief, known[:20]))}.{suggestion(name, known)}"
    )


def _operand(value: Any, field: Field) -> tuple[str, Any]:
    """The kind of an operand, and its value as the field would hold it."""
    if isinstance(value, dates.TYPES):
        try:
            value = dates.iso_text(value)
        except (ValueError, OverflowError) as error:
            raise InputError(f"where can't compare with {brief(value)}: {error}") from None
    if value is None:
        return "missing", None
    if isinstance(value, bool | np.bool_):
        return "bool", bool(value)
    if isinstance(value, str):
        arrays.check_text("operand", [value])
        return "text", "".join(value)
    if is_number(value, numbers.Integral):
        if not LOWEST_ID <= int(value) <= HIGHEST_ID:
            raise InputError(
                f"{brief(value)} does not fit 64 bits, so where can't compare with it exactly. "
                "Store such numbers as text, or give a float to compare roughly"
            )
        return "number", int(value)
    if isinstance(value, np.floating) and field.role == "meta":
        value = meta.shortest_float(value)
    if is_number(value) and value == value:
        return "number", float(value)
    raise InputError(
        f"where compares with numbers, text, dates, booleans or None, not {brief(value)}"
    )


def _check_ordering(name: str, kind: str, value: Any, held: frozenset[str]) -> None:
    if kind in ("missing", "bool"):
        raise InputError(f"{brief(value)} has no order. Test {brief(name)} with == or !=")
    if kind == "date" and "text" in held and "date" not in held:
        raise InputError(
            f"{brief(name)} holds no dates spelled as ISO 8601 (2025-01-31), so it can't be "
            "ordered by date. Update it to that spelling first"
        )
    loose = kind == "text" and bool(_LOOSE_DATE.match(value))
    other = kind == "text" and "date" in held and not _YEAR_OR_MONTH.fullmatch(value)
    if loose or other or (kind == "number" and held - {"null"} == {"date"}):
        raise InputError(
            f"{brief(value)} can't be ordered as a date. Spell it as ISO 8601, as in '2025-01-31'"
        )


def _condition(item: Any, settings: dict[str, Any], fields: Mapping[str, Any]) -> Condition:
    if not isinstance(item, tuple | list) or len(item) != 3:
        raise InputError(f"a condition is (field, op, operand), as in {EXAMPLE}, not {brief(item)}")
    name, op, operand = item
    field = resolve_field(name, fields, settings["columns"], settings["axes"])
    column = "name" if field.role == "id" and settings["id_type"] == "text" else field.role
    if not isinstance(op, str) or op not in OPS:
        raise InputError(f"the op {brief(op)} is unknown. Use one of: {', '.join(OPS)}")
    if op.endswith("in") == arrays.is_one(operand):
        wanted = "a list" if op.endswith("in") else "one value; for a list use 'in'"
        raise InputError(f"{op!r} takes {wanted}, not {brief(operand)}")
    if isinstance(operand, Iterator):  # a filter may be read more than once
        raise InputError(f"{op!r} takes a list, not an iterator. Wrap it in list()")
    held = frozenset() if field.key is None else fields[field.key]
    if field.role == "meta" and getattr(operand, "ndim", 1) == 1 and not arrays.is_one(operand):
        operand = meta.cells(operand)
    by_kind: dict[str, list[Any]] = {}
    for given in arrays.items("operands", operand, None):
        kind, value = _operand(given, field)
        may_be_date = kind == "text" and (op in ORDERINGS or "date" in held)
        if may_be_date and (date := dates.comparable(value)):
            kind, value = "date", date
        if op in ORDERINGS:
            _check_ordering(name, kind, value, held)
        if kind != "missing" and held - {"null"} == {"other"}:
            raise InputError(
                f"{brief(name)} holds only lists or objects, which can't be compared with "
                f"{brief(value)}. Store what you filter by under a key of its own"
            )
        by_kind.setdefault(kind, []).append(value)
    operands = tuple((kind, tuple(values)) for kind, values in by_kind.items())
    return Condition(column, field.key, {"==": "in", "!=": "not in"}.get(op, op), operands)


def parse(
    where: Where, settings: dict[str, Any], fields: Mapping[str, Any]
) -> tuple[Condition, ...]:
    """The conditions of `where`, for a store with these settings and kinds of meta."""
    if where is None:
        return ()
    if not isinstance(where, list | tuple):
        raise InputError(f"where is a list of conditions, as in {EXAMPLE}, not {brief(where)}")
    if len(where) > MAX_CONDITIONS:
        raise InputError(
            f"where has {len(where):,} conditions, and the limit is {MAX_CONDITIONS}. "
            "Join those on one field with 'in' or 'not in'"
        )
    return tuple(_condition(item, settings, fields) for item in where)


def having(target: str) -> Condition:
    """The condition that a point has a label, or a value."""
    return Condition(column=target, key=None, op="not in", operands=(("missing", (None,)),))
