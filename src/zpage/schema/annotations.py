"""Reads a type annotation as a field's type."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, is_dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import partial, reduce
from operator import or_
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Self, Union, get_args, get_origin

import pydantic
from pydantic import BaseModel, PydanticUserError, TypeAdapter
from pydantic.fields import FieldInfo

from zpage.errors import SchemaError
from zpage.indexes.kind import Marker
from zpage.indexes.order import Sort
from zpage.indexes.registry import made_by
from zpage.indexes.tag import Unique
from zpage.values import types
from zpage.values.fields import Field
from zpage.values.spellings import Stored
from zpage.values.types import ValueType

#: Subclasses come before their bases.
_BUILT_IN = {
    bool: types.BOOL,
    int: types.INT,
    float: types.FLOAT,
    Decimal: types.DECIMAL,
    datetime: types.DATETIME,
    date: types.DATE,
    str: types.STR,
    bytes: types.BYTES,
}
_STRING_FORMATS = {"date-time": types.DATETIME, "date": types.DATE, "binary": types.BYTES}


@dataclass(frozen=True)
class Annotation:
    """What one field of a model says of itself."""

    field: Field
    #: The types of its value, or of its items.
    choices: list[Any]
    #: What it carries in ``Annotated``.
    notes: list[Any]

    @classmethod
    def of(cls, name: str, info: FieldInfo) -> Self:
        notes = list(info.metadata)
        choices, many, nullable = _scalars(info, notes)
        found = {kind_of(choice) for choice in choices}
        kind = found.pop() if len(found) == 1 else types.JSON
        if many and kind in (types.JSON, types.BYTES):
            kind, many = types.JSON, False
        zones: dict[Any, bool] = {pydantic.AwareDatetime: True, pydantic.NaiveDatetime: False}
        aware = zones.get(choices[0]) if kind is types.DATETIME else None
        return cls(Field(name, kind, many, nullable, aware=aware), choices, notes)

    @property
    def markers(self) -> set[Marker]:
        return {note for note in self.notes if isinstance(note, Marker)}

    @property
    def spellings(self) -> list[Stored]:
        return list(dict.fromkeys(note for note in self.notes if isinstance(note, Stored)))

    def normaliser(self) -> Callable[[str], str] | None:
        """Only for the text types that name a format: another's validator might do anything with a user's text."""
        if self.field.type is not types.STR or any(issubclass(choice, str) for choice in self.choices):
            return None
        if any(TypeAdapter(choice).json_schema().get("format") in (None, "password") for choice in self.choices):
            return None
        return partial(_normal, TypeAdapter(reduce(or_, self.choices)))

    def check_markers(self, label: str) -> None:
        expect_one_of_each(self.markers, label)
        for marker in self.markers if self.field.name != "id" else self.markers - {Sort, Unique}:
            # A duration or a time of day is stored as text that does not sort as its value does.
            misleads = marker is Sort and (timedelta in self.choices or time in self.choices)
            if misleads or not made_by(marker)[0].suits([self.field]):
                raise SchemaError(
                    f"{label} cannot be marked {marker!r}. Sort takes one of int, float, Decimal, bool, date, datetime "
                    "or str; Unique any one scalar; Tag a scalar or a list of one type of them; Text a str; "
                    "Search a str or a list of them; and Geo a Point. In a nested model, mark the model's own fields."
                )


def expect_one_of_each(markers: set[Marker], label: str) -> None:
    if len({marker.name for marker in markers}) < len(markers):
        raise SchemaError(f"{label} has one marker twice, with different settings. Keep one of them.")


def _normal(adapter: TypeAdapter[Any], text: str) -> str:
    try:
        return types.STR.coerce(adapter.validate_python(text))  # type: ignore[no-any-return]
    except ValueError:
        return text


def _scalars(info: FieldInfo, notes: list[Any]) -> tuple[list[Any], bool, bool]:
    """The types of the field's value or of its items, whether it is a list, and whether it may be None."""
    choices = list(choices_of(info.annotation, notes))
    nullable = NoneType in choices or Any in choices
    choices = [choice for choice in choices if choice is not NoneType]
    many = len(choices) == 1 and is_list(choices[0])
    return list(choices_of(get_args(choices[0])[0], notes)) if many else choices, many, nullable


def choices_of(annotation: Any, notes: list[Any]) -> Iterator[Any]:
    """The types that an annotation allows. What it carries in ``Annotated`` goes to ``notes``."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        notes += arguments[1:]
        yield from choices_of(arguments[0], notes)
    elif origin in (Union, UnionType):
        for argument in arguments:
            yield from choices_of(argument, notes)
    elif origin is Literal:
        yield from (type(types.plain(value)) for value in arguments)
    elif isinstance(annotation, type) and issubclass(annotation, Enum):
        yield from (type(member.value) for member in annotation)
    elif origin is None and (inner := getattr(annotation, "__supertype__", getattr(annotation, "__value__", None))):
        yield from choices_of(inner, notes)  # a NewType or a type alias
    else:
        yield NoneType if annotation is None else annotation


def is_list(annotation: Any) -> bool:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is tuple:
        return arguments[1:] == (...,)
    return len(arguments) == 1 and getattr(origin, "__name__", "") in ("list", "set", "frozenset", "Sequence")


def kind_of(annotation: Any) -> ValueType:
    if annotation is types.POINT.python_type:
        return types.POINT
    if not isinstance(annotation, type) or issubclass(annotation, BaseModel) or is_dataclass(annotation):
        return types.JSON
    for base, kind in _BUILT_IN.items():
        if issubclass(annotation, base):
            return kind
    if annotation is pydantic.SecretBytes:
        return types.BYTES
    with suppress(PydanticUserError):
        described = TypeAdapter(annotation).json_schema()
        if described.get("type") == "string":
            return _STRING_FORMATS.get(described.get("format", ""), types.STR)
    return types.JSON
