"""Results and errors as HTTP responses."""

import json
import time
from contextlib import suppress
from hashlib import blake2b
from typing import Any

from fastapi import Response
from pydantic_core import PydanticSerializationError, to_json

import zpage
from zpage.present import jsonable

#: Turns each digit into 0, and what can precede a number into a colon, so that one search finds a long integer.
_NUMBER_SHAPES = bytes.maketrans(b"123456789[,-", b"000000000:::")
_LONG_INTEGER = b":" + b"0" * 16

_STATUSES = {
    zpage.InvalidQuery: 400,
    zpage.Forbidden: 403,
    zpage.NotFound: 404,
    zpage.Conflict: 409,
    zpage.InvalidValue: 422,
    zpage.UnfitRecords: 422,
    zpage.OutcomeUnknown: 504,
    zpage.ServerFull: 507,
}


def reply(content: Any, status: int = 200, started: float | None = None, has_etag: bool = False) -> Response:
    """A JSON response. ``started`` is the ``perf_counter`` at which the work began."""
    if status == 204:
        return Response(status_code=status)
    body = encode(content)
    headers = {"etag": etag(body)} if has_etag else {}
    if started:
        headers["server-timing"] = f"zpage;dur={(time.perf_counter() - started) * 1000:.3f}"
    return Response(body, status, headers, "application/json")


def etag(body: bytes) -> str:
    return f'"{blake2b(body, digest_size=16).hexdigest()}"'


def encode(content: Any) -> bytes:
    """The same JSON as ``jsonable`` gives. That is slow, so it runs only if an integer may need quoting."""
    with suppress(PydanticSerializationError):  # half a surrogate pair, which another program's JSON can hold
        body = to_json(content, by_alias=False, bytes_mode="base64", inf_nan_mode="strings")
        if _LONG_INTEGER not in body.translate(_NUMBER_SHAPES):
            return body
    return json.dumps(jsonable(content, quote_big_integers=True), separators=(",", ":")).encode()


def refuse(status: int, message: str, headers: dict[str, str] | None = None) -> Response:
    """An error response, in the shape of FastAPI's own."""
    return Response(encode({"detail": message}), status, headers, "application/json")


def failure(error: zpage.Error) -> Response:
    status = _STATUSES.get(type(error), 503)
    return refuse(status, str(error), {"retry-after": "1"} if status == 503 else None)
