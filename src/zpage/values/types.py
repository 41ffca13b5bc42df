"""The types of value, and how each is encoded. rows/keys.lua and storage/ages.lua repeat a few of the keys.

Each has two encodings. Its *text* is what the record's hash holds, for any language to read. Its *key* is
what the indexes hold: bytes whose order is the values' order, and of which none begins another, so that
Lua only ever compares and joins bytes. Equal values have equal keys, however they were written.

Every function here raises ValueError with a phrase that completes "the value ...".
"""

import json
import math
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import MAX_PREC, Context, Decimal, InvalidOperation
from enum import Enum
from fractions import Fraction
from functools import cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError, to_json, to_jsonable_python

from zpage.values import limits, points
from zpage.values.numpy_values import from_numpy

#: No key continues with this byte, so ``key + PAST`` is just above everything that begins with ``key``.
PAST = b"\xff"

_BYTES = [bytes([byte]) for byte in range(256)]
_MIRRORED_DIGITS = bytes.maketrans(b"0123456789", b"9876543210")
#: Reverses the order of keys.
INVERTED = bytes(range(255, -1, -1))
_DOUBLE = struct.Struct(">d")
_JSON_DEPTH = 250
_STRING_OR_CONSTANT = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"|Infinity|NaN')
#: Escapes in JSON: a backslash, a surrogate pair, or, in the group, half of one.
_HALF_PAIR = re.compile(rb"\\(?:\\|u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(u[dD][89a-fA-F][0-9a-fA-F]{2}))")
_BACKSLASH = ord("\\")
#: A time's key is its microseconds since 1970 plus this, so that none is negative.
TIME_BIAS = 2**62
_MICROSECOND = timedelta(microseconds=1)
_NAIVE_EPOCH, _AWARE_EPOCH = datetime(1970, 1, 1), datetime(1970, 1, 1, tzinfo=UTC)

#: For arithmetic that rounds nothing.
EXACT = Context(prec=MAX_PREC)


@dataclass(frozen=True, slots=True)
class ValueType:
    name: str
    python_type: Any
    #: Converts anything that stands for such a value, its text included.
    coerce: Callable[[Any], Any]
    dump: Callable[[Any], bytes]
    #: Reads what ``dump`` wrote, quickly. It may fail on what another program wrote.
    load: Callable[[bytes], Any]
    key: Callable[[Any], bytes]
    unkey: Callable[[bytes], Any]


def plain(value: Any) -> Any:
    """What an enum member, a secret or a NumPy scalar holds."""
    if isinstance(value, Enum):
        return value.value
    if hasattr(value, "get_secret_value"):
        return value.get_secret_value()
    return from_numpy(value) if type(value).__module__ == "numpy" else value


def number(value: Any) -> int | float | Decimal:
    """A number of any type, exactly as it was given or written."""
    value = plain(value)
    if isinstance(value, str):
        try:
            value = Decimal(value)
        except InvalidOperation:
            raise ValueError("is not a number") from None
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        raise ValueError("is not a number")
    if value.is_nan() if isinstance(value, Decimal) else value != value:
        raise ValueError("is NaN, which has no place in an order; use None for a missing value")
    if isinstance(value, Decimal) and abs(value.adjusted()) > 9999:
        raise ValueError("has an exponent beyond 9999")
    return value


def _to_str(value: Any) -> str:
    value = plain(value)
    if isinstance(value, IPv4Address | IPv6Address | IPv4Network | IPv6Network):  # which Pydantic 2.11 cannot write
        return str(value)
    if not isinstance(value, str | bytes | int | float | Decimal | date):
        # A UUID, URL, path or time of day stands for its text.
        value = to_jsonable_python(value, fallback=lambda _: None) if not hasattr(value, "__next__") else None
    if not isinstance(value, str):
        raise ValueError("is not text")
    return str.__str__(value)


def escape(text: str) -> bytes:
    """UTF-8 without NUL. The escapes end in bytes that UTF-8 never has, so a search cannot match half of one."""
    encoded = text.encode()
    if "\x00" in text or "\x01" in text:
        return encoded.replace(b"\x01", b"\x01\xff").replace(b"\x00", b"\x01\xfe")
    return encoded


def _str_unkey(key: bytes) -> str:
    return key[:-1].replace(b"\x01\xfe", b"\x00").replace(b"\x01\xff", b"\x01").decode()


def _to_int(value: Any) -> int:
    value = number(value)
    if not -(10**limits.DIGITS) < value < 10**limits.DIGITS:
        raise ValueError(f"has more than {limits.DIGITS} digits")
    if value != int(value):
        raise ValueError("is not a whole number")
    return int(value)


