"""Text typed on the command line, read as the points, ids, labels and conditions of a store."""

import json
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

from kdstore import Field, Store
from kdstore.cli.output.terminal import counted
from kdstore.errors import InputError, suggestion

Condition = tuple[str, str, Any]

_PLAIN_INT = re.compile(r"0|-?[1-9][0-9]{0,18}")
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_OPERATOR = (
    r"\s*(?P<op>==|!=|<=|>=|<|>|=|(?<=\s)(?:not\s+in|in|is\s+not|is)\b)\s*(?P<operand>.*?)\s*"
)
_ITEM = re.compile(r"""\s*("[^"]*"|'[^']*'|[^,]*?)\s*(?:,|\Z)""")
_MISSING = ("null", "none")
_BOOLEANS = {"true": True, "false": False}


def parse_point(text: str, store: Store, option: str = "--point") -> list[float]:
    """Read `48.86,2.29`, or `lon=2.29,lat=48.86`, into the store's axis order."""
    cells = text.split(",")
    if len(cells) != store.dims:
        order = f" ({','.join(store.axes)})" if store.axes and store.dims <= 20 else ""
        raise InputError(
            f"{option} has {counted(len(cells), 'coordinate')}, but the store's points have "
            f"{store.dims}{order}; separate them with commas"
        )
    if "=" in text:
        named = {}
        for cell in cells:
            name, equals, number = cell.rpartition("=")
            if not equals:
                raise InputError(f"{option} names some axes but not {cell!r}; name all or none")
            named[parse_axis(name, store, numbers=False)] = number
        if len(named) < store.dims:
            raise InputError(f"{option} names an axis twice; name each once")
        cells = [named[axis] for axis in range(store.dims)]
    try:
        return [float(cell) for cell in cells]
    except ValueError as error:
        raise InputError(f"{option} takes numbers, as in 48.86,2.29: {error}") from None


def parse_axis(text: str, store: Store, *, numbers: bool = True) -> int:
    """The index of the axis with this name or, if `numbers`, this number from 1."""
    text = text.strip()
    names = list(store.axes or ())
    folded = [name.casefold() for name in names]
    if text in names:
        return names.index(text)
    if text.casefold() in folded:
        return folded.index(text.casefold())
    if numbers and _PLAIN_INT.fullmatch(text) and 1 <= int(text) <= store.dims:
        return int(text) - 1
    if not names:
        raise InputError(f"there is no axis {text!r}; the store's {store.dims} axes have no names")
    raise InputError(
        f"there is no axis {text!r} among {', '.join(names[:20])}.{suggestion(text, names)}"
    )


def parse_key(text: str, kind: str | None) -> int | str:
    """An id or a label, for a store whose type for it is `kind`.

    What an int store can't hold stays text, for the store to refuse with its remedy.
    """
    if kind != "text" and _PLAIN_INT.fullmatch(text) and -(2**63) <= int(text) < 2**63:
        return int(text)
    return text


def parse_ids(texts: Iterable[str], store: Store) -> list[int | str]:
    """Ids, in the store's type."""
    kind = store.id_type
    ids = [parse_key(text, kind) for text in texts]
    if kind == "int":
        for id_ in ids:
            if isinstance(id_, str):
                raise InputError(f"there is no id {id_!r}: this store's ids are whole numbers")
    return ids


def parse_meta(texts: Iterable[str], store: Store) -> dict[str, Any]:
    """Merge `KEY=VALUE` pairs and JSON objects into one point's meta."""
    meta: dict[str, Any] = {}
    for text in texts:
        key, equals, value = text.partition("=")
        if text.lstrip().startswith("{"):
            try:
                meta.update(json.loads(text))
            except (ValueError, RecursionError) as error:
                raise InputError(f"--meta is not a JSON object: {error}") from None
        elif not (key and equals):
            raise InputError(f"--meta takes KEY=VALUE or a JSON object, not {text!r}")
        elif store.fields.get(key) == {"text"}:
            meta[key] = value
        elif _PLAIN_NUMBER.fullmatch(value) and (number := _number(value)) is not None:
            meta[key] = number
        else:
            meta[key] = _BOOLEANS.get(value, value)
    return meta


