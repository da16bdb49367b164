"""Turn a `where` argument, in any of its spellings, into a filter."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kdstore.errors import InputError
from kdstore.storage.where import Condition, Filter
from kdstore.store.validation import arrays, conditions, where_text
from kdstore.store.validation.arguments import brief
from kdstore.store.validation.field_names import Field as Field
from kdstore.store.validation.field_names import aliases as aliases
from kdstore.store.validation.field_names import resolve_field as resolve_field
from kdstore.typing import Where as Where

MAX_CONDITIONS = 500  # SQLite nests an expression at most 1,000 deep
EXAMPLE = '[("label", "==", "FR"), ("population", ">=", 1000)]'
_LISTS = (list, tuple)

Alternatives = Sequence[Sequence[Any]]  # each is a list of (field, op, operand), not yet checked


@dataclass(frozen=True)
class Parsed:
    """A `where` that is taken as it is. Shards check one against all their stores together."""

    filter: Filter | None


def _check_size(count: int) -> None:
    if count > MAX_CONDITIONS:
        raise InputError(
            f"where has {count:,} conditions, and the limit is {MAX_CONDITIONS}. "
            "Join those on one field with 'in' or 'not in'"
        )


def _is_alternative(item: object) -> bool:
    """Whether an item of a list is a list of conditions. A condition starts with a name."""
    if not isinstance(item, _LISTS):
        return False
    return not item or (isinstance(item[0], _LISTS) and not isinstance(item[0], Field))


def _from_texts(
    texts: Sequence[Any], settings: Mapping[str, Any], fields: Mapping[str, Any], is_empty: bool
) -> Alternatives:
    """Texts that must all hold, multiplied out, as each may have alternatives."""
    found: list[list[Any]] = [[]]
    for text in texts:
        if not isinstance(text, str) or text in conditions.OPS:
            raise _not_a_condition(texts[0])
    for text in texts:
        choices = where_text.read(text, settings, fields, is_empty)
        _check_size(sum(map(len, found)) * len(choices))
        found = [before + choice for before in found for choice in choices]
    return found


def _not_a_condition(item: object) -> InputError:
    return InputError(f"a condition is (field, op, operand), as in {EXAMPLE}, not {brief(item)}")


def _alternatives(
    where: Any, settings: Mapping[str, Any], fields: Mapping[str, Any], is_empty: bool
) -> Alternatives:
    """Any spelling as a list of lists. There are none if `where` is empty."""
    if isinstance(where, _LISTS):
        if not where or _is_alternative(where[0]):
            return where
        if isinstance(where[0], str):
            return _from_texts(where, settings, fields, is_empty)
        return (where,)
    if isinstance(where, str):
        return where_text.read(where, settings, fields, is_empty)
    if type(where) is dict or isinstance(where, Mapping):
        items = [(name, "==" if arrays.is_one(v) else "in", v) for name, v in where.items()]
        return (items,) if items else ()
    raise InputError(
        f"where is a list of conditions, as in {EXAMPLE}, a dict or text, not {brief(where)}"
    )


def parse(
    where: Where | Parsed,
    settings: Mapping[str, Any],
    fields: Mapping[str, Any],
    is_empty: bool = False,
) -> Filter | None:
    """The filter that `where` spells, for a store with these settings and kinds of meta.

    If the store `is_empty`, a field that it has never seen matches nothing. Else it is refused.
    """
    if where is None:
        return None
    if type(where) is Parsed:
        return where.filter
    alternatives = _alternatives(where, settings, fields, is_empty)
    if not alternatives:
        return None
    found, count = [], 0
    for alternative in alternatives:
        if len(alternatives) > 1 and not _is_alternative(alternative):
            raise InputError(
                f"where mixes lists of conditions with {brief(alternative)}. Put it in a list too"
            )
        if not alternative:
            raise InputError("where has an empty list of conditions, which all points would match")
        count += len(alternative)
        _check_size(count)
        checked: list[Any] = []
        for item in alternative:
            if not isinstance(item, _LISTS) or len(item) != 3:
                raise _not_a_condition(item)
            name, op, operand = item
            checked.append(conditions.checked(name, op, operand, settings, fields, is_empty))
        if None not in checked:
            found.append(tuple(checked))
    return tuple(found)


def both(where: Filter | None, condition: Condition) -> Filter:
    """The filter of the points that match `where` and also meet `condition`."""
    if where is None:
        return ((condition,),)
    return tuple((*alternative, condition) for alternative in where)


def having(target: str) -> Condition:
    """The condition that a point has a label, or a value."""
    return Condition(column=target, key=None, op="not in", operands=(("missing", (None,)),))
