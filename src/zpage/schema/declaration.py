"""Reads a Pydantic model, or a mapping of annotations, as fields and markers."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, get_args

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from zpage.errors import Error, SchemaError
from zpage.indexes.kind import Marker
from zpage.indexes.order import Sort
from zpage.indexes.tag import Unique
from zpage.schema import nesting, spelling, stray_markers
from zpage.schema.annotations import Annotation
from zpage.schema.constraints import constraints_of
from zpage.values import limits, types
from zpage.values.constraints import Constraints
from zpage.values.fields import Field, ZonesUndecided
from zpage.values.paths import Path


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
        stray_markers.check_other_attributes(model)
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
        stray_markers.check_field(info, annotation.notes, label)
        annotation.check_markers(label)
        if parent := parents[name]:
            found = [nesting.named(annotation, declaration.fields[parent], paths.get(name))]
        else:
            field = _read_field(annotation, info, label)
            declaration.constraints[name] = constraints_of(info, label, is_in_model=declaration.is_whole)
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
    field = spelling.spelled(annotation, label)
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
