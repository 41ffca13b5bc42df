"""Groups and aggregates as text, which is how the command line and URLs spell them."""

from collections.abc import Container, Iterable
from datetime import timedelta
from typing import Any

from pydantic import TypeAdapter

from zpage.errors import InvalidQuery
from zpage.query.aggregates.terms import Aggregate, Avg, Bucket, Count, Max, Min, Percentile, Sum
from zpage.values import types
from zpage.values.fields import brief

KEY_HELP = "A field, or its buckets: `at:hour`, `at:day@Europe/Oslo`, `at:width=PT15M`, `price:edges=0,50,100`."
AGGREGATE_HELP = "count, sum, avg, min, max or percentile, with any name: `mean=avg:price`, `percentile:price:95`."

_FUNCTIONS: dict[str, type[Aggregate]] = {
    kind.__name__.lower(): kind for kind in (Count, Sum, Avg, Min, Max, Percentile)
}
#: ``aggregate`` takes these for itself.
_RESERVED = ("order_by", "limit")


def parse_key(text: str, fields: Container[str]) -> str | Bucket:
    """FIELD, FIELD:UNIT, FIELD:width=W or FIELD:edges=A,B, and then perhaps @ZONE. ``fields`` may have colons."""
    if text in fields or ":" not in text:
        return text
    colons = [at for at, letter in enumerate(text[:1000]) if letter == ":"]
    cut = next((at for at in reversed(colons) if text[:at] in fields), text.index(":"))
    rule, _, zone = text[cut + 1 :].partition("@")
    word, _, value = rule.partition("=")
    given: dict[str, Any] = {"unit": rule}
    if word == "edges":
        given = {"edges": value.split(",")}
    elif word == "width":
        given = {"width": _width(value)}
    return Bucket(text[:cut], tz=zone or None, **given)


def _width(text: str) -> Any:
    try:
        return TypeAdapter(timedelta).validate_python(text) if text.startswith("P") else types.number(text)
    except (ValueError, OverflowError):
        raise InvalidQuery(f"A width is a number, or a duration such as PT15M or P10D, not {brief(text)}.") from None


def parse_aggregates(texts: Iterable[str]) -> dict[str, Aggregate]:
    """Each is [NAME=]FUNCTION[:FIELD][:PERCENT], and with no name is called by its own text. With none, the count."""
    found: dict[str, Aggregate] = {}
    for text in texts:
        name, _, rest = text.partition("=") if "=" in text.partition(":")[0] else (text, "", text)
        aggregate = _aggregate(rest)
        if not name or name in _RESERVED or found.setdefault(name, aggregate) != aggregate:
            raise InvalidQuery(f"Cannot call an aggregate {brief(name)}: that name is empty or taken. Give another.")
    return found or {"count": Count()}


def _aggregate(text: str) -> Aggregate:
    function, _, field = text.partition(":")
    kind = _FUNCTIONS.get(function)
    if kind is Percentile:
        field, _, percent = field.rpartition(":")
        try:
            number = types.number(percent)
        except ValueError:
            raise InvalidQuery(f"Write a percentile as percentile:FIELD:95, not {brief(text)}.") from None
        return Percentile(field, number)
    if kind is None or not (field or kind is Count):
        raise InvalidQuery(f"Cannot read the aggregate {brief(text)}. Write {AGGREGATE_HELP}")
    return kind(field or None)
