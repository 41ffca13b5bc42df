"""Reads ``zpage.Stored`` and Pydantic's aliases in a declaration, and holds a field to its first spelling."""

from collections.abc import Iterable
from dataclasses import replace

from pydantic import AliasChoices, AliasPath
from pydantic.fields import FieldInfo

from zpage.errors import SchemaError
from zpage.schema.annotations import Annotation
from zpage.values import types
from zpage.values.fields import Field
from zpage.values.spellings import CODECS, Stored

#: For the id, this says that a key such as ``account:1:prefs`` is a record too.
IDS_WITH_COLONS = Stored(separator=":")


def spelled(annotation: Annotation, label: str) -> Field:
    field = annotation.field
    stored, *others = annotation.spellings or [Stored()]
    if others:
        raise SchemaError(f"{label} has zpage.Stored twice. Give one all the settings.")
    if field.name == "id":
        if replace(stored, name=None) not in (Stored(), IDS_WITH_COLONS if field.type is types.STR else None):
            raise SchemaError(f"{label} comes from the key. It takes only a name, and as a str {IDS_WITH_COLONS!r}.")
    elif stored.separator and not field.many:
        raise SchemaError(f"{label} is {field.type_name}, and a separator is for a list of scalars.")
    if stored.codec and (field.type not in CODECS[stored.codec] or (field.many and not stored.separator)):
        suited = " or a ".join(it.name for it in CODECS[stored.codec])
        raise SchemaError(f"{label} is {field.type_name}, and {stored.codec} is for a {suited}.")
    if stored.by_alias and field.type is not types.JSON:
        raise SchemaError(f"{label} is {field.type_name}, and by_alias is for a nested model.")
    if stored.codec and field.type is types.DATETIME and field.aware is None:
        field = replace(field, aware=True)
    return field if stored == Stored() else replace(field, stored=stored)


def aliases(name: str, info: FieldInfo) -> list[tuple[str | int, ...]]:
    """The other places where a program may have put the field, the likeliest first. Most are just one key."""
    read = info.validation_alias
    choices = [info.serialization_alias, *(read.choices if isinstance(read, AliasChoices) else [read])]
    places = [tuple(it.path) if isinstance(it, AliasPath) else (it,) for it in choices if it]
    return [place for place in dict.fromkeys(places) if place != (name,)]


def expect_same(collection: str, stored: Field, declared: Field) -> None:
    """Refuses a change of spelling. A declaration that gives none uses the stored one."""
    old, new = stored.stored or Stored(), declared.stored or Stored()
    old = replace(old, name=stored.stored_name)
    if any(it and it != getattr(old, role) for role, it in vars(new).items()):
        raise SchemaError(
            f"{collection} reads {stored.name} as {old!r}, and it is now declared as {new!r}. A spelling cannot "
            f"change. If {collection} is adopted, drop it, which leaves its records, and adopt them again."
        )


def expect_free(collection: str, field: Field, others: Iterable[Field]) -> None:
    for other in others:
        if other.stored_name == field.stored_name:
            raise SchemaError(
                f"{field.name} and {other.name} would both be stored as {field.stored_name!r} in {collection}. "
                f"Give one another name with zpage.Stored. If {other.name} is from an earlier adoption, drop "
                f"{collection}, which leaves its records, and adopt them again."
            )
