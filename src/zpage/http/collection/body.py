"""Reads a record from the body of a request."""

import base64
import codecs
import json
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from fastapi import HTTPException, Request
from pydantic_core import from_json
from starlette.requests import ClientDisconnect

from zpage import InvalidQuery, InvalidValue
from zpage.http.collection.exposure import Resource
from zpage.present import jsonable
from zpage.values.fields import brief
from zpage.values.limits import RECORD_BYTES

MOST_BODY_BYTES = RECORD_BYTES
_BODY = "zpage.body"
_LONG_NUMBER = re.compile(r"-?\d{16,}")


async def read_record(resource: Resource, request: Request) -> dict[str, Any]:
    """The values that were sent, all of visible fields."""
    if _BODY not in request.scope:  # a body can be read once, and the request is retried if the schema has changed
        request.scope[_BODY] = await _read_body(request)
    body = request.scope[_BODY]
    try:
        values = from_json(body, allow_inf_nan=False)
    except ValueError as error:
        raise InvalidQuery(f"The body is not JSON in UTF-8: {error}.") from None
    if not isinstance(values, dict):
        raise InvalidQuery(f"The body is {brief(values)}. Send one record, as a JSON object.")
    types = {name: resource.field(name).kind for name in values}
    if exact := [
        name for name, type_name in types.items() if type_name in ("decimal", "int") and _has_float(values[name])
    ]:
        as_written = json.loads(body, parse_float=_to_decimal)
        values |= {name: as_written[name] for name in exact}
    return values | {
        name: _decode_bytes(name, values[name]) for name, type_name in types.items() if type_name == "bytes"
    }


async def restore_integers(resource: Resource, id: str, values: dict[str, Any]) -> dict[str, Any]:
    """Replies quote the integers that JavaScript would round. In nested JSON, only the stored record can undo that."""
    nested = {name: value for name, value in values.items() if resource.field(name).kind == "json"}
    if not any(isinstance(leaf, str) and _LONG_NUMBER.fullmatch(leaf) for leaf in _leaves(nested)):
        return values
    try:
        record = await resource.collection.get(id)
    except InvalidValue:  # a PUT may be meant to correct it
        return values
    stored = {} if record is None else resource.show(record)
    for name, value in nested.items():
        leaves = list(_leaves(stored.get(name)))
        texts = {leaf for leaf in leaves if isinstance(leaf, str)}
        quoted = {jsonable(leaf, quote_big_integers=True): leaf for leaf in leaves if type(leaf) is int}
        nested[name] = _replace(value, {text: number for text, number in quoted.items() if text not in texts})
    return values | nested


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _leaves(part)
    else:
        yield value


def _replace(value: Any, numbers: dict[str, int]) -> Any:
    if isinstance(value, dict):
        return {key: _replace(part, numbers) for key, part in value.items()}
    if isinstance(value, list):
        return [_replace(part, numbers) for part in value]
    return numbers.get(value, value) if isinstance(value, str) else value


async def _read_body(request: Request) -> bytes:
    # A form on another site can post other types with no CORS preflight.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise HTTPException(415, "Send the record with Content-Type: application/json.")
    too_large = HTTPException(413, f"The body is over {MOST_BODY_BYTES:,} bytes, which no record may be.")
    if int(request.headers.get("content-length", 0)) > MOST_BODY_BYTES:
        raise too_large
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MOST_BODY_BYTES:
                raise too_large
    except ClientDisconnect:
        raise HTTPException(400, "The body was cut short.") from None
    return bytes(body).removeprefix(codecs.BOM_UTF8)  # as Windows saves a file


def _has_float(value: Any) -> bool:
    return float in map(type, value if isinstance(value, list) else [value])


def _to_decimal(number: str) -> Decimal:
    try:
        return Decimal(number)
    except ArithmeticError:
        raise InvalidQuery(f"The number {brief(number)} is out of range.") from None


def _decode_bytes(name: str, text: Any) -> bytes | None:
    try:
        return None if text is None else base64.b64decode(text, b"-_", validate=True)
    except (TypeError, ValueError):
        raise HTTPException(422, f"{name} (bytes) cannot take {brief(text)}: write it in base64.") from None
