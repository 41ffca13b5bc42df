"""Each route's parameters, declared once for both reading and describing them.

FastAPI could read them, but it cannot take names that depend on a collection's fields, and it would spend
longer on a request than the query does.
"""

from functools import cache, lru_cache
from typing import Any, ClassVar, Literal, Self, get_origin
from urllib.parse import parse_qsl, unquote_to_bytes

from fastapi import HTTPException, Request
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from zpage import InvalidQuery
from zpage.query.aggregates.terms import AGGREGATE_HELP, KEY_HELP
from zpage.values.fields import brief

MOST_QUERY_BYTES = 60_000
MOST_PARAMETERS = 200
MOST_ROWS = 1_000
MOST_FIELDS = 50

LOOKUPS = "lookups"
RANKED_Q = "A ranked search of the Search fields. The best match comes first, unless `sort` is given."
UNRANKED_Q = "Words, each of which a Text field contains or a word of a tag begins with. At most 200 characters."
_SCORE = r"^\(?[+-]?(inf|[0-9.]+([eE][+-]?[0-9]+)?)$"


class Parameters(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, frozen=True)

    #: Whether a parameter with any other name is a lookup.
    takes_lookups: ClassVar[bool] = False
    lookups: list[tuple[str, str]] = Field(default_factory=list)

    @classmethod
    def read(cls, query: bytes) -> Self:
        if len(query) > MOST_QUERY_BYTES:
            raise HTTPException(414, f"The query string is over {MOST_QUERY_BYTES:,} bytes. Ask for less at once.")
        return _read(cls, query)  # type: ignore[return-value]

    @classmethod
    def describe(cls) -> list[dict[str, Any]]:
        """As OpenAPI parameters."""
        schema = cls.model_json_schema()
        described = []
        for name in _repeatable(cls):
            shape = dict(schema["properties"][name])
            shape |= shape.pop("anyOf", [{}])[0]  # a query string has no null
            about = {"name": name, "in": "query", "description": shape.pop("description")}
            about["required"] = name in schema.get("required", ())
            kept = {word: value for word, value in shape.items() if word != "title" and value is not None}
            described.append(about | {"schema": kept})
        return [*described, _ANY_LOOKUPS] if cls.takes_lookups else described


_ANY_LOOKUPS = {
    "name": LOOKUPS,
    "in": "query",
    "description": "Every other parameter is a condition that must hold: `tags=redis`, `visits__gte=20`.",
    "style": "form",
    "explode": True,
    "schema": {"type": "object", "additionalProperties": {"type": "string"}},
}


@cache
def _repeatable(model: type[Parameters]) -> dict[str, bool]:
    """Whether each parameter may come more than once."""
    fields = model.model_fields.items()
    return {to_camel(name): get_origin(field.annotation) is list for name, field in fields if name != LOOKUPS}


@lru_cache(maxsize=256)
def _read(model: type[Parameters], query: bytes) -> Parameters:
    repeatable = _repeatable(model)
    given: dict[str, Any] = {LOOKUPS: []}
    for name, value in _pairs(query):
        if name not in repeatable:
            if not model.takes_lookups:
                raise InvalidQuery(
                    f"There is no parameter {brief(name)}. This takes {', '.join(repeatable) or 'none'}."
                )
            given[LOOKUPS].append((name, value))
        elif repeatable[name]:
            given.setdefault(name, []).append(value)
        elif given.setdefault(name, value) != value:
            raise InvalidQuery(f"{name} is given twice. Give it once.")
    try:
        return model.model_validate(given)
    except ValidationError as error:
        first = error.errors()[0]
        value = "" if first["type"] == "missing" else f" cannot take {brief(first['input'])}"
        raise InvalidQuery(f"{first['loc'][0]}{value}: {first['msg']}.") from None


def _pairs(query: bytes) -> list[tuple[str, str]]:
    try:
        return parse_qsl(query.decode(), keep_blank_values=True, errors="strict", max_num_fields=MOST_PARAMETERS)
    except UnicodeError:
        raise InvalidQuery("The query string is not UTF-8. Encode it as encodeURIComponent does.") from None
    except ValueError:
        raise InvalidQuery(f"There are over {MOST_PARAMETERS} parameters. Join values with field__in=a,b.") from None


