"""Find the field that a name means: a point's id, label or value, or a key of its meta."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from kdstore.errors import InputError, suggestion
from kdstore.store.validation.arguments import brief


class UnseenFieldError(InputError):
    """A name means no field that the store has held."""


class Field(NamedTuple):
    """A point's own id, label or value, or one `key` of its meta."""

    role: Literal["id", "label", "value", "meta"]
    key: str | None = None

    def __str__(self) -> str:
        """The name in full, which the store's other fields can't make ambiguous."""
        return f"store.{self.role}" if self.key is None else f"meta.{self.key}"


OWN_FIELDS = {"id": Field("id"), "label": Field("label"), "value": Field("value")}
_OWN_NAMES = OWN_FIELDS | {str(field): field for field in OWN_FIELDS.values()}
_OWN_KINDS = {
    "int": frozenset({"number"}),
    "text": frozenset({"text"}),
    None: frozenset({"number", "text"}),
}


def aliases(columns: Mapping[str, Any]) -> dict[str, str]:
    """The columns that ids, labels and values were imported from, each with its role."""
    ids = columns.get("id") or []
    sources = {"id": ids[0] if len(ids) == 1 else None}
    sources |= {role: columns.get(role) for role in ("label", "value")}
    return {name: role for role, name in sources.items() if name}


def _may_be_alias(name: str, columns: Mapping[str, Any]) -> bool:
    return name in (columns.get("label"), columns.get("value")) or [name] == columns.get("id")


def resolve_field(
    name: object, meta_keys: Collection[str], columns: Mapping[str, Any], axes: Sequence[str] | None
) -> Field:
    """The field that `name` means in a store with these `fields`, `columns` and `axes`.

    A name that means no field, or more than one, is refused.
    """
    if type(name) is str and not (columns and _may_be_alias(name, columns)):  # the usual, quickly
        if name not in meta_keys:
            if name in _OWN_NAMES:
                return _OWN_NAMES[name]
        elif name not in _OWN_NAMES and not name.startswith("meta."):
            return Field("meta", name)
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
    raise UnseenFieldError(
        f"this store has never seen a field {brief(name)}; it has "
        f"{', '.join(map(brief, known[:20]))}.{suggestion(name, known)}"
    )


def kinds_held(
    field: Field, settings: Mapping[str, Any], fields: Mapping[str, Any]
) -> frozenset[str]:
    """The kinds of value that a field has held."""
    if field.key is not None:
        return fields[field.key]
    return _OWN_KINDS["int" if field.role == "value" else settings[f"{field.role}_type"]]
