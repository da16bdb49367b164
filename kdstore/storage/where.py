"""Turn checked conditions into SQL. A user's text reaches SQLite only as a parameter."""

import json
import operator
from typing import Any, NamedTuple

import sqlalchemy as sa

from kdstore.storage import dates
from kdstore.storage.schema import items_of, points

ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
# The names that SQLite's typeof() and json_type() have for each kind of operand.
TYPES = {
    "number": ("integer", "real"),
    "text": ("text",),
    "date": ("text",),
    "bool": ("true", "false"),
}


class Condition(NamedTuple):
    """`column` of `points`, or with `key` a field of its meta, tested against operands."""

    column: str
    key: str | None
    op: str  # "in", "not in", "contains", "startswith" or an ordering
    operands: tuple[tuple[str, tuple[Any, ...]], ...]  # by kind, or "missing"


# Alternatives, of which any may hold. All the conditions of one must. So () matches nothing, and
# where there is no filter, None stands in its place.
Filter = tuple[tuple[Condition, ...], ...]


def _constant(text: str) -> Any:
    """Text of our own, written into the SQL so that it uses up no parameter."""
    return sa.literal_column(f"'{text}'")


def _checked_meta() -> Any:
    """The meta column. JSON that is no object is made malformed, so that SQLite refuses it too."""
    meta = points.c.meta
    starts_with_brace = meta.between(_constant("{"), _constant("|"))  # quicker than parsing
    is_other = sa.and_(~starts_with_brace, sa.func.json_type(meta) != _constant("object"))
    return sa.case((is_other, _constant("malformed")), else_=meta)


def _field(condition: Condition) -> tuple[Any, Any]:
    """The value of a field, and the name of its type."""
    if condition.key is None:
        return points.c[condition.column], sa.func.typeof(points.c[condition.column])
    value: Any
    kind: Any
    meta, quoted = _checked_meta(), json.dumps(condition.key, ensure_ascii=False)
    if "\\" not in quoted and condition.key:
        value = sa.func.json_extract(meta, f"$.{quoted}")
        kind = sa.func.json_type(meta, f"$.{quoted}")
    else:  # a JSON path can't spell this key
        each = sa.func.json_each(meta).table_valued("key", "value", "type")
        value, kind = (
            sa.select(part).where(each.c.key == condition.key).correlate(points).scalar_subquery()
            for part in (each.c.value, each.c.type)
        )
    return value, sa.func.ifnull(kind, _constant("null"))


def _operands(condition: Condition, values: tuple[Any, ...]) -> Any:
    # SQLite can misread the last bit of a float in JSON. That suits meta, which it reads the same
    # way, but not a column that holds the float itself.
    if condition.key is None and any(isinstance(value, float) for value in values):
        items = items_of(json.dumps([repr(v) if isinstance(v, float) else v for v in values]))
        item = items.selected_columns[0]
        exact = sa.case((sa.func.typeof(item) == "text", sa.func.exact_float(item)), else_=item)
        return items.with_only_columns(exact)
    text = json.dumps(values)
    return items_of(text if isinstance(values[0], str) else text.replace("Infinity", "9e999"))


def _contains(condition: Condition, field: Any, type_name: Any) -> Any:
    array = sa.case((type_name == _constant("array"), field), else_=_constant("[]"))
    item = sa.func.json_each(array).table_valued("value", "type")
    tests = [
        item.c.value.in_(_operands(condition, values))
        & item.c.type.in_([*map(_constant, TYPES[kind])])
        for kind, values in condition.operands
    ]
    return sa.select(item.c.type).where(sa.or_(*tests)).correlate(points).exists()


def _clause(condition: Condition) -> Any:
    field, type_name = _field(condition)
    if condition.op == "contains":
        return _contains(condition, field, type_name)
    if condition.op == "startswith":
        (prefix,) = dict(condition.operands)["text"]
        return sa.and_(type_name == _constant("text"), sa.func.instr(field, prefix) == 1)
    kinds = dict(condition.operands)
    tests = (
        [type_name == _constant("null")]
        if kinds.pop("missing", None) and condition.op == "in"
        else []
    )
    if condition.op == "not in" and not kinds:
        return type_name != _constant("null")
    by_type: dict[tuple[str, ...], list[Any]] = {}
    for kind, values in kinds.items():
        value = field
        if kind == "date":
            value = sa.func.rtrim(sa.func.comparable_date(field), _constant(dates.PADDING))
            values = tuple(date.rstrip(dates.PADDING) for date in values)
        operands = _operands(condition, values)
        if condition.op in ORDERINGS:
            test = ORDERINGS[condition.op](value, operands.scalar_subquery())
        else:
            test = value.in_(operands)
        by_type.setdefault(TYPES[kind], []).append(test)
    for names, matches in by_type.items():
        match = sa.or_(*matches)
        if condition.op == "not in":
            match = sa.func.ifnull(match, 0) == 0
        tests.append(sa.and_(match, type_name.in_([*map(_constant, names)])))
    return sa.or_(sa.false(), *tests)


def clauses(where: Filter | None) -> list[Any]:
    """The filter, for a `where` on the points table."""
    if where is None:
        return []
    # In brackets, they nest less.
    alternatives = [[sa.tuple_(_clause(condition)) for condition in each] for each in where]
    if len(alternatives) == 1:
        return alternatives[0]
    return [sa.or_(sa.false(), *(sa.and_(*each) for each in alternatives))]
