"""Handles the routes of one record, with their bodies and their If-Match and If-None-Match headers (RFC 9110).

A record's ETag is a hash of the JSON that this client is shown. So it tells nothing about a hidden field, not even
that one has changed, and it follows the writes of other programs too.
"""

import base64
import codecs
import json
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any

from fastapi import HTTPException, Request, Response
from pydantic_core import from_json
from starlette.requests import ClientDisconnect

from zpage import Conflict, InvalidQuery, InvalidValue, NotFound, Q, UnfitRecords
from zpage.http.exposure import Resource
from zpage.http.parameters import Parameters, read_id
from zpage.http.responses import encode, etag
from zpage.present import jsonable
from zpage.values.fields import brief
from zpage.values.limits import RECORD_BYTES

_BODY = "zpage.body"
_LONG_NUMBER = re.compile(r"-?\d{16,}")
_TAG = re.compile(r'(?:W/)?"[^"]*"')


class _Preconditions:
    """The If-Match and If-None-Match headers of one request."""

    def __init__(self, resource: Resource, request: Request) -> None:
        self._resource = resource
        self._match, self._none_match = _listed(request, "if-match"), _listed(request, "if-none-match")
        if self._none_match == [] and request.method != "GET":  # ignoring it would overwrite the record
            raise HTTPException(400, "If-None-Match takes * or a list of ETags, each with its quotes.")
        #: The condition for a write, which the collection checks atomically with it.
        self.only_if: Q | Callable[[Any], bool] | None = self._expect_met
        if self._none_match is None and self._match in (None, ["*"]):
            # Q() tests that the record exists without reading it, so a value that does not fit can still be corrected.
            self.only_if = Q() if self._match else None

    def expect_match(self, tag: str | None) -> None:
        """``tag`` is None if there is no record. A weak tag never matches here."""
        if self._match is not None and not (tag and (self._match == ["*"] or tag in self._match)):
            cause = "the record has another ETag. Read it again" if tag else "there is no such record"
            raise HTTPException(412, f"If-Match is false: {cause}.")

    def answer(self, record: Any) -> Any:
        """What a GET of this record gets."""
        shown = self._resource.show(record)
        if callable(self.only_if):
            self.expect_match(tag := etag(encode(shown)))
            if self._is_known(tag):
                return Response(status_code=304, headers={"etag": tag})
        return shown

    def _is_known(self, tag: str) -> bool:
        return not {"*", tag, f"W/{tag}"}.isdisjoint(self._none_match or ())

    def _expect_met(self, record: Any) -> bool:
        tag = etag(encode(self._resource.show(record)))
        self.expect_match(tag)
        if self._is_known(tag):
            raise HTTPException(412, "If-None-Match is false: it matches the record that exists.")
        return True


def _listed(request: Request, header: str) -> list[str] | None:
    """The tags in all the header's lines, or None if it is absent. A header that is not well formed has no tags."""
    if not (lines := request.headers.getlist(header)):
        return None
    text = ",".join(lines).strip()
    if text == "*":
        return [text]
    return [] if _TAG.sub("", text).strip(", \t") else _TAG.findall(text)


async def get(resource: Resource, given: Parameters, request: Request) -> Any:
    """One record."""
    id = read_id(request)
    if (record := await resource.collection.get(id)) is None:
        raise resource.missing(id)
    return _Preconditions(resource, request).answer(record)


async def add(resource: Resource, given: Parameters, request: Request) -> Any:
    """Adds a record, and returns it with its id."""
    values = await _read_record(resource, request)
    if values.get("id", 0) is None:
        del values["id"]
    return await _add(resource, _permitted(resource, values))


async def put(resource: Resource, given: Parameters, request: Request) -> Any:
    """Replaces a record, or adds it under this id."""
    id, values = await _changes(resource, request)
    preconditions, writable = _Preconditions(resource, request), resource.exposed.writable if resource.exposed else ()
    if absent := [name for name in writable if name not in ("id", *values)]:
        raise HTTPException(422, f"PUT needs every writable field, and {absent[0]} is missing. Or use PATCH.")
    while True:
        try:
            return await _replace(resource, id, values, preconditions)
        except NotFound:
            if not resource.may_write("id"):
                raise
        preconditions.expect_match(None)
        try:
            return await _add(resource, values | {"id": id})
        except Conflict as conflict:  # if another client has just added the record, that one is to be replaced
            if conflict.reason != "id" or await resource.collection.get(id) is None:
                raise


