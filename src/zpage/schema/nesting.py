"""Finds the paths inside a field: the values in its nested models, and in lists of them, with their markers.

A path is read from the stored JSON, with no model. So a field with a serializer of its own gets no path: the index
would hold what the serializer wrote, such as cents or Base64, while queries give the model's value.
"""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import MISSING, dataclass, is_dataclass, replace
from dataclasses import fields as dataclass_fields
from types import NoneType
from typing import Any, get_args, get_origin

import pydantic
from pydantic import BaseModel
from pydantic.fields import FieldInfo
from typing_extensions import is_typeddict

from zpage.errors import SchemaError
from zpage.indexes.kind import Marker
from zpage.indexes.registry import made_by
from zpage.indexes.tag import Tag, Unique
from zpage.schema.annotations import (
    Annotation,
    aliases,
    annotations_of,
    anywhere_in,
    check_field,
    choices_of,
    classes_in,
    expect_one_of_each,
    is_list,
    nested_in,
    unstored,
)
from zpage.values import limits, types
from zpage.values.fields import Field, Path, PathStep
from zpage.values.spellings import Stored

#: The only spellings that a path can have. They change nothing in how its field is written.
_ORDERS = (Stored(codec="lat_lon"), Stored(codec="lon_lat"))


class Unindexed:
    """Goes in the ``Annotated[...]`` of a field that holds a nested model, whose markers then index nothing there."""


def parent_of(name: str, annotations: Mapping[str, Annotation]) -> str | None:
    """The field that a mapping's key such as ``address.city`` is inside, unless ``Stored`` makes it a field itself."""
    if any(it not in _ORDERS for it in annotations[name].spellings):
        return None
    for outer in (name[:at] for at, character in enumerate(name) if character == "."):
        if outer in annotations and annotations[outer].field.type is types.JSON:
            return outer
    return None


def named(annotation: Annotation, parent: Field, known: Path | None) -> Annotation:
    """A path that a mapping names. A description's annotation carries the stored path, for its steps."""
    field = annotation.field
    known = next((note for note in annotation.notes if isinstance(note, Path)), known)
    steps = known.steps if known else tuple(map(PathStep, field.name[len(parent.name) + 1 :].split(".")))
    stored = next(iter(annotation.spellings), known.stored if known else None)
    if stored and field.type is not types.POINT:
        raise SchemaError(f"{field.name} is {field.type_name}, and {stored.codec} is for a point.")
    path = Path(field.name, field.type, field.many, aware=field.aware, stored=stored, parent=parent, steps=steps)
    return replace(annotation, field=path)


def inside(parent: Field, info: FieldInfo, notes: list[Any], label: str) -> list[Annotation]:
    """The paths in a field. A marker that cannot work here only draws a warning: its model may be used elsewhere."""
    if parent.type is not types.JSON or _is_unindexed(notes):
        return []
    walk = _NestingWalk(parent, label)
    walk.enter([info.annotation], _Place(parent.name))
    if walk.idle:
        warnings.warn(
            f"{label} has markers that index nothing there: {'; '.join(dict.fromkeys(walk.idle))}. Remove them, or "
            "annotate the field that holds their model with zpage.Unindexed.",
            stacklevel=1,
        )
    return walk.found


def aliases_in(annotation: Any) -> list[tuple[str, FieldInfo]]:
    """The fields that have an alias in the models that an annotation holds, at any depth."""
    return [field for model in classes_in(annotation) for field in fields_of(model).items() if aliases(*field)]


@dataclass(frozen=True)
class _Place:
    name: str
    steps: tuple[PathStep, ...] = ()
    is_in_list: bool = False
    #: The models on the way.
    owners: tuple[type, ...] = ()


