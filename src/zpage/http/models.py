"""Models of the responses. They serve only the OpenAPI description: handlers return plain dicts."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel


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
