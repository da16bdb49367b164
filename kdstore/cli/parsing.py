"""Text typed on the command line, read as the points, ids, labels and meta of a store."""

import json
import re
from collections.abc import Iterable
from typing import Any

from kdstore import Store
from kdstore.cli.output.terminal import counted
from kdstore.errors import InputError, suggestion

_PLAIN_INT = re.compile(r"0|-?[1-9][0-9]{0,18}")
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,999})(\.[0-9]+)?([eE][-+]?[0-9]+)?")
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


def parse_class_weight(text: str, store: Store) -> Any:
    """Read `balanced`, `none`, `LABEL=WEIGHT,...`, or a JSON object for labels that have commas."""
    if text in ("balanced", "none"):
        return None if text == "none" else text
    try:
        if text.lstrip().startswith("{"):
            pairs = list(json.loads(text).items())
        else:
            pairs = [cell.strip().rsplit("=", 1) for cell in text.split(",")]
        return {parse_key(label, store.label_type): float(weight) for label, weight in pairs}
    except (ValueError, TypeError, RecursionError):
        raise InputError(
            f"--class-weight takes balanced, none, or weights as in cat=2,dog=1, not {text!r}"
        ) from None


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
        elif _PLAIN_NUMBER.fullmatch(value):
            meta[key] = json.loads(value)
        else:
            meta[key] = _BOOLEANS.get(value, value)
    return meta