class _NestingWalk:
    def __init__(self, parent: Field, label: str) -> None:
        self._parent, self._label = parent, label
        self.found: list[Annotation] = []
        #: Each marker that indexes nothing, and why.
        self.idle: list[str] = []

    def enter(self, annotations: list[Any], place: _Place) -> None:
        """Visits the fields of the models that these allow. The models of a union share their paths."""
        models, others, is_in_list = [], 0, place.is_in_list
        for choice, is_item in (each for annotation in annotations for each in _objects(annotation)):
            if not fields_of(choice) or choice in place.owners:
                others += choice is not NoneType
                why = "its model contains itself" if choice in place.owners else "no path leads through this type"
                self.idle += [f"{it!r} on {where} ({why})" for it, where in nested_in(choice)]
            elif len(self.found) < limits.FIELDS or any(nested_in(choice)):
                models.append(choice)
                is_in_list |= is_item
        members: dict[str, list[FieldInfo]] = {}
        for model in dict.fromkeys(models):
            self.idle += [f"{it!r} on {place.name}.{name} (not stored)" for it, name in unstored(model)]
            for name, info in fields_of(model).items():
                members.setdefault(name, []).append(info)
        owners = (*place.owners, *models)
        for name, infos in members.items():
            if any(
                name in fields_of(model) and has_serializer(model, name, fields_of(model)[name]) for model in models
            ):
                markers = anywhere_in(infos)
                self.idle += [f"{it!r} on {place.name}.{name} (a serializer writes its JSON)" for it in markers]
                continue
            alias = next((it.serialization_alias for it in infos if it.serialization_alias), None)
            # In a union, an object that lacks the key may be of another model.
            step = PathStep(name, _default(infos[0]) if len(set(models)) + others == 1 else None, alias)
            self._visit(infos, _Place(f"{place.name}.{name}", (*place.steps, step), is_in_list, owners))

    def _visit(self, infos: list[FieldInfo], place: _Place) -> None:
        label = f"{place.name} of {self._label}"
        annotations = [Annotation.of(place.name, info) for info in infos]
        for annotation, info in zip(annotations, infos, strict=True):
            check_field(info, annotation.notes, label)
            annotation.check_markers(label)
            self.idle += [f"{it!r} on {place.name} (it is for a record's own fields)" for it in annotation.spellings]
        markers = {marker for annotation in annotations for marker in annotation.markers}
        expect_one_of_each(markers, label)
        field = annotations[0].field
        if len({(it.field.type, it.field.aware) for it in annotations}) > 1 and markers:
            raise SchemaError(f"{label} is marked, and the models of its union give it different types. Give it one.")
        inner = [info.annotation for it, info in zip(annotations, infos, strict=True) if _is_entered(it)]
        if inner:
            self.enter(inner, place)
        elif field.type is not types.JSON and all(it.field.type is field.type for it in annotations):
            many = place.is_in_list or any(it.field.many for it in annotations)
            path = Path(place.name, field.type, many, aware=field.aware, parent=self._parent, steps=place.steps)
            working = [self._in_effect(marker, path, place) for marker in sorted(markers, key=repr)]
            self.found.append(Annotation(path, annotations[0].choices, list(filter(None, working))))

    def _in_effect(self, marker: Marker, path: Path, place: _Place) -> Marker | None:
        if marker is Unique and any("id" in fields_of(owner) for owner in place.owners):
            self.idle.append(f"{marker!r} on {path.name} (a model with an id may be in many records, so it is a Tag)")
            return Tag
        if made_by(marker)[0].suits([path]):
            return marker
        if marker is Unique:
            raise SchemaError(
                f"{path.name} of {self._label} is in a list, where {marker!r} cannot be checked. Mark it {Tag!r}, or "
                "annotate the list with zpage.Unindexed."
            )
        self.idle.append(f"{marker!r} on {path.name} (in a list, only Tag and Search work)")
        return None


def _is_unindexed(notes: list[Any]) -> bool:
    return any(note is Unindexed or isinstance(note, Unindexed) for note in notes)


def _is_entered(annotation: Annotation) -> bool:
    return annotation.field.type is types.JSON and not _is_unindexed(annotation.notes)


def _objects(annotation: Any, is_item: bool = False, depth: int = 0) -> Iterator[tuple[Any, bool]]:
    """The types that an annotation allows, through any lists, and whether each is in one."""
    for choice in choices_of(annotation, []):
        if depth > limits.NESTING:  # an alias that contains itself
            yield choice, is_item
        elif is_list(choice):
            yield from _objects(get_args(choice)[0], True, depth + 1)
        elif is_root_model(choice) and not _is_marked_itself(choice):
            yield from _objects(choice.model_fields["root"].annotation, is_item, depth + 1)
        else:
            yield choice, is_item


def _is_marked_itself(model: type[BaseModel]) -> bool:
    return any(where == f"{model.__name__}.root" for _, where in nested_in(model))


def fields_of(model: Any) -> Mapping[str, FieldInfo]:
    """The fields of a type that is stored as a JSON object with known keys."""
    if get_origin(model) or not isinstance(model, type) or is_root_model(model):
        return {}
    if issubclass(model, BaseModel):
        model.model_rebuild(raise_errors=False)
        return model.model_fields
    if hasattr(model, "__pydantic_fields__"):  # a Pydantic dataclass has no ``model_fields``
        return model.__pydantic_fields__  # type: ignore[no-any-return]
    if is_dataclass(model):
        hints = annotations_of(model)
        return {it.name: _with_default(hints[it.name], it) for it in dataclass_fields(model)}
    if is_typeddict(model):
        return {name: FieldInfo.from_annotation(it) for name, it in annotations_of(model).items()}
    return {}


def _with_default(annotation: Any, field: Any) -> FieldInfo:
    if field.default is MISSING and field.default_factory is MISSING:
        return FieldInfo.from_annotation(annotation)
    return FieldInfo.from_annotated_attribute(annotation, field)


def _default(info: FieldInfo) -> str | None:
    """The default as JSON. None if it differs from call to call, as a token does, since no index could hold it."""
    with suppress(ValueError, KeyError):
        if not info.is_required():
            texts = {types.JSON.dump(info.get_default(call_default_factory=True, validated_data={})) for _ in range(2)}
            return texts.pop().decode() if len(texts) == 1 and b"null" not in texts else None
    return None


def is_root_model(annotation: object) -> bool:
    """Importing ``RootModel`` to ask would build a model, and slow the start of every program."""
    return isinstance(annotation, type) and issubclass(annotation, BaseModel) and annotation.__pydantic_root_model__


def has_serializer(model: type, name: str, info: FieldInfo) -> bool:
    # Pydantic lists a model's decorated serializers nowhere else.
    if decorators := getattr(model, "__pydantic_decorators__", None):
        serialized = {each for it in decorators.field_serializers.values() for each in it.info.fields}
        if decorators.model_serializers or serialized & {name, "*"}:
            return True
    annotation = Annotation.of(name, info)
    config = getattr(model, "model_config", None) or getattr(model, "__pydantic_config__", {})
    is_time = annotation.field.type in (types.DATE, types.DATETIME)
    serializers = pydantic.PlainSerializer, pydantic.WrapSerializer, pydantic.EncodedStr
    return (
        any(isinstance(note, serializers) for note in annotation.notes)
        or any(encoded in annotation.choices for encoded in config.get("json_encoders") or ())
        or (is_time and config.get("ser_json_temporal", "iso8601") != "iso8601")
    )
