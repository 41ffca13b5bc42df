"""Tells whether a nested model writes a field to JSON in a way of its own.

A path is read from the stored JSON, with no model. So it would index what the serializer wrote, such as cents or
Base64, while queries give the model's value.
"""

import pydantic
from pydantic.fields import FieldInfo

from zpage.schema.annotations import Annotation
from zpage.values import types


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
