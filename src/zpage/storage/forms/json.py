"""Records as strings that each hold a JSON object. json.lua, beside this file, reads and writes their fields."""

import codecs
import json
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from redis.exceptions import ResponseError

from zpage.storage.forms.form import Form, Texts, read_by_script
from zpage.values import types
from zpage.values.fields import Field
from zpage.wire.effects import Op
from zpage.wire.link import Call, Link

if TYPE_CHECKING:
    from zpage.storage.view import View

_LEADING_BYTES = 64


class Quoted(bytes):
    """The text of a value that JSON has as a string, however much it looks like a number."""


class JsonForm(Form):
    name, key_type, plural = "json", b"string", "JSON strings"

    def layout(self, fields: Iterable[Field]) -> dict[str, Any]:
        return {"tokens": {field.stored_name: token for field in fields if (token := _token(field))}}

    def read(self, view: "View", id_keys: Sequence[bytes], names: Sequence[str]) -> Op[Texts]:
        return read_by_script(view, id_keys, names)

    def read_whole(self, link: Link, keys: Sequence[bytes]) -> Op[list[dict[bytes, bytes]]]:
        return [
            {_encoded(name): _text(value) for name, value in record.items() if value is not None}
            for record in (yield from read_objects(link, keys))
        ]

    def read_ids(self, link: Link, keys: Sequence[bytes], name: str) -> Op[list[bytes | None]]:
        return [_text(record[name]) if name in record else None for record in (yield from read_objects(link, keys))]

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
    """Whether a string that starts so may be an object. One behind a BOM counts, so that it gets reported."""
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


def read_objects(link: Link, keys: Sequence[bytes]) -> Op[list[dict[str, Any]]]:
    """The object at each key, or an empty one if the key holds anything else."""
    texts = yield from link.call_all([Call((b"GET", key), key) for key in keys], None, (ResponseError,))
    return list(map(_object, texts))


def _object(text: Any) -> dict[str, Any]:
    try:
        found = json.loads(types.without_half_pairs(text), parse_float=_exact)
    except (TypeError, ValueError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}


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
