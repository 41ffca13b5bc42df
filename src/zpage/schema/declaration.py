"""Reads a Pydantic model, or a mapping of annotations, as fields with their markers and constraints."""

import dataclasses
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from enum import Enum, Flag
from functools import reduce
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import pydantic_core
from annotated_types import GroupedMetadata
from pydantic import BaseModel, Json
from pydantic.fields import FieldInfo

from zpage.errors import Error, SchemaError
from zpage.indexes.kind import Marker
from zpage.indexes.order import Sort
from zpage.indexes.tag import Unique
from zpage.schema import nesting
from zpage.schema.annotations import IDS_WITH_COLONS, Annotation, aliased_type, check_field, is_list, kind_of, unstored
from zpage.schema.nesting import fields_of, has_serializer, is_root_model
from zpage.values import constraints, limits, types
from zpage.values.constraints import BOUNDS, Constrained, Constraints, widest
from zpage.values.fields import Field, Path, ZonesUndecided
from zpage.values.spellings import CODECS, Stored

_INLINE_FLAGS = {"i": re.IGNORECASE, "m": re.MULTILINE, "s": re.DOTALL, "x": re.VERBOSE, "a": re.ASCII}


@dataclass(frozen=True)
class Declaration:
    #: By name, the id first if there is one.
    fields: dict[str, Field]
    #: By the name of a field or a path.
    markers: dict[str, set[Marker]]
    #: For the fields whose values can be spelt in several ways, as a UUID can: from any spelling to Pydantic's.
    normalisers: dict[str, Callable[[str], str]]
    #: A model lists all that its program writes, while a mapping may name just a few fields.
    is_whole: bool
    #: By name, the values inside its nested models, marked or not.
    paths: Mapping[str, Path] = dataclasses.field(default_factory=dict)
    #: As Pydantic reads each field, for the aliases that an adoption goes by.
    infos: Mapping[str, FieldInfo] = dataclasses.field(default_factory=dict)
    #: By field, what it allows. They reach the stored fields through ``evolution.extend``.
    constraints: dict[str, Constraints] = dataclasses.field(default_factory=dict)

    def as_adopted(self) -> "Declaration":
        """Sets ``Field.adopted`` wherever it changes how a value is read."""
        fields = dict(self.fields)
        for name, field in fields.items():
            if field.type is types.POINT or (field.many and field.stored and field.stored.separator):
                fields[name] = replace(field, adopted=True)
        return replace(self, fields=fields, paths={name: replace(it, adopted=True) for name, it in self.paths.items()})


def declare(model: object) -> Declaration:
    if isinstance(model, type) and issubclass(model, BaseModel):
        is_incomplete = model.model_rebuild(raise_errors=False) is False
        infos, owner = model.model_fields, model.__name__
        if is_incomplete:
            raise SchemaError(f"{owner} names a type that is not defined yet. Define it, then declare the collection.")
        if "id" not in infos:
            raise SchemaError(f"{owner} has no id. Add the field `id: int | None = None`, or `id: str`.")
        for marker, name in unstored(model):
            raise SchemaError(
                f"{name} in {owner} is not a stored field, so {marker!r} cannot index it. Remove the "
                "marker, or make it an ordinary field and set it in a model_validator."
            )
    elif isinstance(model, Mapping):
        infos, owner = {name: _info(name, annotation) for name, annotation in model.items()}, "the mapping"
    else:
        raise SchemaError(f"A collection needs a Pydantic model class or a mapping of annotations, not {model!r}.")
    if len(infos) > limits.FIELDS:
        raise SchemaError(f"{owner} has {len(infos):,} fields, and the limit is {limits.FIELDS:,}.")

    declaration = Declaration({}, {}, {}, is_whole=not isinstance(model, Mapping), infos=infos)
    paths: dict[str, Path] = {}
    # A path that a mapping names comes after the field that holds it.
    annotations = {name: Annotation.of(name, infos[name]) for name in sorted(infos, key=lambda name: name != "id")}
    parents = {name: nesting.parent_of(name, annotations) for name in annotations}
    for name in sorted(annotations, key=lambda name: parents[name] is not None):
        info, label, annotation = infos[name], f"{name} in {owner}", annotations[name]
        check_field(info, annotation.notes, label)
        annotation.check_markers(label)
        if parent := parents[name]:
            found = [nesting.named(annotation, declaration.fields[parent], paths.get(name))]
        else:
            field = _read_field(annotation, info, label)
            declaration.constraints[name] = _constraints_of(info, label, is_in_model=declaration.is_whole)
            found = [replace(annotation, field=field), *nesting.inside(field, info, annotation.notes, label)]
        for each in found:
            _add(declaration, paths, each)
    return replace(declaration, paths={name: it for name, it in paths.items() if name not in declaration.fields})


def _add(declaration: Declaration, paths: dict[str, Path], annotation: Annotation) -> None:
    field = annotation.field
    if isinstance(field, Path):
        paths[field.name] = field
    else:
        declaration.fields[field.name] = field
    markers = declaration.markers.setdefault(field.name, set())
    markers |= annotation.markers - {Sort, Unique} if field.name == "id" else annotation.markers
    if field.name in paths and field.name in declaration.fields and markers:
        raise SchemaError(f"{field.name} is both a field and a path in {paths[field.name].parent.name}. Rename one.")
    if normaliser := annotation.normaliser():
        declaration.normalisers[field.name] = normaliser


def _info(name: object, annotation: Any) -> FieldInfo:
    if not isinstance(name, str) or not name:
        raise SchemaError(f"A field's name must be text and not empty, not {name!r}.")
    if isinstance(annotation, Marker | str | tuple | list | dict):
        raise SchemaError(f"{name} needs a type, such as int or Annotated[int, zpage.Sort], not {annotation!r}.")
    return FieldInfo.from_annotation(annotation)


def _read_field(annotation: Annotation, info: FieldInfo, label: str) -> Field:
    field = _spelled(annotation, label)
    if field.type is types.JSON and _holds_secret(info.annotation, set()):
        raise SchemaError(f"{label} nests a secret, which JSON would store as stars. Give it a field of its own.")
    if field.name == "id":
        if field.many or field.type not in (types.INT, types.STR):
            raise SchemaError(f"{label} is {field.type_name}. An id is an int, a str or a UUID.")
        return replace(field, nullable=False)
    return field if Unique in annotation.markers else _with_default(field, info)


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


def _spelled(annotation: Annotation, label: str) -> Field:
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


def _constraints_of(info: FieldInfo, label: str, is_in_model: bool) -> Constraints:
    """A field's tree of constraints (see values/constraints.py). Its empty parts stay, since they lift stored ones."""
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
        #: Ends the walk, because models that refer to each other have more paths than could ever be visited.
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
        if origin is None and (inner := aliased_type(annotation)):
            return self.node(inner, notes, (*owners, annotation))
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