def parse_where(texts: Sequence[str], store: Store) -> list[Condition] | None:
    """Read `--where` conditions, giving each operand the type that its field has in the store."""
    return [_condition(text, store) for text in texts] or None


def _kinds(field: Field, store: Store) -> frozenset[str]:
    """The kinds of value that a field holds."""
    if field.key is not None:
        return store.fields[field.key]
    key_type = store.id_type if field.role == "id" else store.label_type
    if field.role == "value" or key_type == "int":
        return frozenset({"number"})
    return frozenset({"text"} if key_type else {"number", "text"})


def _condition(text: str, store: Store) -> Condition:
    # Known names go first, longest first, so that `price in usd>3` splits at the `>`.
    columns = store.columns
    names = [*store.fields, *(columns.get("id") or ()), columns.get("label"), columns.get("value")]
    known = sorted((name for name in names if name and name in text), key=len, reverse=True)
    fields = "|".join([*(rf"(?:meta\.)?{re.escape(name)}" for name in known), ".+?"])
    match = re.fullmatch(
        rf"\s*(?P<field>(?-i:{fields})){_OPERATOR}", text, re.DOTALL | re.IGNORECASE
    )
    if not match:
        raise InputError(
            f"--where {text!r} is not FIELD OP VALUE, with one of == != < <= > >= in, not in. "
            "Quote it from the shell, as in --where 'population>=100000'"
        )
    field, op, operand = match["field"], " ".join(match["op"].lower().split()), match["operand"]
    kinds = _kinds(store.field(field), store)
    if op in ("is", "is not"):
        if operand.lower() not in _MISSING:
            raise InputError(f"--where {text!r}: `{op}` goes with null; compare with == or !=")
        return field, "==" if op == "is" else "!=", None
    if op in ("in", "not in"):
        if operand[:1] + operand[-1:] in ("()", "[]"):
            operand = operand[1:-1]
        items = _ITEM.findall(operand)[:-1] or [""]  # the last match is the empty end of the text
        return field, op, [_operand(item, field, kinds) for item in items]
    if op[0] in "<>" and kinds == {"text"} and _PLAIN_NUMBER.fullmatch(operand):
        raise InputError(
            f"--where {text!r}: {field} holds text, in which 9 comes after 10. Import it as "
            f'plain numbers, or write "{operand}" in quotes to compare as text'
        )
    return field, "==" if op == "=" else op, _operand(operand, field, kinds)


def _operand(text: str, field: str, kinds: frozenset[str]) -> Any:
    """One value to compare with. A guess here could delete the wrong points, so none is made."""
    textual = bool(kinds & {"text", "date"})
    quoted = (
        len(text) > 1 and text[0] in "'\"" and text[0] not in text[1:-1] and text[-1] == text[0]
    )
    if quoted and textual:
        return text[1:-1]
    if quoted:
        text = text[1:-1]
    elif not text:
        raise InputError(f"--where has no value for {field}; '{field} is null' finds the missing")
    elif text in ("null", "None"):
        if not textual:
            return None
        raise InputError(
            f"--where: write '{field} is null' for a missing {field}, or \"{text}\" in quotes "
            "for that text"
        )
    elif re.search("[<>=]", text):
        raise InputError(
            f"--where: {text!r} is not one value. Repeat --where for each condition, "
            "or put the value in quotes"
        )
    # Beside text, only a plainly written number is one: 00501 is a postcode.
    numeric = "number" in kinds and (not textual or _PLAIN_NUMBER.fullmatch(text))
    if numeric and (number := _number(text)) is not None:
        return number
    if "bool" in kinds and text.lower() in _BOOLEANS:
        return _BOOLEANS[text.lower()]
    if textual:
        return text
    holds = "numbers" if "number" in kinds else "true or false" if "bool" in kinds else "no text"
    raise InputError(f"--where: {field} holds {holds}, so it can't be compared with {text!r}")


def _number(text: str) -> int | float | None:
    """An int where `text` is one, so that long ids keep every digit."""
    for convert in (int, float):
        try:
            number = convert(text)
            return None if math.isnan(number) else number
        except (ValueError, OverflowError):
            continue
    return None
