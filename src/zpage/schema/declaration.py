"""Reads a Pydantic model, or a mapping of annotations, as fields and markers."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, is_dataclass, replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import partial, reduce
from operator import or_
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import pydantic
from pydantic import BaseModel, PydanticUserError, TypeAdapter
from pydantic.fields import FieldInfo

from zpage.errors import Error, SchemaError
from zpage.indexes.kind import Marker
from zpage.indexes.order import Sort
from zpage.indexes.registry import made_by
from zpage.indexes.tag import Unique
from zpage.schema import stray_markers
from zpage.values import limits, types
from zpage.values.fields import Field, ZonesUndecided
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
class Declaration:
    #: By name, the id first if there is one.
    fields: dict[str, Field]
    markers: dict[str, set[Marker]]
    #: For the fields whose values can be spelt in several ways, as a UUID can: from any spelling to Pydantic's.
    normalisers: dict[str, Callable[[str], str]]
    #: A model lists all that its program writes, while a mapping may name just a few fields.
    is_whole: bool


def declare(model: object) -> Declaration:
    if isinstance(model, type) and issubclass(model, BaseModel):
        model.model_rebuild(raise_errors=False)
        infos, owner = model.model_fields, model.__name__
        if not model.__pydantic_complete__:
            raise SchemaError(f"{owner} names a type that is not defined yet. Define it, then declare the collection.")
        if "id" not in infos:
            raise SchemaError(f"{owner} has no id. Add the field `id: int | None = None`, or `id: str`.")
        stray_markers.check_other_attributes(model)
    elif isinstance(model, Mapping):
        infos, owner = {name: _info(name, annotation) for name, annotation in model.items()}, "the mapping"
    else:
        raise SchemaError(f"A collection needs a Pydantic model class or a mapping of annotations, not {model!r}.")
    if len(infos) > limits.FIELDS:
        raise SchemaError(f"{owner} has {len(infos):,} fields, and the limit is {limits.FIELDS:,}.")

    fields, markers, normalisers = {}, {}, {}
    for name in sorted(infos, key=lambda name: name != "id"):
        fields[name], markers[name] = _read_field(name, infos[name], f"{name} in {owner}")
        if fields[name].type is types.STR and (normaliser := _normaliser(_scalars(infos[name], [])[0])):
            normalisers[name] = normaliser
    return Declaration(fields, markers, normalisers, is_whole=not isinstance(model, Mapping))


def _normaliser(choices: list[Any]) -> Callable[[str], str] | None:
    """Only for the text types that name a format: another's validator might do anything with a user's text."""
    if any(issubclass(choice, str) for choice in choices):
        return None
    if any(TypeAdapter(choice).json_schema().get("format") in (None, "password") for choice in choices):
        return None
    return partial(_normal, TypeAdapter(reduce(or_, choices)))


def _normal(adapter: TypeAdapter[Any], text: str) -> str:
    try:
        return types.STR.coerce(adapter.validate_python(text))  # type: ignore[no-any-return]
    except ValueError:
        return text


def _info(name: object, annotation: Any) -> FieldInfo:
    if not isinstance(name, str) or not name:
        raise SchemaError(f"A field's name must be text and not empty, not {name!r}.")
    if isinstance(annotation, Marker | str | tuple | list | dict):
        raise SchemaError(f"{name} needs a type, such as int or Annotated[int, zpage.Sort], not {annotation!r}.")
    return FieldInfo.from_annotation(annotation)


def _scalars(info: FieldInfo, notes: list[Any]) -> tuple[list[Any], bool, bool]:
    """The types of the field's value or of its items, whether it is a list, and whether it may be None."""
    choices = list(_choices(info.annotation, notes))
    nullable = NoneType in choices or Any in choices
    choices = [choice for choice in choices if choice is not NoneType]
    many = len(choices) == 1 and _is_list(choices[0])
    return list(_choices(get_args(choices[0])[0], notes)) if many else choices, many, nullable


