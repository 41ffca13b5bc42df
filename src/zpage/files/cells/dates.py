"""How dates and times are spelled. More than six digits of a second would be cut, so such a column stays text."""

import re
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from functools import lru_cache, partial

from zpage.files.cells.spelling import Spelling

_ISO_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
_CLOCK = r"[0-9]{2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]{1,6}0*)?)?"
_OFFSET = r"(?:Z|[-+][0-9]{2}(?::?[0-9]{2})?)"
_LOOSE_CLOCK = r"(?:T|,? +)([0-9]{1,2})(:[0-9]{2}(?::[0-9]{2}(?:[.,][0-9]{1,6}0*)?)?) ?([AaPp][Mm])?"
_LOOSE_OFFSET = f" ?({_OFFSET}|UTC|GMT)"
_MOMENT = re.compile(f"(.*?)(?:{_LOOSE_CLOCK}(?:{_LOOSE_OFFSET})?)?")

ISO = (
    Spelling("date", _ISO_DATE, date.fromisoformat),
    Spelling("datetime", f"{_ISO_DATE}(?:[T ]{_CLOCK})?", datetime.fromisoformat),
    Spelling("instant", f"{_ISO_DATE}[T ]{_CLOCK}{_OFFSET}", datetime.fromisoformat),
)
_CLEAR_DATES = (
    "%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y年%m月%d日", "%d.%m.%Y",
    "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y", "%b. %d, %Y",
    "%a %b %d %Y", "%a, %d %b %Y", "%A, %B %d, %Y", "%A, %d %B %Y", "%d-%b-%y",
)  # fmt: skip
_AMBIGUOUS_DATES = {
    "%d/%m/%Y": "day", "%m/%d/%Y": "month", "%d-%m-%Y": "day", "%m-%d-%Y": "month",
    "%d/%m/%y": "day", "%m/%d/%y": "month",
}  # fmt: skip
#: Dates with a two-digit year, whose century is a guess.
SHORT_YEAR = re.compile(rf"[0-9]{{1,2}}(?:/[0-9]{{1,2}}/|-[A-Z][a-z]{{2}}-)[0-9]{{2}}(?:{_LOOSE_CLOCK})?")

#: strptime is slow to refuse a cell, and remembers only five formats, so a pattern goes first.
_SHAPES = {"%Y": r"\d{4}", "%y": r"\d\d", "%m": r"\d\d?", "%d": r" ?\d\d?", " ": r"\s+"}
_SHAPES |= dict.fromkeys(("%a", "%A", "%b", "%B"), r"[^\W\d]+")

_strptime = lru_cache(maxsize=8192)(datetime.strptime)


def _to_moment(cell: str, format: str, type_name: str) -> date:
    cell = cell.strip()
    if re.search("%[HI]", format):
        moment = _strptime(cell, format)
    else:
        day, hour, rest, half, offset = _MOMENT.fullmatch(cell).groups()  # type: ignore[union-attr]
        moment = _strptime(day, format)
        if hour is None and type_name == "date":
            return moment.date()
        if hour is not None:
            hours = _strptime(f"{hour} {half}", "%I %p").hour if half else int(hour)
            zone = "Z" if offset in ("UTC", "GMT") else offset or ""
            moment = datetime.combine(moment, time.fromisoformat(f"{hours:02}{rest}{zone}"))
    if type_name != ("instant" if moment.tzinfo else "datetime"):
        raise ValueError
    return moment


def in_format(format: str) -> Iterator[Spelling]:
    """Dates in the user's ``strptime`` format."""
    example = datetime(2001, 1, 1).strftime(format)
    # strptime does not insist on leading zeros, and would read the year 2013 by %y%m%d as 3 January 2020.
    return _moments(format, rf"\s*[0-9]{{{len(example)}}}(?:[T, ].*)?" if example.isdigit() else ".{4,60}")


def _moments(format: str, shape: str, convention: tuple[str, str] | None = None) -> Iterator[Spelling]:
    """A time may follow the date without being in the format."""
    for type_name in ("date", "datetime", "instant"):
        yield Spelling(type_name, shape, partial(_to_moment, format=format, type_name=type_name), convention)


def _shape(format: str) -> str:
    day = re.sub("%.|.", lambda part: _SHAPES.get(part[0], re.escape(part[0])), format)
    return rf"(?=.{{4,60}}\Z)\s*{day}(?:[T, ].*)?\s*"


USUAL_DATES = (
    *(one for format in _CLEAR_DATES for one in _moments(format, _shape(format))),
    *(one for format, first in _AMBIGUOUS_DATES.items() for one in _moments(format, _shape(format), ("date", first))),
)


def _from_serial(cell: str) -> datetime:
    return datetime(1899, 12, 30) + timedelta(seconds=round(float(cell) * 86400))


#: These are dates only if the user says so: midnights, and a spreadsheet's count of days.
DECLARED_DATES = (
    Spelling("date", rf"{_ISO_DATE}(?:[T ]00:00(?::00(?:\.0+)?)?)?", lambda cell: date.fromisoformat(cell[:10])),
    Spelling("date", "[1-9][0-9]{4}", lambda cell: _from_serial(cell).date()),
    Spelling("datetime", r"[1-9][0-9]{4}(?:\.[0-9]+)?", _from_serial),
)


def is_iso_moment(text: str) -> bool:
    return text[4:5] == "-" and any(spelling.fits([text]) for spelling in ISO)
