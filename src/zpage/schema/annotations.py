"""Reads a field's annotation: its type, its markers and its aliases.

It also finds the markers that are written where they index nothing, so that none is ignored in silence.
"""

import inspect
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, is_dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cached_property, partial, reduce
from operator import or_
from types import NoneType, SimpleNamespace, UnionType
from typing import Annotated, Any, Literal, Self, Union, get_args, get_origin, get_type_hints

import pydantic
from pydantic import AliasChoices, AliasPath, BaseModel, PydanticUserError, TypeAdapter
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

#: For the id, this says that a key such as ``account:1:prefs`` is a record too.
IDS_WITH_COLONS = Stored(separator=":")


@dataclass(frozen=True)
class Annotation:
    """One field of a model, as its annotation describes it."""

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
        """Only text types that name a format get one, since another type's validator might do anything to a text."""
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
    elif origin is None and (inner := aliased_type(annotation)):
        yield from choices_of(inner, notes)
    else:
        yield NoneType if annotation is None else annotation


def aliased_type(annotation: Any) -> Any:
    """The type that a ``NewType`` or a type alias stands for, or None for any other annotation."""
    return getattr(annotation, "__supertype__", getattr(annotation, "__value__", None))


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


def aliases(name: str, info: FieldInfo) -> list[tuple[str | int, ...]]:
    """The other places where a program may have put the field, the likeliest first. Most are just one key."""
    read = info.validation_alias
    choices = [info.serialization_alias, *(read.choices if isinstance(read, AliasChoices) else [read])]
    places = [tuple(it.path) if isinstance(it, AliasPath) else (it,) for it in choices if it]
    return [place for place in dict.fromkeys(places) if place != (name,)]


def check_field(info: FieldInfo, honoured: Collection[object], label: str) -> None:
    """Refuses a field's own markers if they index nothing. nesting.py checks those in its nested models."""
    if any(note is Stored for note in info.metadata):
        raise SchemaError(f"{label} has zpage.Stored with no settings. Call it, as in zpage.Stored('createdAt').")
    if isinstance(info.default, Marker | Stored):
        raise SchemaError(
            f"{label} has {info.default!r} as its default, where it indexes nothing. "
            f"Put it in the type: Annotated[..., {info.default!r}]."
        )
    for marker, within in _markers([info.annotation, *info.metadata]):
        if not within and marker not in honoured:
            if isinstance(marker, Stored):
                raise SchemaError(f"{label} has {marker!r} where it spells nothing. Put it on the whole field.")
            raise SchemaError(
                f"{label} has {marker!r} where it indexes nothing. Mark a whole field or a list's items, as in "
                f"Annotated[str, {marker!r}], and not a part of a dict or a tuple."
            )


def unstored(model: type) -> Iterator[tuple[Marker | Stored, str]]:
    """The markers on computed fields, properties, private attributes and class variables, with their names."""
    if not issubclass(model, BaseModel):
        return
    others = annotations_of(model)
    for owner in reversed(model.__mro__):
        for name, attribute in vars(owner).items():
            if isinstance(attribute, property | cached_property):
                getter = attribute.fget if isinstance(attribute, property) else attribute.func
                others[name] = _resolved(getattr(getter, "__annotations__", {}).get("return"), owner)
    others |= {name: [others.get(name), it.return_type] for name, it in model.model_computed_fields.items()}
    others |= {name: [others.get(name), it.default] for name, it in model.__private_attributes__.items()}
    for name, annotation in others.items():
        if name not in model.model_fields:
            yield from ((marker, name) for marker, within in _markers(annotation) if not within)


def nested_in(annotation: Any) -> Iterator[tuple[Marker | Stored, str]]:
    """Each marker in the models that an annotation holds, at any depth, with the field that it is on."""
    return ((marker, within) for marker, within in _markers(annotation) if within)


def anywhere_in(infos: list[FieldInfo]) -> Iterator[Marker | Stored]:
    """The markers on these fields, and in the models that they hold."""
    return (marker for marker, _ in _markers([[it.annotation, it.metadata] for it in infos]))


def _markers(annotation: Any) -> Iterator[tuple[Marker | Stored, str | None]]:
    """Each marker in an annotation, with the field of a nested model that it is on, if any."""
    return ((part, within) for part, within in _parts(annotation, None, set()) if isinstance(part, Marker | Stored))


def classes_in(annotation: Any) -> Iterator[type]:
    """Each class that an annotation names, in its nested models too."""
    return (part for part, _ in _parts(annotation, None, set()) if isinstance(part, type))


def _parts(part: Any, within: str | None, seen: set[int]) -> Iterator[tuple[Any, str | None]]:
    if isinstance(part, Marker | Stored):
        yield part, within
    elif isinstance(part, list | tuple | set | frozenset):
        for each in part:
            yield from _parts(each, within, seen)
    elif origin := get_origin(part):
        yield from _parts([origin, *get_args(part)], within, seen)
    elif id(part) not in seen:
        seen.add(id(part))
        yield part, within
        for name, inner in _fields(part).items():
            yield from _parts(inner, f"{part.__name__}.{name}", seen)
        if alias := aliased_type(part):
            yield from _parts(alias, within, seen)


def _fields(part: Any) -> Mapping[str, Any]:
    if not isinstance(part, type):
        return {}
    if issubclass(part, BaseModel):
        computed = {name: it.return_type for name, it in part.model_computed_fields.items()}
        return computed | {name: [it.annotation, it.metadata, it.default] for name, it in part.model_fields.items()}
    return annotations_of(part) if is_dataclass(part) or issubclass(part, dict | tuple) else {}


def annotations_of(cls: type) -> dict[str, Any]:
    owners = [owner for owner in reversed(cls.__mro__) if owner is not BaseModel]
    return {name: _resolved(it, owner) for owner in owners for name, it in inspect.get_annotations(owner).items()}


def _resolved(annotation: Any, owner: type) -> Any:
    """Resolves one annotation alone, since another attribute may name a type that only a type checker imports."""
    with suppress(NameError, TypeError, AttributeError, KeyError, SyntaxError):
        holder = SimpleNamespace(__annotations__={"it": annotation})
        return get_type_hints(holder, vars(sys.modules[owner.__module__]), include_extras=True)["it"]
    return annotation
