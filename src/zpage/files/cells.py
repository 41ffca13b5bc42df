"""How values are written in cells, and which spellings are tried on a column, in what order.

A spelling is one way to write one type, such as 1.234,5 for a float. A column stays text if a number has a leading zero
or exceeds 64 bits, since those are codes, or if a time has more than six digits of a second, which would be cut.

A leading apostrophe keeps a cell text, as in a spreadsheet. It goes only before text that would otherwise be misread: a
formula, the empty string, or what looks like a number, a date or a missing value. It is taken off only such text too,
so "'Tis" and "'80s" stay as typed.
"""

import json
import math
import re
from base64 import urlsafe_b64decode
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cache, cached_property, lru_cache, partial
from typing import Any

from zpage.files.dialect import Dialect
from zpage.values import limits
from zpage.values.points import to_point

_FORMULA = re.compile(r"[\t\r]|\s*[-=+@－＝＋＠]")

_ISO_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
_CLOCK = r"[0-9]{2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]{1,6}0*)?)?"
_OFFSET = r"(?:Z|[-+][0-9]{2}(?::?[0-9]{2})?)"
_LOOSE_CLOCK = r"(?:T|,? +)([0-9]{1,2})(:[0-9]{2}(?::[0-9]{2}(?:[.,][0-9]{1,6}0*)?)?) ?([AaPp][Mm])?"
_LOOSE_OFFSET = f" ?({_OFFSET}|UTC|GMT)"
_MOMENT = re.compile(f"(.*?)(?:{_LOOSE_CLOCK}(?:{_LOOSE_OFFSET})?)?")

_TO_ASCII = str.maketrans("０１２３４５６７８９．，－−", "0123456789.,--")
_NOT_OF_THE_NUMBER = re.compile(r"[^-+0-9.eE]")
_DIGIT = "[0-9０-９]"
_WHOLE = f"(?:[0０]|[1-9１-９]{_DIGIT}*)"
_INFINITY = "-?(?:[Ii]nf|Infinity)"
_OCTET = "(?:25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
#: Digits with no brackets or plus sign. 192.168.100.200 is an address, though its points could mark thousands.
_BARE_NUMBER = rf"(?!\s*{_OCTET}(?:\.{_OCTET}){{3}}\s*\Z)\s*[-−－]?[.,]?\d.*(?<=\d)\s*"
#: A number as programs write it.
PLAIN_NUMBER = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+][0-9]{1,3})?"

