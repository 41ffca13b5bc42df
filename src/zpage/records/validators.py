"""Finds a model's validators in its core schema, to tell which other fields an update needs in order to run them."""

from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, TypeAdapter


class Validators:
    def __init__(self, model: type[BaseModel]) -> None:
        schemas = list(_subschemas(TypeAdapter(model).core_schema))
        own = next(it for it in schemas if it["type"] == "model" and it["cls"] is model)
        by_field = {name: list(_validators(it)) for name, it in _unwrapped(own["schema"]).get("fields", {}).items()}
        #: The fields that have a validator.
        self.fields = {name for name, validators in by_field.items() if validators}
        #: The fields with a validator that takes ``info``, through which it can read other fields.
        self.see_others = {name for name, each in by_field.items() if any(it["type"] == "with-info" for it in each)}
        #: Whether any validator may read several fields: one of those, or the model's own.
        self.see_whole_record = (
            _is_validator(own["schema"])
            or any(_is_validator(it) and _unwrapped(it) is own for it in schemas)
            or bool(self.see_others)
        )


def _subschemas(schema: Any, enters_models: bool = True) -> Iterator[dict[str, Any]]:
    """A core schema and those within it."""
    if isinstance(schema, dict) and (enters_models or schema.get("type") != "model"):
        is_schema = isinstance(schema.get("type"), str)
        if is_schema:
            yield schema
        schema = [it for key, it in schema.items() if not is_schema or key not in ("default", "metadata")]
    for child in schema if isinstance(schema, list | tuple) else ():
        yield from _subschemas(child, enters_models)


def _is_validator(schema: dict[str, Any]) -> bool:
    return isinstance(schema.get("function"), dict)


def _validators(schema: Any) -> Iterator[dict[str, Any]]:
    return (it["function"] for it in _subschemas(schema, enters_models=False) if _is_validator(it))


def _unwrapped(schema: dict[str, Any]) -> dict[str, Any]:
    while _is_validator(schema) and "schema" in schema:
        schema = schema["schema"]
    return schema
