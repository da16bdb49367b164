"""Read a filter that is spelled as text, as in `population>=1e6 and label in FR,BE`."""

import functools
import math
import re
from collections.abc import Mapping
from typing import Any

from kdstore.errors import InputError
from kdstore.store.validation.arguments import brief
from kdstore.store.validation.conditions import find_field
from kdstore.store.validation.field_names import aliases, kinds_held

PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
BOOLEANS = {"true": True, "false": False}
_OP = r"==|!=|<=|>=|<|>|=|(?<=\s)(?:not\s+in|in|is\s+not|is|contains|startswith)\b"
_ANY_NAME = r"\S(?:(?!\s(?:and|or)\s).){0,200}?"
# A quote opens only at the start of a value, so the one in O'Brien hides no `and`.
_QUOTED_OR_JOINT = re.compile(
    r"""(?<![^\s,(\[<>=])(?:"[^"]*"|'[^']*')(?![^\s,)\]])|\s(?P<joint>and|or)(?=\s)""",
    re.IGNORECASE,
)
_ITEM = re.compile(r"""\s*("[^"]*"|'[^']*'|[^,]*?)\s*(?:,|\Z)""")
_COMPARISON = re.compile("[<>=]")
_MISSING = ("null", "none")
_ANY_KIND = frozenset({"number", "text", "bool"})

Triple = tuple[str, str, Any]


@functools.lru_cache(maxsize=256)
def _field_and_op(known: tuple[str, ...]) -> re.Pattern[str]:
    """Known names go first, longest first, so that `price in usd>3` splits at the `>`."""
    longest_first = sorted(known, key=len, reverse=True)
    names = "|".join([*(rf"(?:meta\.)?{re.escape(name)}" for name in longest_first), _ANY_NAME])
    return re.compile(rf"\s*(?P<field>{names})\s*(?P<op>(?i:{_OP}))", re.DOTALL)


def read(
    text: str, settings: Mapping[str, Any], fields: Mapping[str, Any], is_empty: bool
) -> list[list[Triple]]:
    """The alternatives in `text`. Each operand gets the type that its field has in the store.

    `and` binds tighter than `or`. Either is a plain word unless a condition follows it, so
    `country==Trinidad and Tobago` needs no quotes.
    """
    names = [*fields, *aliases(settings["columns"])] if settings["columns"] else fields
    pattern = _field_and_op(tuple([name for name in names if name and name in text]))
    head = pattern.match(text)
    if not head:
        raise InputError(
            f"where {brief(text)} is not FIELD OP VALUE, with one of == != < <= > >= in, not in, "
            "contains, startswith. In a shell, quote it, as in --where 'population>=100000'"
        )
    alternatives: list[list[Triple]] = [[]]
    while head:
        end, joint, following = _operand_end(text, head.end(), pattern)
        field = find_field(head["field"], settings, fields, is_empty)
        kinds = _ANY_KIND if field is None else kinds_held(field, settings, fields)
        operand = text[head.end() : end].strip()
        alternatives[-1].append(_condition(head["field"], head["op"], operand, kinds))
        if joint == "or":
            alternatives.append([])
        head = following
    return alternatives


def _operand_end(
    text: str, start: int, pattern: re.Pattern[str]
) -> tuple[int, str | None, re.Match[str] | None]:
    """Where an operand ends, the `and` or `or` there, and the field and op that follow."""
    for found in _QUOTED_OR_JOINT.finditer(text, start):
        if found["joint"] and (following := pattern.match(text, found.end())):
            return found.start(), found["joint"].lower(), following
    return len(text), None, None


def _condition(field: str, op: str, operand: str, kinds: frozenset[str]) -> Triple:
    op = " ".join(op.lower().split())
    if op in ("is", "is not"):
        if operand.lower() not in _MISSING:
            raise InputError(f"where: `{field} {op}` goes with null; compare with == or !=")
        return field, "==" if op == "is" else "!=", None
    if op in ("in", "not in"):
        if operand[:1] + operand[-1:] in ("()", "[]"):
            operand = operand[1:-1]
        items = _ITEM.findall(operand)[:-1] or [""]  # the last match is the empty end of the text
        return field, op, [_operand(item, field, kinds) for item in items]
    if op == "contains":
        kinds = _ANY_KIND  # a store does not note what its lists hold
    elif op == "startswith":
        kinds = frozenset({"text"})
    elif op[0] in "<>" and kinds == {"text"} and PLAIN_NUMBER.fullmatch(operand):
        raise InputError(
            f"where: {field} holds text, in which 9 comes after 10. Import it as "
            f'plain numbers, or write "{operand}" in quotes to compare as text'
        )
    return field, "==" if op == "=" else op, _operand(operand, field, kinds)


def _operand(text: str, field: str, kinds: frozenset[str]) -> Any:
    """One value to compare with. A guess here could delete the wrong points, so none is made."""
    textual = "text" in kinds or "date" in kinds
    quoted = (
        len(text) > 1 and text[0] in "'\"" and text[0] not in text[1:-1] and text[-1] == text[0]
    )
    if quoted and textual:
        return text[1:-1]
    if quoted:
        text = text[1:-1]
    elif not text:
        raise InputError(f"where has no value for {field}; '{field} is null' finds the missing")
    elif text in ("null", "None"):
        if not textual:
            return None
        raise InputError(
            f"where: write '{field} is null' for a missing {field}, or \"{text}\" in quotes "
            "for that text"
        )
    elif _COMPARISON.search(text):
        raise InputError(
            f"where: {text!r} is not one value. Join conditions with `and` or `or`, "
            "or put the value in quotes"
        )
    # Beside text, only a plainly written number is one: 00501 is a postcode.
    numeric = "number" in kinds and (not textual or PLAIN_NUMBER.fullmatch(text))
    if numeric and (number := read_number(text)) is not None:
        return number
    if "bool" in kinds and text.lower() in BOOLEANS:
        return BOOLEANS[text.lower()]
    if textual:
        return text
    holds = "numbers" if "number" in kinds else "true or false" if "bool" in kinds else "no text"
    raise InputError(f"where: {field} holds {holds}, so it can't be compared with {text!r}")


def read_number(text: str) -> int | float | None:
    """An int where `text` is one, so that long ids keep every digit."""
    for convert in (int, float):
        try:
            number = convert(text)
            return None if math.isnan(number) else number
        except (ValueError, OverflowError):
            continue
    return None