def _int_key(value: int) -> bytes:
    """A byte for sign and length, then the digits. rows/keys.lua makes the same for ids and counters."""
    digits = b"%d" % value
    if len(digits) > limits.DIGITS:
        _to_int(value)
    if value < 0:
        return _BYTES[129 - len(digits)] + digits[1:].translate(_MIRRORED_DIGITS)
    return _BYTES[128 + len(digits)] + digits


def _int_unkey(key: bytes) -> int:
    return int(key[1:]) if key[0] > 128 else -int(key[1:].translate(_MIRRORED_DIGITS))


def _to_float(value: Any) -> float:
    try:
        return float(number(value))
    except OverflowError:
        raise ValueError("is too large for a float") from None


def _float_dump(value: float) -> bytes:
    return b"%r" % (value if value == value else number(value))


def _float_key(value: float) -> bytes:
    if value >= 0:
        return _DOUBLE.pack(-abs(value))  # sets the sign bit, for -0.0 too
    return _DOUBLE.pack(number(value) if value != value else value).translate(INVERTED)


def _float_unkey(key: bytes) -> float:
    value: float = -_DOUBLE.unpack(key)[0] if key[0] >= 128 else _DOUBLE.unpack(key.translate(INVERTED))[0]
    return value


def _to_decimal(value: Any) -> Decimal:
    value = number(value)
    if isinstance(value, float | Decimal) and abs(value) == math.inf:
        raise ValueError("is infinite")
    return Decimal(repr(value) if isinstance(value, float) else value)


def _decimal_key(value: Decimal) -> bytes:
    """A byte for the sign, the exponent of the first digit, the digits and a NUL."""
    if not _to_decimal(value):
        return b"\x80"
    digits = "".join(map(str, value.as_tuple().digits)).rstrip("0").encode()
    body = (value.adjusted() + 2**15).to_bytes(2) + digits + b"\x00"
    return b"\x81" + body if value > 0 else b"\x7f" + body.translate(INVERTED)


def _decimal_unkey(key: bytes) -> Decimal:
    if key == b"\x80":
        return Decimal(0)
    sign, body = ("", key[1:]) if key[0] > 128 else ("-", key[1:].translate(INVERTED))
    digits = body[2:-1].decode()
    exponent = int.from_bytes(body[:2]) - 2**15 - len(digits) + 1
    return Decimal(f"{sign}{digits}{'0' * exponent}" if exponent > 0 else f"{sign}{digits}E{exponent}")


@cache
def _adapter(python_type: type) -> TypeAdapter[Any]:
    return TypeAdapter(python_type)


def _to_bool(value: Any) -> bool:
    try:
        return bool(_adapter(bool).validate_python(plain(value)))
    except ValidationError:
        raise ValueError("is not true or false") from None


def _to_datetime(value: Any, example: str = "2024-05-17T09:30:00") -> datetime:
    value = plain(value)
    if isinstance(value, date):
        value = value.isoformat()
    try:
        return datetime.fromisoformat(value.strip())
    except (AttributeError, TypeError, ValueError):
        raise ValueError(f"is not written like {example}") from None