async def _replace(resource: Resource, id: str, values: dict[str, Any], preconditions: _Preconditions) -> Any:
    if resource.exposed:  # a real put would wipe the fields that this client may not set
        return await _update(resource, id, values, preconditions)
    try:
        return resource.show(await resource.collection.put(values | {"id": id}, only_if=preconditions.only_if))
    except Conflict as conflict:
        if conflict.reason == "only_if":  # for a record that exists, the preconditions raise their own error
            raise resource.missing(id) from None
        raise


async def update(resource: Resource, given: Parameters, request: Request) -> Any:
    """Changes only the fields that are sent."""
    id, values = await _changes(resource, request)
    return await _update(resource, id, values, _Preconditions(resource, request))


async def _update(resource: Resource, id: str, values: dict[str, Any], preconditions: _Preconditions) -> Any:
    try:
        return resource.show(await resource.collection.update(id, only_if=preconditions.only_if, **values))
    except UnfitRecords:  # the record cannot be shown, but the change was made, so this is no error
        return Response(status_code=204)


async def delete(resource: Resource, given: Parameters, request: Request) -> None:
    """Deletes a record."""
    id = read_id(request)
    if not await resource.collection.delete(id, only_if=_Preconditions(resource, request).only_if):
        raise resource.missing(id)


async def _changes(resource: Resource, request: Request) -> tuple[str, dict[str, Any]]:
    id, values = read_id(request), await _read_record(resource, request)
    if (sent := values.pop("id", None)) is not None and str(sent) != id:
        raise HTTPException(422, "The id in the body is not the one in the path, and an id cannot change.")
    if "only_if" in values:  # an earlier zpage allowed this name, but update would take it for its condition
        raise HTTPException(422, "A field called only_if cannot be changed. Rename it with `zpage rename-field`.")
    return id, await _restore_integers(resource, id, _permitted(resource, values))


def _permitted(resource: Resource, values: dict[str, Any]) -> dict[str, Any]:
    for name in values:
        if not resource.may_write(name):
            raise HTTPException(403, f"{name} is read-only. Leave it out.")
    return values


async def _add(resource: Resource, values: dict[str, Any]) -> Any:
    return resource.show(await resource.collection.add(_scope_values(resource) | values))


def _scope_values(resource: Resource) -> dict[str, Any]:
    """The values that a new record needs to be within ``Q(tenant=7)``, which the client cannot even name."""
    if resource.scope is None:
        return {}
    is_list = {field.name: field.many for field in resource.description.fields}
    equalities = [child for child in Q(resource.scope).children if isinstance(child, tuple) and child[0] in is_list]
    return {name: [value] if is_list[name] else value for name, value in equalities}


async def _read_record(resource: Resource, request: Request) -> dict[str, Any]:
    """The values in the body. Raises if any is not for a visible field."""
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


async def _restore_integers(resource: Resource, id: str, values: dict[str, Any]) -> dict[str, Any]:
    """Unquotes the large integers that a reply had quoted. In nested JSON, only the stored record identifies them."""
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
        nested[name] = _unquoted(value, {text: number for text, number in quoted.items() if text not in texts})
    return values | nested


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _leaves(part)
    else:
        yield value


def _unquoted(value: Any, numbers: dict[str, int]) -> Any:
    if isinstance(value, dict):
        return {key: _unquoted(part, numbers) for key, part in value.items()}
    if isinstance(value, list):
        return [_unquoted(part, numbers) for part in value]
    return numbers.get(value, value) if isinstance(value, str) else value


async def _read_body(request: Request) -> bytes:
    # A form on another site can post other types with no CORS preflight.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise HTTPException(415, "Send the record with Content-Type: application/json.")
    too_large = HTTPException(413, f"The body is over {RECORD_BYTES:,} bytes, which no record may be.")
    if int(request.headers.get("content-length", 0)) > RECORD_BYTES:
        raise too_large
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > RECORD_BYTES:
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
