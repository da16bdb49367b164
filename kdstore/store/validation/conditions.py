"""Check one (field, op, operand) against what the field has held."""

import numbers
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from kdstore.errors import InputError
from kdstore.storage import dates
from kdstore.storage.points import HIGHEST_ID, LOWEST_ID
from kdstore.storage.where import ORDERINGS, Condition
from kdstore.store.validation import arrays, meta
from kdstore.store.validation.arguments import brief, is_number
from kdstore.store.validation.field_names import Field, UnseenFieldError, kinds_held, resolve_field

# Each op that users write, and the op of its Condition.
OPS = {"==": "in", "!=": "not in"} | {
    op: op for op in (*ORDERINGS, "in", "not in", "contains", "startswith")
}
_PLAIN = (int, float, str)
_LOOSE_DATE = re.compile(r"\d{1,4}/\d\d?/\d{1,4}|\d\d?[.-]\d\d?[.-]\d{4}|\d{4}[.-]\d\d?[.-]\d\d?")
_YEAR_OR_MONTH = re.compile(r"\d{4}(-\d\d)?")


def find_field(
    name: object, settings: Mapping[str, Any], fields: Mapping[str, Any], is_empty: bool
) -> Field | None:
    """The field that `name` means. None if the store has no points yet, and has never seen it."""
    try:
        return resolve_field(name, fields, settings["columns"], settings["axes"])
    except UnseenFieldError:
        if is_empty:
            return None
        raise


def _operand(value: Any, field: Field) -> tuple[str, Any]:
    """The kind of an operand, and its value as the field would hold it."""
    given = type(value)  # the usual operands go first, for speed
    if (given is int and LOWEST_ID <= value <= HIGHEST_ID) or (given is float and value == value):
        return "number", value
    if given is str and value.isprintable() and len(value) <= arrays.MAX_TEXT:
        return "text", value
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


def _check_ordering(name: object, kind: str, value: Any, held: frozenset[str]) -> None:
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


def _check_contains(name: object, kind: str, held: frozenset[str]) -> None:
    if held - {"null"} == {"text"}:  # the user is after part of a text, and would get nothing
        raise InputError(
            f"contains looks for an item in a list, and {brief(name)} holds no lists. "
            "Test it with ==, in or startswith"
        )
    if kind == "missing":
        raise InputError(f"contains takes a number, text or a boolean. Test {brief(name)} == None")


def _check_startswith(kind: str, value: Any) -> None:
    if kind != "text":
        raise InputError(f"startswith takes text, not {brief(value)}")


def _typed(
    name: object, field: Field, op: str, given: Any, held: frozenset[str]
) -> tuple[str, Any]:
    """The kind and value of one operand, if it suits the op and the field."""
    kind, value = _operand(given, field)
    if op == "contains":
        _check_contains(name, kind, held)
        return kind, value
    if op == "startswith":
        _check_startswith(kind, value)
        return kind, value
    may_be_date = kind == "text" and (op in ORDERINGS or "date" in held)
    if may_be_date and (date := dates.comparable(value)):
        kind, value = "date", date
    if op in ORDERINGS and (kind != "number" or "date" in held):
        _check_ordering(name, kind, value, held if field.key is not None else frozenset())
    if "other" in held and kind != "missing" and held <= {"null", "other"}:
        raise InputError(
            f"{brief(name)} holds only lists or objects, which can't be compared with "
            f"{brief(value)}. Use contains to look in a list, or store what you filter by "
            "under a key of its own"
        )
    return kind, value


def _listed(op: str, operand: Any, field: Field) -> list[Any]:
    """The operands of an op, which takes either one or a list."""
    takes_list = op in ("in", "not in")
    if takes_list == arrays.is_one(operand):
        wanted = "a list" if takes_list else "one value; for a list use 'in'"
        raise InputError(f"{op!r} takes {wanted}, not {brief(operand)}")
    if isinstance(operand, Iterator):  # a filter may be read more than once
        raise InputError(f"{op!r} takes a list, not an iterator. Wrap it in list()")
    if takes_list and field.role == "meta" and getattr(operand, "ndim", 1) == 1:
        operand = meta.cells(operand)
    return arrays.items("operands", operand, None)


def checked(
    name: object,
    op: object,
    operand: object,
    settings: Mapping[str, Any],
    fields: Mapping[str, Any],
    is_empty: bool,
) -> Condition | None:
    """One condition, or None if it is on a field that a store with no points has yet to see."""
    field = find_field(name, settings, fields, is_empty)
    if not isinstance(op, str) or op not in OPS:
        raise InputError(f"the op {brief(op)} is unknown. Use one of: {', '.join(OPS)}")
    if field is None:
        return None
    held = kinds_held(field, settings, fields)
    operands: tuple[tuple[str, tuple[Any, ...]], ...]
    if type(operand) in _PLAIN and op not in ("in", "not in"):
        kind, value = _typed(name, field, op, operand, held)
        operands = ((kind, (value,)),)
    else:
        by_kind: dict[str, list[Any]] = {}
        for given in _listed(op, operand, field):
            kind, value = _typed(name, field, op, given, held)
            by_kind.setdefault(kind, []).append(value)
        operands = tuple((kind, tuple(values)) for kind, values in by_kind.items())
    column = "name" if field.role == "id" and settings["id_type"] == "text" else field.role
    return Condition(column, field.key, OPS[op], operands)
