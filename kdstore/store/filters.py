"""Check a `where` argument against what a store holds, and turn it into conditions."""

import numbers
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from kdstore.errors import InputError, suggestion
from kdstore.storage import dates
from kdstore.storage.where import ORDERINGS, Condition
from kdstore.store import inputs
from kdstore.store.validate import brief

OPS = ("==", "!=", *ORDERINGS, "in", "not in")
EXAMPLE = '[("label", "==", "FR"), ("population", ">=", 1000)]'
_LOOSE_DATE = re.compile(r"\d{1,4}/\d\d?/\d{1,4}|\d\d?[.-]\d\d?[.-]\d{4}|\d{4}[.-]\d\d?[.-]\d\d?")
_YEAR_OR_MONTH = re.compile(r"\d{4}(-\d\d)?")

Where = Any


def aliases(columns: Mapping[str, Any]) -> dict[str, str]:
    """The columns that ids, labels and values were imported from, each with its role."""
    ids = columns.get("id") or []
    sources = {"id": ids[0] if len(ids) == 1 else None}
    sources |= {role: columns.get(role) for role in ("label", "value")}
    return {name: role for role, name in sources.items() if name}


def _column(
    name: Any, settings: dict[str, Any], fields: Mapping[str, Any]
) -> tuple[str, str | None]:
    """The column of `points` that a field is in, and its key if that is meta."""
    own = {
        "id": "name" if settings["id_type"] == "text" else "id",
        "label": "label",
        "value": "value",
    }
    own = {alias: own[role] for alias, role in aliases(settings["columns"]).items()} | own
    if isinstance(name, str) and (name in own or name in fields):
        return (own[name], None) if name in own else ("meta", name)
    known = [*own, *fields]
    if name in (settings["axes"] or ()):
        raise InputError(
            f"{brief(name)} is an axis, which where can't test. Use in_box, or the verb box"
        )
    raise InputError(
        f"this store has never seen a field {brief(name)}; it has "
        f"{', '.join(map(brief, known[:20]))}.{suggestion(str(name), known)}"
    )


def _operand(value: Any) -> tuple[str, Any]:
    if isinstance(value, dates.TYPES) and value == value:
        value = dates.iso_text(value)
    if value is None:
        return "missing", None
    if isinstance(value, bool | np.bool_):
        return "bool", bool(value)
    if isinstance(value, str):
        inputs.check_text("operand", [value])
        return "text", "".join(value)
    if isinstance(value, numbers.Real) and value == value:
        return "number", int(value) if isinstance(value, numbers.Integral) else float(value)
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
    if loose or other or (kind == "number" and held == {"date"}):
        raise InputError(
            f"{brief(value)} can't be ordered as a date. Spell it as ISO 8601, as in '2025-01-31'"
        )


def _condition(item: Any, settings: dict[str, Any], fields: Mapping[str, Any]) -> Condition:
    if not isinstance(item, tuple | list) or len(item) != 3:
        raise InputError(f"a condition is (field, op, operand), as in {EXAMPLE}, not {brief(item)}")
    name, op, operand = item
    column, key = _column(name, settings, fields)
    if not isinstance(op, str) or op not in OPS:
        raise InputError(f"the op {brief(op)} is unknown. Use one of: {', '.join(OPS)}")
    if op.endswith("in") == inputs.is_one(operand):
        wanted = "a list" if op.endswith("in") else "one value; for a list use 'in'"
        raise InputError(f"{op!r} takes {wanted}, not {brief(operand)}")
    if isinstance(operand, Iterator):  # a filter may be read more than once
        raise InputError(f"{op!r} takes a list, not an iterator. Wrap it in list()")
    held = fields[key] if key is not None else frozenset()
    by_kind: dict[str, list[Any]] = {}
    for kind, value in map(_operand, inputs.items("operands", operand, None)):
        if (
            kind == "text"
            and (op in ORDERINGS or "date" in held)
            and (date := dates.comparable(value))
        ):
            kind, value = "date", date
        if op in ORDERINGS:
            _check_ordering(name, kind, value, held)
        by_kind.setdefault(kind, []).append(value)
    operands = tuple((kind, tuple(values)) for kind, values in by_kind.items())
    return Condition(column, key, {"==": "in", "!=": "not in"}.get(op, op), operands)


def parse(
    where: Where, settings: dict[str, Any], fields: Mapping[str, Any]
) -> tuple[Condition, ...]:
    if where is None:
        return ()
    if not isinstance(where, list | tuple):
        raise InputError(f"where is a list of conditions, as in {EXAMPLE}, not {brief(where)}")
    return tuple(_condition(item, settings, fields) for item in where)
