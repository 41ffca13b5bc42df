"""How a record is stored: as a hash, or as a string of JSON. storage/records.lua has the scripts' side of this."""

import codecs
import json
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

from redis.exceptions import ResponseError

from zpage.schema.schema import Schema
from zpage.values import types
from zpage.values.fields import Field
from zpage.wire.effects import Op
from zpage.wire.link import Call, Link, as_mapping

_LEADING_BYTES = 64


class Form:
    """Records as hashes. A schema's field has the same *text* in every form. Any other is *raw*, as it is stored."""

    #: As ``storage=`` takes it, what TYPE says of a record's key, and what a message calls the records.
    name, key_type, plural = "hash", b"hash", "hashes"

    def layout(self, fields: Iterable[Field]) -> dict[str, Any]:
        """What the scripts have to be told."""
        return {}

    def read_whole(self, link: Link, keys: Sequence[bytes]) -> Op[list[dict[bytes, bytes]]]:
        """The text of every field at each key, with no schema."""
        return list(map(as_mapping, (yield from link.call_all([Call((b"HGETALL", key), key) for key in keys]))))

    def read_ids(self, link: Link, keys: Sequence[bytes], name: str) -> Op[list[bytes | None]]:
        """The text of the id's field at each key, with no schema."""
        return link.call_all([Call((b"HGET", key, name), key) for key in keys])

    def records_among(self, link: Link, keys: list[bytes]) -> Op[list[bytes]]:
        """Of keys that have the right type, those that may be records."""
        yield from ()
        return keys

    def text_of(self, raw: bytes, field: Field | None = None) -> bytes | None:
        """What a raw value would be as the text of this field, or of one of any simple type."""
        return raw

    def raw_of(self, text: bytes) -> bytes:
        """How to store a text whose type is not known. Raises ValueError if it cannot be."""
        return text

    def value_of(self, raw: bytes) -> Any:
        """A raw value for an export."""
        try:
            return raw.decode()
        except UnicodeDecodeError:
            return raw


class Quoted(bytes):
    """The text of a value that JSON has as a string, however much it looks like a number."""


class JsonForm(Form):
    """Each record is a string that holds a JSON object. json.lua reads and writes its fields."""

    name, key_type, plural = "json", b"string", "JSON strings"

    def layout(self, fields: Iterable[Field]) -> dict[str, Any]:
        return {"tokens": {field.stored_name: token for field in fields if (token := _token(field))}}

    def read_whole(self, link: Link, keys: Sequence[bytes]) -> Op[list[dict[bytes, bytes]]]:
        texts = yield from link.call_all([Call((b"GET", key), key) for key in keys], None, (ResponseError,))
        return list(map(_fields, texts))

    def read_ids(self, link: Link, keys: Sequence[bytes], name: str) -> Op[list[bytes | None]]:
        return [record.get(name.encode()) for record in (yield from self.read_whole(link, keys))]

    def records_among(self, link: Link, keys: list[bytes]) -> Op[list[bytes]]:
        """Leaves out the counters, locks and tokens that often share a prefix with records."""
        calls = [Call((b"GETRANGE", key, 0, _LEADING_BYTES - 1), key) for key in keys]
        starts = yield from link.call_all(calls, None, (ResponseError,))
        return [key for key, start in zip(keys, starts, strict=True) if isinstance(start, bytes) and _may_open(start)]

    def text_of(self, raw: bytes, field: Field | None = None) -> bytes | None:
        if raw[:1] == b'"' and not (field and _token(field) == "json"):
            return _encoded(json.loads(types.without_half_pairs(raw)))
        return None if raw == b"null" else raw

    def raw_of(self, text: bytes) -> bytes:
        return json.dumps(text.decode(), ensure_ascii=False).encode()

    def value_of(self, raw: bytes) -> Any:
        try:
            return json.loads(types.without_half_pairs(raw), parse_float=_exact if raw[:1] not in b"[{" else float)
        except (ValueError, RecursionError):
            return raw.decode(errors="backslashreplace")


def _may_open(start: bytes) -> bool:
    """Whether a string that starts so may be an object. A BOM is skipped, so that such a record is reported."""
    start = start.removeprefix(codecs.BOM_UTF8)
    return start.lstrip()[:1] == b"{" or start.isspace()


def _token(field: Field) -> str | None:
    """What JSON has for the field's text, if not a string: see json.lua."""
    stored = field.stored
    if stored and (stored.separator or stored.codec):
        return None if stored.separator or field.type is types.POINT else "scalar"
    if field.many or field.type in (types.JSON, types.POINT):
        return "json"
    return "scalar" if field.type in (*types.NUMBERS, types.BOOL) else None


def _fields(text: Any) -> dict[bytes, bytes]:
    """The text of each member that is not null. Anything but a JSON object has none."""
    try:
        members = json.loads(types.without_half_pairs(text), parse_float=_exact).items()
    except (AttributeError, TypeError, ValueError, RecursionError):
        return {}
    return {_encoded(name): _text(value) for name, value in members if value is not None}


def _exact(digits: str) -> float | Decimal:
    value = float(digits)
    return value if repr(value) == digits or Decimal(repr(value)) == Decimal(digits) else Decimal(digits)


def _text(value: Any) -> bytes:
    if isinstance(value, str):
        return Quoted(_encoded(value))
    if isinstance(value, Decimal):
        return _encoded(str(value))
    return _encoded(json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=float))


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


#: By the name that ``storage=`` takes.
FORMS: dict[str, Form] = {form.name: form for form in (Form(), JsonForm())}


def form_of(schema: Schema) -> Form:
    return FORMS[schema.storage]
