"""Repeats the OpenAPI paths under ``/api/{collection}`` for each collection, with its own lookups and types."""

import copy
import json
from collections.abc import Iterable
from typing import Any

from zpage import FieldDescription
from zpage.http.exposure import Resource
from zpage.http.parameters import LOOKUPS, RANKED_Q, UNRANKED_Q

_SCHEMAS = "#/components/schemas/"
_TYPES: dict[str, dict[str, Any]] = {
    "str": {"type": "string"},
    "int": {"anyOf": [{"type": "integer"}, {"type": "string", "pattern": "^-?[0-9]+$"}]},
    "float": {"anyOf": [{"type": "number"}, {"enum": ["Infinity", "-Infinity"]}]},
    "decimal": {"type": "string", "pattern": r"^-?[0-9]+(\.[0-9]+)?(E[+-][0-9]+)?$"},
    "bool": {"type": "boolean"},
    "date": {"type": "string", "format": "date"},
    "datetime": {"type": "string", "description": "ISO 8601.", "examples": ["2024-05-17T09:30:00"]},
    "bytes": {"type": "string", "contentEncoding": "base64url"},
    "json": {},
    "point": {
        "type": "object",
        "properties": {
            "lat": {"type": "number", "minimum": -90, "maximum": 90},
            "lon": {"type": "number", "minimum": -180, "maximum": 180},
        },
        "required": ["lat", "lon"],
    },
}
_TUPLES = {
    "near": "Latitude, longitude and metres: `59.91,10.75,5000`.",
    "inside": "South, west, north and east: `59.8,10.6,60,10.9`.",
}


def specialise(general: dict[str, Any], resources: Iterable[Resource], needs_token: bool) -> dict[str, Any]:
    document = copy.deepcopy(general)
    schemas = document["components"]["schemas"]
    for resource in resources:
        name, fields = resource.description.name, list(resource.fields.values())
        properties = {field.name: _field_schema(field) for field in fields}
        schemas[f"{name}.Record"] = {"type": "object", "properties": properties, "additionalProperties": False}
        schemas[f"{name}.RecordPage"] = _renamed(schemas["RecordPage"], name) | {"title": f"A page of {name}"}
        for path, operations in general["paths"].items():
            if "{collection}" in path:
                operations = _renamed(operations, name)
                for method, operation in operations.items():
                    _specialise_operation(operation, method, name, [*fields, *resource.paths.values()])
                document["paths"][path.replace("{collection}", name)] = operations
    if needs_token:
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"token": []}]
    return document


def _renamed(part: dict[str, Any], name: str) -> dict[str, Any]:
    """A copy that refers to this collection's Record and RecordPage."""
    return dict(json.loads(json.dumps(part).replace(f"{_SCHEMAS}Record", f"{_SCHEMAS}{name}.Record")))


def _specialise_operation(operation: dict[str, Any], method: str, name: str, fields: list[FieldDescription]) -> None:
    operation["tags"], operation["operationId"] = [name], f"{name}_{operation['operationId']}"
    parameters = {parameter["name"]: parameter for parameter in operation["parameters"]}
    del parameters["collection"]
    if "id" in parameters and fields[0].kind == "int":
        parameters["id"]["schema"] = {"type": "integer"}
    if "q" in parameters:
        parameters["q"]["description"] = RANKED_Q if any(field.searchable for field in fields) else UNRANKED_Q
    if parameters.pop(LOOKUPS, None):
        for field in fields:
            for lookup in field.lookups:
                spelt = field.name.replace(".", "__") if field.parent else field.name
                spelt = spelt if lookup == "eq" and spelt not in parameters else f"{spelt}__{lookup}"
                parameters[spelt] = {"name": spelt, "in": "query"} | _lookup_schema(field, lookup)
    operation["parameters"] = list(parameters.values())
    if "requestBody" in operation:
        body: dict[str, Any] = {"$ref": f"{_SCHEMAS}{name}.Record"}
        if method != "patch" and (required := [field.name for field in fields if field.required]):
            body = {"allOf": [body, {"required": required}]}
        operation["requestBody"]["content"]["application/json"]["schema"] = body


def _value_schema(field: FieldDescription) -> dict[str, Any]:
    return {"type": "string", "format": "date-time"} if field.aware else _TYPES[field.kind]


def _field_schema(field: FieldDescription) -> dict[str, Any]:
    schema = {"type": "array", "items": _value_schema(field)} if field.many else _value_schema(field)
    schema = {"anyOf": [schema, {"type": "null"}]} if field.nullable and schema else schema
    # Constraints are not given as keywords such as enum, because a stored value may be older than they are.
    return (
        schema | {"description": f"A new value must fit `{json.dumps(field.constraints)}`."}
        if field.constraints
        else schema
    )


def _lookup_schema(field: FieldDescription, lookup: str) -> dict[str, Any]:
    if lookup in ("in", "all"):
        return {"schema": {"type": "string"}, "description": 'One row of CSV: `a,b,"c,d"`.'}
    if lookup in _TUPLES:
        return {"schema": {"type": "string"}, "description": _TUPLES[lookup]}
    if lookup == "isnull":
        return {"schema": {"type": "boolean"}}
    return {"schema": {"type": "number"} if field.kind in ("int", "float", "decimal") else _value_schema(field)}
