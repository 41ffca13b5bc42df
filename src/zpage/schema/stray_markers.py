"""Finds the markers that are written where they index nothing, so that none is ignored in silence."""

import inspect
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import Any, get_args, get_origin, get_type_hints

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from zpage.errors import SchemaError
from zpage.indexes.kind import Marker
from zpage.values.spellings import Stored


def check_field(info: FieldInfo, honoured: Collection[object], label: str) -> None:
    """The field's own markers. Those in its nested models are nesting.py's to find."""
    if any(note is Stored for note in info.metadata):
        raise SchemaError(f"{label} has zpage.Stored with no settings. Call it, as in zpage.Stored('createdAt').")
    if isinstance(info.default, Marker | Stored):
        raise SchemaError(
            f"{label} has {info.default!r} as its default, where it indexes nothing. "
            f"Put it in the type: Annotated[..., {info.default!r}]."
        )
    for marker, within in _markers([info.annotation, *info.metadata], None, set()):
        if not within and marker not in honoured:
            if isinstance(marker, Stored):
                raise SchemaError(f"{label} has {marker!r} where it spells nothing. Put it on the whole field.")
            raise SchemaError(
                f"{label} has {marker!r} where it indexes nothing. Mark a whole field or a list's items, as in "
                f"Annotated[str, {marker!r}], and not a part of a dict or a tuple."
            )


def check_other_attributes(model: type[BaseModel]) -> None:
    for marker, name in unstored(model):
        raise SchemaError(
            f"{name} in {model.__name__} is not a stored field, so {marker!r} cannot index it. Remove the "
            "marker, or make it an ordinary field and set it in a model_validator."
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
            yield from ((marker, name) for marker, within in _markers(annotation, None, set()) if not within)


def nested_in(annotation: Any) -> Iterator[tuple[Marker | Stored, str]]:
    """Each marker in the models that an annotation holds, at any depth, with the field that it is on."""
    return ((marker, within) for marker, within in _markers(annotation, None, set()) if within)


def anywhere_in(infos: list[FieldInfo]) -> Iterator[Marker | Stored]:
    """The markers on these fields, and in the models that they hold."""
    return (marker for marker, _ in _markers([[it.annotation, it.metadata] for it in infos], None, set()))


def _markers(part: Any, within: str | None, seen: set[int]) -> Iterator[tuple[Marker | Stored, str | None]]:
    """Each marker in an annotation, with the field of a nested model that it is on, if any."""
    if isinstance(part, Marker | Stored):
        yield part, within
    elif isinstance(part, list | tuple | set | frozenset):
        for each in part:
            yield from _markers(each, within, seen)
    elif origin := get_origin(part):
        yield from _markers([origin, *get_args(part)], within, seen)
    elif id(part) not in seen:
        seen.add(id(part))
        for name, inner in _fields(part).items():
            yield from _markers(inner, f"{part.__name__}.{name}", seen)
        if alias := getattr(part, "__supertype__", getattr(part, "__value__", None)):
            yield from _markers(alias, within, seen)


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
    """One at a time, because an attribute that is not stored may name a type that only a type checker imports."""
    with suppress(NameError, TypeError, AttributeError, KeyError, SyntaxError):
        holder = SimpleNamespace(__annotations__={"it": annotation})
        return get_type_hints(holder, vars(sys.modules[owner.__module__]), include_extras=True)["it"]
    return annotation
