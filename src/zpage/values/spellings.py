"""How another program names and writes a field, where that is not as zpage would."""

import re
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any, Literal

from zpage.errors import SchemaError
from zpage.values import types
from zpage.values.points import Point, to_point

#: What programs write for a missing value, in a field that is not text.
BLANKS = (b"", b"null")
#: Begins the text of each field of a record that cannot be read at all, and the reason follows.
UNREADABLE = b"\xffThe record is "
#: What divides a key's name, as in ``account:1:prefs``.
COLON = b":"

#: The types that each codec can spell, the usual one first.
CODECS = {
    "epoch_s": (types.DATETIME, types.DATE),
    "epoch_ms": (types.DATETIME, types.DATE),
    "lat_lon": (types.POINT,),
    "lon_lat": (types.POINT,),
}
#: Two numbers with a comma or a space between them. A JSON record's text for a point keeps its quotes.
PAIR = re.compile(r'"?\s*([-+.\deE]+)(?:\s*,\s*|\s+)([-+.\deE]+)\s*"?')
UNKNOWN_ORDER = (
    'does not say which number is the latitude. Give the field zpage.Stored(codec="lat_lon"), or "lon_lat" if the '
    "longitude comes first, as it does for RediSearch. On the command line, that is --codec FIELD=lon_lat"
)

#: The time that each codec for times counts in.
UNITS = {"epoch_s": timedelta(seconds=1), "epoch_ms": timedelta(milliseconds=1)}
_MICROSECOND = timedelta(microseconds=1)


@dataclass(frozen=True)
class Stored:
    """Goes in a field's ``Annotated[...]``, and says how records spell the field. It is read and written that way.

    ``name`` is its name in the records. ``codec`` stores a datetime or a date as seconds or milliseconds since 1970,
    in UTC, or a point as two numbers in the order that it names.
    ``separator`` stores a list as its items joined by that text. ``by_alias`` keys nested models by their aliases.
    """

    name: str | None = None
    codec: Literal["epoch_s", "epoch_ms", "lat_lon", "lon_lat"] | None = field(default=None, kw_only=True)
    separator: str | None = field(default=None, kw_only=True)
    by_alias: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        for role, text in (("name", self.name), ("separator", self.separator)):
            if text is not None and not (isinstance(text, str) and text):
                raise SchemaError(f"The {role} of zpage.Stored must be text and not empty, not {text!r}.")
        if self.codec not in (None, *CODECS):
            raise SchemaError(f"There is no codec {self.codec!r}. The codecs are {', '.join(CODECS)}.")

    def __repr__(self) -> str:
        given = [repr(it) if role == "name" else f"{role}={it!r}" for role, it in vars(self).items() if it]
        return f"zpage.Stored({', '.join(given)})"


def encode(codec: str, value: Any) -> bytes:
    if codec in UNITS:
        return _to_epoch(codec, value)
    return b"%r,%r" % ((value.lat, value.lon) if codec == "lat_lon" else (value.lon, value.lat))


def read_point(codec: str | None, value: Any) -> Point:
    """Reads a stored point. Programs differ on the order of two bare numbers, so those need a codec."""
    if not (isinstance(value, str) and (pair := PAIR.fullmatch(value))):
        return to_point(value)
    if not codec:
        raise ValueError(UNKNOWN_ORDER)
    try:
        return to_point(pair.group(1, 2) if codec == "lat_lon" else pair.group(2, 1))
    except ValueError as error:  # its advice on the order only suits a point that the caller gave
        raise ValueError(f"{str(error).partition(';')[0]}, when read as {codec}") from None


def _epoch(is_aware: object) -> datetime:
    return datetime(1970, 1, 1, tzinfo=UTC if is_aware else None)


def from_epoch(codec: str, is_aware: bool | None, text: bytes) -> datetime:
    """Another program may have written a fraction, or a time in ISO 8601."""
    try:
        count = int(text) if text.isdigit() else Decimal(types.number(text.decode()))
    except ValueError:
        try:
            return datetime.fromisoformat(text.decode())
        except ValueError:
            raise ValueError(f"is not a number, as {codec} needs") from None
    try:
        return _epoch(is_aware) + round(count * (UNITS[codec] // _MICROSECOND)) * _MICROSECOND
    except OverflowError:
        raise ValueError(f"is outside the years 1 to 9999 as {codec}") from None


class Rounded(bytes):
    """The text of a time that its codec has rounded down."""

    exact: datetime


def _to_epoch(codec: str, time: date) -> bytes:
    """Writes a whole number, since that is what the other program parses, and drops any fraction."""
    if not isinstance(time, datetime):
        time = datetime(time.year, time.month, time.day)
    count, rest = divmod(time - _epoch(time.tzinfo), UNITS[codec])
    if not rest:
        return b"%d" % count
    text = Rounded(b"%d" % count)
    text.exact = time
    return text


def join(separator: str, texts: list[bytes], trims: bool) -> bytes:
    joined = separator.encode().join(texts)
    if split(separator, joined, trims) != texts:
        raise ValueError(f"would not read back the same with {separator!r} between its items")
    return joined


def split(separator: str, text: bytes, trims: bool) -> list[bytes]:
    """``trims`` reads the items as RediSearch does: without the spaces around them, and without the empty ones."""
    items = text.split(separator.encode()) if text else []
    return list(filter(None, map(bytes.strip, items))) if trims else items
