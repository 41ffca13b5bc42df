"""How another program names and writes a field, where that is not as zpage would."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Literal

from zpage.errors import SchemaError
from zpage.values import types

#: What programs write for a missing value, in a field that is not text.
BLANKS = (b"", b"null")
#: Begins the text of each field of a record that cannot be read at all, and the reason follows.
UNREADABLE = b"\xffThe record is "
#: What divides a key's name, as in ``account:1:prefs``.
COLON = b":"

#: The time that each codec counts in.
UNITS = {"epoch_s": timedelta(seconds=1), "epoch_ms": timedelta(milliseconds=1)}
_MICROSECOND = timedelta(microseconds=1)


@dataclass(frozen=True)
class Stored:
    """Goes in a field's ``Annotated[...]``, and says how records spell the field. It is read and written that way.

    ``name`` is its name in the records. ``codec`` stores a datetime as seconds or milliseconds since 1970, in UTC.
    ``separator`` stores a list as its items joined by that text. ``by_alias`` keys nested models by their aliases.
    """

    name: str | None = None
    codec: Literal["epoch_s", "epoch_ms"] | None = field(default=None, kw_only=True)
    separator: str | None = field(default=None, kw_only=True)
    by_alias: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        for role, text in (("name", self.name), ("separator", self.separator)):
            if text is not None and not (isinstance(text, str) and text):
                raise SchemaError(f"The {role} of zpage.Stored must be text and not empty, not {text!r}.")
        if self.codec not in (None, *UNITS):
            raise SchemaError(f"There is no codec {self.codec!r}. The codecs are {' and '.join(UNITS)}.")

    def __repr__(self) -> str:
        given = [repr(it) if role == "name" else f"{role}={it!r}" for role, it in vars(self).items() if it]
        return f"zpage.Stored({', '.join(given)})"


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
    """A text that has lost the end of its time."""

    exact: datetime


def to_epoch(codec: str, time: datetime) -> bytes:
    """A whole number, which is what the other program parses. Anything finer is dropped."""
    count, rest = divmod(time - _epoch(time.tzinfo), UNITS[codec])
    if not rest:
        return b"%d" % count
    text = Rounded(b"%d" % count)
    text.exact = time
    return text


def join(separator: str, texts: list[bytes]) -> bytes:
    joined = separator.encode().join(texts)
    if split(separator, joined) != texts:
        raise ValueError(f"would not read back the same with {separator!r} between its items")
    return joined


def split(separator: str, text: bytes) -> list[bytes]:
    return text.split(separator.encode()) if text else []