def _repeated(description: str, most: int = MOST_FIELDS) -> Any:
    return Field(default_factory=list, max_length=most, description=f"{description} Repeatable.")


class Paging(Parameters):
    page_index: int = Field(0, ge=0, le=10**12, description="Which page, counting from 0.")
    page_size: int = Field(10, ge=1, le=MOST_ROWS, description="Rows on a page.")


class Filter(Parameters):
    takes_lookups = True

    q: str = Field("", max_length=1000, description=f"With a Search field: {RANKED_Q} With none: {UNRANKED_Q}")
    exclude: list[str] = _repeated("Leaves out what matches a lookup, as in `exclude=tags=draft`.")


class Listing(Filter):
    sort: list[str] = _repeated(
        "The fields to sort by, with `-` for descending: `-published,title`. Or a distance: `location@59.9,10.7`."
    )
    only: list[str] = _repeated("The fields to return: `id,title`.")


class PageParameters(Listing, Paging):
    cursor: str = Field("", description="A page's `nextCursor`, in place of `pageIndex`.")


class ViewParameters(Listing, Paging):
    counts: bool = Field(True, description="Whether to count the facets and histograms, which takes most of the time.")


class ExportParameters(Listing):
    format: Literal["csv", "jsonl"] = Field("csv", description="CSV with a row of headings, or JSON Lines.")


class FacetParameters(Filter):
    facet: list[str] = _repeated(f"What to count the matches by. {KEY_HELP}")
    limit: int = Field(20, ge=1, le=MOST_ROWS, description="The most values of each facet.")
    sum: list[str] = _repeated("A field to add up.")
    avg: list[str] = _repeated("A field to average.")
    min: list[str] = _repeated("A field whose least value to find.")
    max: list[str] = _repeated("A field whose greatest value to find.")


class AggregateParameters(Filter):
    group_by: list[str] = _repeated(KEY_HELP, most=8)
    aggregate: list[str] = _repeated(f"One of {AGGREGATE_HELP} The default is `count`.", most=20)
    sort: list[str] = _repeated("The fields and aggregates to order the groups by, with `-` for descending.")
    limit: int = Field(MOST_ROWS, ge=1, le=10 * MOST_ROWS, description="The most groups to return.")


class KeyFilter(Parameters):
    pattern: str | None = Field(None, max_length=1000, description="A glob for the names, such as `session:*`.")
    prefix: str | None = Field(None, description="A literal start of the name, in place of a pattern.")
    type: str | None = Field(None, description="string, hash, list, set, zset or stream.")
    no_ttl: bool = Field(False, description="Only the keys that never expire.")


class KeysParameters(KeyFilter):
    where: list[str] = _repeated("A lookup on a hash's field or a string's `value`, as in `where=age__gte=18`.")
    cursor: str = Field("", description="The previous batch's `nextCursor`.")
    page_size: int = Field(100, ge=1, le=MOST_ROWS, description="About how many keys to return.")


class AuditParameters(KeyFilter):
    allow: list[str] = _repeated("A glob for keys that are meant to last.")
    examples: int = Field(0, ge=0, le=MOST_ROWS, description="How many of each family's leaks to name.")


class KeyPageParameters(Paging):
    key: str = Field(description="A sorted set, list, set, hash or stream.")
    prefix: str | None = Field(None, description="Only the members that start with this.")
    min: str | None = Field(None, pattern=_SCORE, description="The lowest score. `(5` leaves 5 out.")
    max: str | None = Field(None, pattern=_SCORE, description="The highest score.")
    desc: bool = Field(False, description="Last first.")
    join: str | None = Field(None, max_length=1000, description="Names each member's record: `user:{member}`.")


def read_id(request: Request) -> str:
    """The id in the path. The server has turned each byte that is not UTF-8 into U+FFFD, which would merge ids."""
    try:
        unquote_to_bytes(request.scope.get("raw_path") or b"").decode()
    except UnicodeError:
        raise InvalidQuery("The id in the path is not UTF-8. Encode it as encodeURIComponent does.") from None
    return str(request.path_params["id"])


def split_pair(parameter: str, text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise InvalidQuery(f"{parameter} cannot take {brief(text)}. Write {parameter}=field__lookup=value.")
    return name, value