def _read_field(name: str, info: FieldInfo, label: str) -> tuple[Field, set[Marker]]:
    notes = list(info.metadata)
    choices, many, nullable = _scalars(info, notes)
    found = {_kind_of(choice) for choice in choices}
    kind = found.pop() if len(found) == 1 else types.JSON
    if many and kind in (types.JSON, types.BYTES):
        kind, many = types.JSON, False
    if kind is types.JSON and _holds_secret(info.annotation, set()):
        raise SchemaError(f"{label} nests a secret, which JSON would store as stars. Give it a field of its own.")

    zones: dict[Any, bool] = {pydantic.AwareDatetime: True, pydantic.NaiveDatetime: False}
    aware = zones.get(choices[0]) if kind is types.DATETIME else None
    field = Field(name, kind, many, nullable, aware=aware)
    markers = {note for note in notes if isinstance(note, Marker)}
    stray_markers.check_field(info, markers, label)
    if len({marker.name for marker in markers}) < len(markers):
        raise SchemaError(f"{label} has one marker twice, with different settings. Keep one of them.")
    if name == "id":
        if many or kind not in (types.INT, types.STR):
            raise SchemaError(f"{label} is {field.type_name}. An id is an int, a str or a UUID.")
        return replace(field, nullable=False), markers - {Sort, Unique}
    for marker in markers:
        # A duration or a time of day is stored as text that does not sort as its value does.
        misleads = marker is Sort and (timedelta in choices or time in choices)
        if misleads or not made_by(marker)[0].suits([field]):
            raise SchemaError(
                f"{label} cannot be marked {marker!r}. Sort takes one of int, float, Decimal, bool, date, datetime "
                "or str; Unique any one scalar; Tag a scalar or a list of one type of them; Text a str; and "
                "Search a str or a list of them."
            )
    return field if Unique in markers else _with_default(field, info), markers


def _choices(annotation: Any, notes: list[Any]) -> Iterator[Any]:
    """The types that an annotation allows. What it carries in ``Annotated`` goes to ``notes``."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        notes += arguments[1:]
        yield from _choices(arguments[0], notes)
    elif origin in (Union, UnionType):
        for argument in arguments:
            yield from _choices(argument, notes)
    elif origin is Literal:
        yield from (type(types.plain(value)) for value in arguments)
    elif isinstance(annotation, type) and issubclass(annotation, Enum):
        yield from (type(member.value) for member in annotation)
    elif origin is None and (inner := getattr(annotation, "__supertype__", getattr(annotation, "__value__", None))):
        yield from _choices(inner, notes)  # a NewType or a type alias
    else:
        yield NoneType if annotation is None else annotation


def _is_list(annotation: Any) -> bool:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is tuple:
        return arguments[1:] == (...,)
    return len(arguments) == 1 and getattr(origin, "__name__", "") in ("list", "set", "frozenset", "Sequence")


def _kind_of(annotation: Any) -> ValueType:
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


def _holds_secret(annotation: Any, seen: set[type]) -> bool:
    inner = list(get_args(annotation))
    if isinstance(annotation, type) and issubclass(annotation, BaseModel) and annotation not in seen:
        seen.add(annotation)
        inner += [info.annotation for info in annotation.model_fields.values()]
    return hasattr(annotation, "get_secret_value") or any(_holds_secret(each, seen) for each in inner)


def _with_default(field: Field, info: FieldInfo) -> Field:
    """Records the default, for the records that were stored before the model had the field."""
    if field.nullable or info.is_required():
        return field
    field = replace(field, default_varies=not isinstance(info.default_factory, type | None))
    try:
        default = info.get_default(call_default_factory=True, validated_data={})
        if field.type in (types.STR, types.BYTES) and default != info.get_default(
            call_default_factory=True, validated_data={}
        ):
            return field  # a token or a UUID, which no two records may share
        return replace(field, default=field.dump(field.coerce([default]))[0])
    except ZonesUndecided:
        return replace(field, default=field.dump([default])[0])
    except (Error, KeyError):  # it depends on other fields, or does not fit its own
        return field