#: Spellings of a missing value: those that programs write, and those that are also everyday text.
MARKERS = frozenset({"NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "\\N"})
MISSING = MARKERS | {" ", "-", "None"}


def escape(text: str, typed_too: bool = True) -> str:
    """Adds an apostrophe if needed. With ``typed_too=False``, text that looks like a number or a date gets none."""
    if not text or _FORMULA.match(text) or _is_escaped(text) or (typed_too and looks_typed(text)):
        return "'" + text
    return text


def unescape(cell: str) -> str:
    return cell[1:] if _is_escaped(cell) else cell


def _is_escaped(cell: str) -> bool:
    if cell[:1] != "'":
        return False
    bare = cell.lstrip("'")
    return not bare or bare.isdigit() or bool(_FORMULA.match(bare)) or looks_typed(bare)


@dataclass(frozen=True)
class Spelling:
    #: A field's type, or "instant" for a time with a zone.
    type: str
    pattern: str
    #: Takes a cell that matches the pattern, and may still refuse it.
    convert: Callable[[str], Any]
    #: What sets it apart from other spellings that match the same cells: ("decimal", ",") or ("date", "day").
    convention: tuple[str, str] | None = None
    #: A pattern that at least one cell must match, so that a column of "(212)" or "+44" is not taken for numbers.
    must_occur: str = ""

    def fits(self, cells: Collection[str]) -> bool:
        """Whether every cell is spelled this way."""
        if not all(map(self._matches, cells)):
            return False
        try:
            list(map(self.convert, cells))
        except (ValueError, ArithmeticError, RecursionError):
            return False
        return True

    @cached_property
    def _matches(self) -> Callable[[str], object]:
        return re.compile(self.pattern).fullmatch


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

#: strptime is slow to refuse a cell, and remembers only five formats, so a pattern tests the cell first.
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
    """The format's spellings of a date, a time and a time with a zone. The format need not mention the time."""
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


def _plain(cell: str, point: str) -> str:
    """A number as Python writes it."""
    cell = cell.strip().translate(_TO_ASCII)
    if cell[-1] in "fy":
        return cell
    cell = cell.replace("." if point == "," else ",", "").replace(point, ".")
    if cell[-1] in "-)":
        cell = "-" + cell[:-1]
    return _NOT_OF_THE_NUMBER.sub("", cell)


def to_int(cell: str, point: str = ".") -> int:
    number = Decimal(_plain(cell, point))
    if not -(2**63) <= number < 2**63 or number != int(number):
        raise ValueError
    return int(number)


def to_exact_float(cell: str, point: str = ".") -> float:
    text = _plain(cell, point)
    shortest = repr(number := float(text))
    if shortest != text and Decimal(shortest) != Decimal(text):
        raise ValueError
    return number


def to_nested_number(text: str | Decimal) -> float | str:
    """A fraction inside JSON. One that a float would round is kept as text, which is how JSON holds a Decimal."""
    if repr(number := float(text)) == str(text):
        return number
    exact = Decimal(text)
    digits = len(exact.as_tuple().digits)
    # Programs print a float with up to 17 digits in several ways, and with more by spelling out its binary value.
    if (digits <= 17 and abs(exact.adjusted()) < 308) or not exact or math.isinf(number):
        return number
    return number if exact in (Decimal(repr(number)), Decimal(f"{number:.{digits - 1}e}")) else str(exact)


def _to_float(cell: str, point: str) -> float:
    text = _plain(cell, point)
    if math.isinf(number := float(text)) and Decimal(text).is_finite():
        raise ValueError
    return number


def _to_decimal(cell: str, point: str) -> Decimal:
    return Decimal(_plain(cell, point))


def number_spellings(point: str, declared: bool) -> Iterator[Spelling]:
    """Numbers as people write them. A declared column may also have currency signs and leading zeros."""
    mark, other = ("[.．]", "[,，]") if point == "." else ("[,，]", "[.．]")
    gap = f"(?:{other}|['’\xa0\u202f{' ' if declared else ''}])"
    grouped = f"[1-9１-９]{_DIGIT}{{0,2}}(?:{gap}{_DIGIT}{{2}})*(?:{gap}{_DIGIT}{{3}})+"
    whole = f"(?:{f'{_DIGIT}+' if declared else _WHOLE}|{grouped})"
    real = f"(?:{whole}?{mark}{_DIGIT}+|{whole})(?:[eE][-+]?[0-9]{{1,3}})?"

    def signed(number: str) -> str:
        if declared:
            number = f"(?:[$€£¥￥] ?-?)?{number}(?:\\s?[$€£¥￥])?"
        plus = r"\+" if declared else r"\+(?![0-9]{7})"  # +4712345678 is a telephone number
        return rf"\s*(?:(?:[-−－]|{plus})?{number}|{number}-|\({number}\))\s*"

    def spelling(type_name: str, pattern: str, convert: Callable[..., Any], must_occur: str) -> Spelling:
        return Spelling(type_name, pattern, partial(convert, point=point), ("decimal", point), must_occur)

    fraction = f".*(?:{mark}|[eE][-+]|[fy]).*"  # "12e3" alone is as likely part of a hash
    yield spelling("int", signed(real if declared else whole), to_int, _BARE_NUMBER)
    yield spelling("float", f"{signed(real)}|{_INFINITY}", _to_float if declared else to_exact_float, fraction)
    yield spelling("decimal", signed(real), _to_decimal, fraction)


# The spellings that most files use have converters written in C.
SMALL_INT = Spelling("int", "0|-?[1-9][0-9]{0,17}", int)
SHORT_FLOAT = Spelling(
    "float", r"(?=.{1,16}\Z)-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?", float, ("decimal", "."), r".*\..*"
)
ANY_INT = Spelling("int", f"0|-?[1-9][0-9]{{0,{limits.DIGITS - 1}}}", int)

#: pandas writes whole numbers with a point once their column has had a gap.
WHOLE_ID = Spelling("int", r"(?:0|-?[1-9][0-9]{0,17})(?:\.0)?", lambda cell: int(cell.removesuffix(".0")))

_from_json = json.JSONDecoder(parse_float=to_nested_number).decode


def _to_list(cell: str, accepts: Callable[[Any], bool]) -> list[Any]:
    items: list[Any] = _from_json(cell)
    if not all(map(accepts, items)):
        raise ValueError
    return items


_ITEMS: dict[str, Callable[[Any], bool]] = {
    "list[str]": lambda item: type(item) is str,
    "list[int]": lambda item: type(item) is int and -(2**63) <= item < 2**63,
    "list[float]": lambda item: type(item) in (int, float) and float(item) == item,
}
_LISTS = [
    Spelling(type_name, r"(?s:\[.*\])", partial(_to_list, accepts=accepts)) for type_name, accepts in _ITEMS.items()
]
_JSON = (*_LISTS, Spelling("json", r"(?s:\[.*\]|\{.*\})", _from_json))


def _to_declared_list(cell: str) -> Any:
    return _from_json(cell) if cell[:1] == "[" else [item.strip() for item in cell.split(",") if item.strip()]


def as_json_or_text(cell: str) -> Any:
    try:
        return _from_json(cell)
    except (ValueError, ArithmeticError):
        return cell


_DECLARED_JSON = (
    *_LISTS,
    Spelling("list", "(?s:.*)", _to_declared_list),
    Spelling("json", "(?s:.*)", as_json_or_text),
    Spelling("bytes", "[-_+/A-Za-z0-9]*={0,2}", urlsafe_b64decode),
    Spelling("point", "(?s:.*)", to_point),
)

_BOOL = Spelling("bool", r"\s*(?i:true|false)\s*", lambda cell: cell.strip()[0] in "tT")
_DECLARED_BOOL = Spelling("bool", r"\s*(?i:true|false|yes|no|[tfyn10])\s*", lambda cell: cell.strip()[0] in "tTyY1")

#: Further spellings for JSON, where a number is never a code, and a Decimal or an infinity comes as a string.
OF_JSON = (
    ANY_INT,
    Spelling("float", f"'-?Infinity|{PLAIN_NUMBER}", lambda cell: float(cell.strip("'")), must_occur="[^']+"),
    Spelling(
        "decimal", r"'-?(?:0|[1-9][0-9]*)(?:\.(?!0{6})[0-9]+)?", lambda cell: Decimal(cell[1:]), must_occur=r".*\..*"
    ),
)


def _to_value_of_json(cell: str) -> Any:
    if re.fullmatch(PLAIN_NUMBER, number := cell.replace(",", ".")):
        return _from_json(number)
    return as_json_or_text(cell) if re.fullmatch(r"(?s)true|false|-?Infinity|\[.*\]|\{.*\}", cell) else cell


#: The spelling of a field that holds any JSON value. A string stays a string, even if its text is JSON too.
ANY_OF_JSON = Spelling("json", "(?s:.*)", _to_value_of_json)

#: Existing hashes are not rewritten, so they may use only these spellings, which a collection can read as stored.
OF_HASHES = (
    Spelling("bool", "(?i:true|false)", str),
    SMALL_INT,
    Spelling("int", "0|-?[1-9][0-9]{0,18}", to_int),
    SHORT_FLOAT,
    *(
        Spelling(type_name, PLAIN_NUMBER, convert, must_occur=".*[.eE].*")
        for type_name, convert in (("float", to_exact_float), ("decimal", Decimal))
    ),
    *ISO,
    *_JSON,
)


def spellings(dialect: Dialect, declared: bool = False) -> list[Spelling]:
    """Every spelling that the dialect allows, the narrowest first."""
    given = [spelling for format in dialect.date_formats for spelling in in_format(format)]
    return given + _usual(dialect.decimal or ".,", declared)


@cache
def _usual(points: str, declared: bool) -> list[Spelling]:
    found = [_DECLARED_BOOL, ANY_INT] if declared else [_BOOL, SMALL_INT]
    if "." in points:
        found.append(SHORT_FLOAT)
    for point in points:
        found += number_spellings(point, declared)
    return [*found, *ISO, *((*DECLARED_DATES, *_DECLARED_JSON) if declared else _JSON), *USUAL_DATES]


#: A quick test that rules out most text by its first character.
_MAY_BE_TYPED = re.compile(r"\s*(?:[-+−－(]?[.,．，]?\d|[\[{]|-?[Ii]nf|(?i:(?:[a-z]{3,9}[.,]?\s+){1,2}\d|true|false))")


@cache
def _any_shape() -> re.Pattern[str]:
    patterns = dict.fromkeys([*(spelling.pattern for spelling in _usual(".,", False)), SHORT_YEAR.pattern])
    return re.compile("|".join(patterns))


def looks_typed(text: str) -> bool:
    """Whether a cell with this text might be read as something other than text."""
    if text in MISSING:
        return True
    if not (_MAY_BE_TYPED.match(text) and _any_shape().fullmatch(text)):
        return False
    return any(spelling.fits([text]) for spelling in _usual(".,", False)) or bool(SHORT_YEAR.fullmatch(text))