def _datetime_key(value: datetime) -> bytes:
    epoch = _NAIVE_EPOCH if value.tzinfo is None else _AWARE_EPOCH
    return ((value - epoch) // _MICROSECOND + TIME_BIAS).to_bytes(8)


def aware_time(microseconds: int) -> datetime:
    """Since 1970, in UTC. Where that is outside the years 1 to 9999, it takes an offset that brings it inside."""
    since = microseconds * _MICROSECOND
    try:
        return _AWARE_EPOCH + since
    except OverflowError:
        excess = abs(since - ((datetime.max if microseconds > 0 else datetime.min) - _NAIVE_EPOCH))
        offset = min(timedelta(minutes=math.ceil(excess / timedelta(minutes=1))), timedelta(days=1) - _MICROSECOND)
        offset = -offset if microseconds > 0 else offset
        return (_NAIVE_EPOCH + (since + offset)).replace(tzinfo=timezone(offset))


def _to_date(value: Any) -> date:
    moment = _to_datetime(value, "2024-05-17")
    if moment.time() != moment.time().min:
        raise ValueError("has a time of day, and the field holds dates")
    return moment.date()


def _to_bytes(value: Any) -> bytes:
    value = plain(value)
    if not isinstance(value, bytes | bytearray | memoryview | str):
        raise ValueError("is not bytes")
    return value.encode() if isinstance(value, str) else bytes(value)


def json_dump(value: Any, by_alias: bool = False) -> bytes:
    try:
        text = to_json(value, by_alias=by_alias, round_trip=True, inf_nan_mode="constants", fallback=_json_stand_in)
    except PydanticSerializationError:
        raise ValueError("cannot be written as JSON") from None
    return standard_json(text)


def _json_stand_in(value: Any) -> Any:
    """For a value that Pydantic does not know."""
    if (held := from_numpy(value)) is value:
        raise PydanticSerializationError(f"{type(value)} is unknown")
    return held


def standard_json(text: bytes, nan_as_null: bool = False) -> bytes:
    """JSON has no word for infinity, but a number too large for a float reads back as one."""
    if b"Infinity" not in text and b"NaN" not in text:
        return text

    def respell(token: re.Match[bytes]) -> bytes:
        if token[0] == b"NaN" and not nan_as_null:
            raise ValueError("holds NaN, which JSON does not have; use None for a missing value")
        return {b"Infinity": b"1e999", b"NaN": b"null"}.get(token[0], token[0])

    return _STRING_OR_CONSTANT.sub(respell, text)


def without_half_pairs(text: bytes) -> bytes:
    """JSON with U+FFFD for each lone surrogate, which JavaScript leaves when it cuts a string inside an emoji.

    Python could hold one, but could neither print nor index it. storage/forms/json_text.lua does the same.
    """
    if b"\\ud" not in text and b"\\uD" not in text:
        return text
    return _HALF_PAIR.sub(lambda escape: rb"\ufffd" if escape[1] else escape[0], text)


def _json_load(text: bytes) -> Any:
    try:
        value = json.loads(without_half_pairs(text) if _BACKSLASH in text else text)
        if len(text) > 2 * _JSON_DEPTH and text.count(b"[") + text.count(b"{") > _JSON_DEPTH:
            to_json(value)  # refuses what is deeper than zpage could have written
    except (RecursionError, PydanticSerializationError):
        raise ValueError("is nested too deeply, or is not valid Unicode") from None
    return value


def _no_key(value: Any) -> bytes:
    raise ValueError("is of a type that cannot be compared")


STR = ValueType("str", str, _to_str, str.encode, bytes.decode, lambda text: escape(text) + b"\x00", _str_unkey)
INT = ValueType("int", int, _to_int, b"%d".__mod__, int, _int_key, _int_unkey)
FLOAT = ValueType("float", float, _to_float, _float_dump, float, _float_key, _float_unkey)
DECIMAL = ValueType(
    "decimal",
    Decimal,
    _to_decimal,
    lambda value: format(_to_decimal(value), "f").encode(),
    lambda text: _to_decimal(text.decode()),
    _decimal_key,
    _decimal_unkey,
)
BOOL = ValueType(
    "bool",
    bool,
    _to_bool,
    (b"false", b"true").__getitem__,
    {b"false": False, b"true": True}.__getitem__,
    (b"0", b"1").__getitem__,
    b"1".__eq__,
)
DATE = ValueType(
    "date",
    date,
    _to_date,
    lambda value: value.isoformat().encode(),
    lambda text: date.fromisoformat(text.decode()),
    lambda value: value.toordinal().to_bytes(3),
    lambda key: date.fromordinal(int.from_bytes(key)),
)
DATETIME = ValueType(
    "datetime",
    datetime,
    _to_datetime,
    lambda value: value.isoformat().encode(),
    lambda text: datetime.fromisoformat(text.decode()),
    _datetime_key,
    lambda key: _NAIVE_EPOCH + (int.from_bytes(key) - TIME_BIAS) * _MICROSECOND,
)
BYTES = ValueType("bytes", bytes, _to_bytes, bytes, bytes, _no_key, _no_key)
JSON = ValueType("json", Any, lambda value: value, json_dump, _json_load, _no_key, _no_key)
POINT = ValueType("point", points.Point, points.to_point, points.dump, points.load, _no_key, _no_key)

TYPES = {it.name: it for it in (STR, INT, FLOAT, DECIMAL, BOOL, DATE, DATETIME, BYTES, JSON, POINT)}
NUMBERS = (INT, FLOAT, DECIMAL)


def to_decimal(whole: int | Decimal, exponent: int = 0) -> Decimal:
    """``whole`` times ten to the exponent, with no trailing zeros, just as it would be read from a key."""
    return EXACT.add(EXACT.normalize(EXACT.scaleb(whole, exponent)), 0)


def to_fraction(value: Any) -> Fraction:
    """A float stands for its shortest digits, so 0.1 is a tenth."""
    value = number(value)
    return Fraction(repr(value)) if isinstance(value, float) else Fraction(value)


def quotient(total: float | Decimal, count: int) -> float | Decimal | None:
    if not count:
        return None
    if isinstance(total, Decimal) or (isinstance(total, int) and abs(total) > count << 53):
        return Context(prec=max(28, len(Decimal(total).as_tuple().digits))).divide(total, count)
    return total / count
