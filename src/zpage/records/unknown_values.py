"""Reads stored values that a model's type does not allow, as a newer version of the model may have written them.

An unknown value of an enum becomes a member of its own. One of a literal stays as it is, and so does a nested value
of another type. A field that has no value takes its default, or else is left out of the instance. An empty list
stands for an empty object, since PHP writes both alike.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from contextlib import suppress
from enum import Enum
from functools import lru_cache
from types import UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from zpage.schema.annotations import aliased_type

_REMEMBERED = 100_000


class ValueSettings(NamedTuple):
    """How a model takes stored values, as Pydantic names the settings."""

    enum_values: bool
    by_alias: bool


class Misfits:
    """The ways in which the records read so far break the model. A write may break it in those ways, and no others."""

    def __init__(self) -> None:
        self._met: dict[int, None] = {}
        #: The fields that were read with a null where the model allows none.
        self.with_nulls: set[str] = set()

    def add(self, *misfit: object) -> None:
        if len(self._met) >= _REMEMBERED:
            self._met = dict.fromkeys(list(self._met)[_REMEMBERED // 2 :])
        self._met[hash(misfit)] = None

    def has(self, *misfit: object) -> bool:
        return hash(misfit) in self._met


def misfit(error: ErrorDetails) -> tuple[object, ...]:
    """What an error is about, wherever in a list or a dict it comes up."""
    if error["type"] in ("missing", "extra_forbidden") or error["input"] is None:
        return ("absent", *error["loc"][-1:])
    is_scalar = not isinstance(error["input"], dict | list)
    return error["type"], error["msg"], repr(error["input"]) if is_scalar else None


def adapter_for(annotation: Any, how: ValueSettings) -> TypeAdapter[Any]:
    if how.enum_values:
        with suppress(PydanticUserError):  # a nested model takes no config but its own
            return TypeAdapter(annotation, config=ConfigDict(use_enum_values=True))
    return TypeAdapter(annotation)


_remembered_adapter = lru_cache(1000)(adapter_for)


def rebuild(annotation: Any, value: Any, how: ValueSettings) -> Any:
    """The nearest thing to a value of this type. Raises ValueError if the value is of another type altogether."""
    try:
        return _validate(annotation, value, how)
    except ValidationError:
        pass
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if origin is Annotated:
        return rebuild(arguments[0], value, how)
    if alias := aliased_type(annotation):
        return rebuild(alias, value, how)
    if origin in (Union, UnionType):
        for choice in sorted(arguments, key=lambda choice: _count_errors(choice, value, how)):
            with suppress(ValueError):
                return rebuild(choice, value, how)
    elif isinstance(value, str | int | float):
        if origin is Literal:
            return rebuild(type(arguments[0]), value, how) if isinstance(arguments[0], Enum) else value
        if isinstance(origin, type) and issubclass(origin, Enum):
            if all(type(member.value) is int for member in origin):
                value = int(value)  # a dict's key is stored as text
            return value if how.enum_values else _new_member(origin, value)
    elif value == [] and isinstance(origin, type) and _is_object(origin):
        return rebuild(annotation, {}, how)
    elif isinstance(origin, type) and isinstance(value, dict):
        if issubclass(origin, Mapping) and len(arguments) == 2:
            keys = [rebuild(arguments[0], key, how) for key in value]
            return dict(zip(keys, (_part(arguments[1], it, how) for it in value.values()), strict=True))
        return _rebuild_object(origin, value, how)
    elif origin in (list, set, frozenset, tuple, Sequence) and arguments and isinstance(value, list):
        types = arguments if origin is tuple and ... not in arguments else arguments[:1] * len(value)
        items = [_part(each, item, how) for each, item in zip(types, value, strict=True)]
        return items if origin is Sequence else origin(items)
    raise ValueError("is of another type")


def _is_object(cls: type) -> bool:
    return issubclass(cls, Mapping | BaseModel) or dataclasses.is_dataclass(cls)


def _part(annotation: Any, value: Any, how: ValueSettings) -> Any:
    """A nested value of another type stays as it is, since the schema does not stop a newer model from widening one."""
    try:
        return rebuild(annotation, value, how)
    except ValueError:
        return value


def _validate(annotation: Any, value: Any, how: ValueSettings) -> Any:
    try:
        adapter = _remembered_adapter(annotation, how)
    except TypeError:  # it cannot be hashed
        adapter = adapter_for(annotation, how)
    return adapter.validate_python(value, strict=False, by_name=True, by_alias=how.by_alias)


def _count_errors(annotation: Any, value: Any, how: ValueSettings) -> int:
    """How far a value is from one choice of a union. A wrong literal counts most, as it tells models apart."""
    try:
        _validate(annotation, value, how._replace(enum_values=False))
    except ValidationError as error:
        return sum(1000 if it["type"] == "literal_error" else 1 for it in error.errors())
    return 0


def _rebuild_object(cls: type, stored: dict[str, Any], how: ValueSettings) -> Any:
    if issubclass(cls, BaseModel):
        types = {name: info.rebuild_annotation() for name, info in cls.model_fields.items()}
        how = how._replace(enum_values=bool(cls.model_config.get("use_enum_values")))
        if how.by_alias:
            names = {info.alias: name for name, info in cls.model_fields.items() if info.alias}
            stored = stored | {names[key]: it for key, it in stored.items() if key in names}
            stored = {key: it for key, it in stored.items() if key in types or key not in names}
    elif dataclasses.is_dataclass(cls) or issubclass(cls, dict):
        types = get_type_hints(cls)
    else:
        raise ValueError("is of another type")
    values = {}
    for name in (name for name in types if name in stored):
        with suppress(ValueError):
            values[name] = (rebuild if stored[name] is None else _part)(types[name], stored[name], how)
    if issubclass(cls, BaseModel):
        return cls.model_construct(**{name: it for name, it in stored.items() if name not in types} | values)
    try:
        return cls(**values)
    except TypeError:  # it lacks a field that has no default
        return _partial_dataclass(cls, values)


def _partial_dataclass(cls: type, values: dict[str, Any]) -> Any:
    instance: Any = object.__new__(cls)
    for field in dataclasses.fields(cls):
        default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        if (value := values.get(field.name, default)) is not dataclasses.MISSING:
            object.__setattr__(instance, field.name, value)  # it may be frozen
    return instance


@lru_cache(_REMEMBERED)
def _new_member(cls: type[Enum], value: Any) -> Enum:
    """A member that the enum does not list. It is cached, because members are compared by identity."""
    base = next((base for base in (str, int, float) if issubclass(cls, base)), None)
    member: Enum = base.__new__(cls, value) if base else object.__new__(cls)  # type: ignore[type-var]
    member._name_, member._value_ = str(value), value
    return member
