"""The OpenAPI description: the models of the responses, and each collection's own copy of the general paths.

The models only describe. Handlers return plain dicts.
"""

import copy
import json
from collections.abc import Iterable
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from zpage import FieldDescription
from zpage.http.exposure import Resource
from zpage.http.parameters import LOOKUPS, RANKED_Q, UNRANKED_Q


class _Model(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid")


class Refusal(_Model):
    detail: str = Field(description="The cause, and what to do about it.")


class Record(BaseModel):
    """Times are ISO 8601 and bytes base64. Decimals, infinities and integers past 2^53 are strings."""

    model_config = ConfigDict(extra="allow")


class _Paged(_Model):
    total: int
    page_index: int
    page_size: int
    total_page: int
    has_next: bool
    has_previous: bool
    cur_page_size: int


class RecordPage(_Paged):
    content: list[Record]
    next_cursor: str
    left_out: int = Field(
        description="How many records might belong on this page, but have a value that it needs and that does not fit."
    )
    match: Literal["all", "any"] = Field(
        "all", description="Only in a ranked search: `any` if no record has all the words, so that one is enough."
    )
    scores: list[float] = Field([], description="Only in a ranked search: each record's score. Higher is better.")
    highlights: list[dict[str, list[tuple[int, int]]]] = Field(
        [],
        description="Only in a ranked search: for each record, the start and end of each match, by field (`tags.0` "
        "for a list's item). They count code points, not UTF-16 units: in JavaScript, `[...text].slice(start, end)`.",
    )


class IndexStats(_Model):
    fields: list[str]
    kind: str
    is_ready: bool
    bytes: int | None


class Stats(_Model):
    name: str
    rows: int
    record_bytes: int | None
    indexes: list[IndexStats]
    shared_bytes: int | None
    bytes: int | None = Field(description="Null, as are the others, if the server withholds MEMORY USAGE.")


class ValueCount(_Model):
    value: Any
    count: int


class Facets(_Model):
    total: int
    facets: dict[str, list[ValueCount]]
    sum: dict[str, Any] = {}
    avg: dict[str, Any] = {}
    min: dict[str, Any] = {}
    max: dict[str, Any] = {}


class Groups(_Model):
    groups: list[dict[str, Any]] = Field(description="Each group's keys by field, and its aggregates by name.")
    has_more: bool = Field(description="Whether `limit` has left some out.")


class QueryStep(_Model):
    name: str
    how: str
    rows: int
    ms: float


class QuerySteps(_Model):
    steps: list[QueryStep]
    ms: float


class FieldSchema(_Model):
    name: str
    kind: Literal["str", "int", "float", "decimal", "bool", "date", "datetime", "bytes", "json", "point"]
    many: bool
    nullable: bool
    required: bool
    aware: bool | None
    markers: list[str]
    lookups: list[str]
    sortable: bool
    constraints: dict[str, Any] | None


class PathSchema(FieldSchema):
    parent: str = Field(description="The field that holds it.")


class CollectionSchema(_Model):
    name: str
    total: int | None = Field(description="Null while an index is being built.")
    sort: list[str]
    searchable: list[str] = Field(description="The fields that `q` looks in.")
    ranked: bool = Field(description="Whether `q` is a ranked search.")
    fields: list[FieldSchema]
    paths: list[PathSchema] = Field(description="The indexed values inside fields, such as `address.city`.")


class Histogram(_Model):
    min: Any
    max: Any
    edges: list[Any] = Field(description="Each bar's lower edge.")
    counts: list[int]


class CollectionView(RecordPage):
    schema_: CollectionSchema = Field(alias="schema")
    facets: dict[str, list[ValueCount]] = Field(description="Counted without the field's own `in`.")
    histograms: dict[str, Histogram] = Field(description="Counted without the field's own bounds.")


class Collections(_Model):
    collections: list[str]
    keyspace: bool = Field(description="Whether the routes for raw keys are served.")
    server: str | None = Field(None, description="Which server this is. Like the next two, only with raw keys.")
    url: str | None = Field(None, description="Its URL or folder, with PASSWORD for any password.")
    has_keys: bool = Field(False, description="Only when there is no collection: whether there is any key.")


class KeyEntry(_Model):
    member: str
    score: float | str = 0
    value: str = ""
    fields: dict[str, str] = {}
    record: Any = None


class KeyPage(_Paged):
    content: list[KeyEntry]


class Key(_Model):
    key: str
    type: str
    ttl: int | None
    db: int
    values: dict[str, str | None] = {}


class KeyBatch(_Model):
    content: list[Key]
    has_next: bool
    next_cursor: str | None


class KeyFamily(_Model):
    family: str
    db: int
    owner: str | None
    keys: int
    bytes: int
    permanent: int
    permanent_share: float
    leaks: int
    leaked_bytes: int
    example: str | None
    examples: list[str] = []
    ttls: dict[str, int]


class Audit(_Model):
    server: str
    keys: int
    bytes: int
    permanent: int
    leaks: int
    families: list[KeyFamily]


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
