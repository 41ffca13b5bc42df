"""Reads the choices and bounds that a model declares, as the tree that values/constraints.py describes."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum, Flag
from functools import reduce
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import pydantic_core
from annotated_types import GroupedMetadata
from pydantic import Json
from pydantic.fields import FieldInfo

from zpage.errors import SchemaError
from zpage.schema.annotations import is_list, kind_of
from zpage.schema.nesting import fields_of, has_serializer, is_root_model
from zpage.values import constraints, limits, types
from zpage.values.constraints import BOUNDS, Constrained, Constraints, widest

_INLINE_FLAGS = {"i": re.IGNORECASE, "m": re.MULTILINE, "s": re.DOTALL, "x": re.VERBOSE, "a": re.ASCII}


def constraints_of(info: FieldInfo, label: str, is_in_model: bool) -> Constraints:
    """The whole tree of a field, with the parts that constrain nothing, since those lift what is stored."""
    try:
        node = _ConstraintWalk().node(info.annotation, info.metadata, ())
        if kept := constraints.pruned(node):
            constraints.validator(kept)
    except (pydantic_core.SchemaError, pydantic_core.PydanticSerializationError, re.error, ValueError) as error:
        if is_in_model:  # Pydantic has accepted it, so it makes sense to the model's own validators
            return {}
        raise SchemaError(f"{label} has a constraint that cannot be checked: {error}") from None
    return node


class _ConstraintWalk:
    def __init__(self) -> None:
        #: Models that refer to each other have more paths than could ever be visited.
        self._models_left = limits.FIELDS

    def node(self, annotation: Any, notes: list[Any], owners: tuple[Any, ...]) -> Constraints:
        """``owners`` are the models and aliases on the way, which are not entered again."""
        origin, arguments = get_origin(annotation), get_args(annotation)
        if described := next((note for note in notes if isinstance(note, Constrained)), None):
            return described.constraints
        is_text = any(isinstance(note, Json) for note in notes)  # type: ignore[misc]
        if is_text or annotation in owners or annotation is types.POINT.python_type:
            return {}
        if origin is Annotated:
            return self.node(arguments[0], [*arguments[1:], *notes], owners)
        if origin in (Union, UnionType):
            return reduce(widest, [self.node(it, notes, owners) for it in arguments if it is not NoneType])
        if origin is None and (inner := getattr(annotation, "__supertype__", getattr(annotation, "__value__", None))):
            return self.node(inner, notes, (*owners, annotation))  # a NewType or a type alias
        if origin is Literal:
            return _choices(arguments)
        if isinstance(annotation, type) and issubclass(annotation, Enum):
            # Flags combine, and _missing_ may accept any value.
            is_open = issubclass(annotation, Flag) or any("_missing_" in vars(it) for it in _enum_bases(annotation))
            return {} if is_open else _choices(annotation)
        if is_list(annotation):
            return _bounded("list", notes) | {"items": self.node(arguments[0], [], owners)}
        if isinstance(origin, type) and issubclass(origin, Mapping) and len(arguments) == 2:
            return _bounded("dict", notes) | {"items": self.node(arguments[1], [], owners)}
        if annotation in (list, dict):
            return _bounded(annotation.__name__, notes) | {"items": {}}
        if is_root_model(annotation):
            return self._member(annotation, "root", annotation.model_fields["root"], owners)
        if fields := fields_of(annotation):
            return self._object(annotation, fields, owners)
        kind = kind_of(annotation)
        # A duration, a URL or a UUID is stored as text, but its bounds are not about that text.
        if kind is types.STR and not (issubclass(annotation, str) or hasattr(annotation, "get_secret_value")):
            return {"kind": kind.name}
        return _bounded(kind.name, notes) if kind.name in BOUNDS else {}

    def _object(self, model: type, fields: Mapping[str, FieldInfo], owners: tuple[Any, ...]) -> Constraints:
        self._models_left -= 1
        if self._models_left < 0:
            return {}
        members: dict[str, Constraints] = {}
        for name, info in fields.items():
            node = self._member(model, name, info, owners)
            for key in dict.fromkeys([name, info.serialization_alias or name]):  # it may be stored by either
                members[key] = widest(members[key], node) if key in members else node
        return {"kind": "object", "members": members}

    def _member(self, model: type, name: str, info: FieldInfo, owners: tuple[Any, ...]) -> Constraints:
        if has_serializer(model, name, info):
            return {}
        return self.node(info.annotation, info.metadata, (*owners, model))


def _enum_bases(enum: type[Enum]) -> list[type]:
    return [base for base in enum.__mro__ if base is not Enum]


def _choices(members: Iterable[Any]) -> Constraints:
    values = [value for value in map(types.plain, members) if value is not None]
    kinds = {kind_of(type(value)) for value in values}
    if not values or not kinds.isdisjoint({types.JSON, types.BYTES, types.POINT}):
        return {}
    return {"kind": kinds.pop().name if len(kinds) == 1 else "json", "choices": list(map(_as_json, values))}


def _bounded(kind: str, notes: list[Any]) -> Constraints:
    node: Constraints = {"kind": kind}
    for note in _metadata(notes):
        for key in BOUNDS[kind]:
            bound = getattr(note, key, None)
            if bound is not None and bound is not True and (kind == "float" or bound not in (math.inf, -math.inf)):
                node[key] = _as_json(bound)
        if kind == "str" and (pattern := getattr(note, "pattern", None)):
            node["patterns"] = [_with_flags(pattern)]
    return node


def _metadata(notes: Iterable[Any]) -> Iterator[Any]:
    for note in notes:
        if isinstance(note, FieldInfo):
            yield from _metadata(note.metadata)
        elif isinstance(note, GroupedMetadata):
            yield from _metadata(note)
        else:
            yield note


def _with_flags(pattern: str | re.Pattern[str]) -> str:
    if isinstance(pattern, str):
        return pattern
    flags = "".join(letter for letter, flag in _INLINE_FLAGS.items() if pattern.flags & flag)
    return f"(?{flags}){pattern.pattern}" if flags else pattern.pattern


def _as_json(value: Any) -> Any:
    if isinstance(value, float) and math.isinf(value):
        return str(value)
    return pydantic_core.to_jsonable_python(types.plain(value))
