"""The ways in which a value is spelled in a cell, and what each spelling means."""

import json
import re
from base64 import urlsafe_b64decode
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache, partial
from typing import Any

from zpage.files.dialect import Dialect
from zpage.model import limits

MISSING = frozenset({" ", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "\\N", "-"})


@dataclass(frozen=True)
class Spelling:
    kind: str
    pattern: str
    convert: Callable[[str], Any]
    #: A question that other spellings of the same shape answer differently, and this one's answer.
    convention: tuple[str, str] | None = None
    #: What at least one cell must look like, lest a column of "(212)" or "+44" be taken for numbers.
    witness: str = ""

    def read(self, cells: Collection[str]) -> Iterator[Any]:
        """The cells' values. Raises ValueError unless every cell is spelled this way."""
        if not all(map(re.compile(self.pattern).fullmatch, cells)):
            raise ValueError
        return map(self.convert, cells)

    def fits(self, cells: Collection[str]) -> bool:
        try:
            list(self.read(cells))
        except (ValueError, ArithmeticError, RecursionError):
            return False
        return True


# Numbers. A leading zero, or an integer past 64 bits, makes text of the column: those are codes.

_TO_ASCII = str.maketrans("０１２３４５６７８９．，－−", "0123456789.,--")
_NOT_OF_THE_NUMBER = re.compile(r"[^-+0-9.eE]")
_DIGIT = "[0-9０-９]"
_WHOLE = f"(?:[0０]|[1-9１-９]{_DIGIT}*)"
_INFINITY = "-?(?:[Ii]nf|Infinity)"
_BARE_NUMBER = r"\s*[-−－]?[.,]?\d.*(?<=\d)\s*"


def _plain(cell: str, point: str) -> str:
    """A number as Python writes it."""
    cell = cell.strip().translate(_TO_ASCII)
    if cell[-1] in "fy":
        return cell
    cell = cell.replace("." if point == "," else ",", "").replace(point, ".")
    if cell[-1] in "-)":
        cell = "-" + cell[:-1]
    return _NOT_OF_THE_NUMBER.sub("", cell)


def _to_int(cell: str, point: str) -> int:
    number = Decimal(_plain(cell, point))
    if not -(2**63) <= number < 2**63 or number != int(number):
        raise ValueError
    return int(number)


def _to_exact_float(cell: str, point: str) -> float:
    text = _plain(cell, point)
    if Decimal(repr(number := float(text))) != Decimal(text):
        raise ValueError
    return number


def _to_float(cell: str, point: str) -> float:
    return float(_plain(cell, point))


def _to_decimal(cell: str, point: str) -> Decimal:
    return Decimal(_plain(cell, point))


def _numbers(point: str, declared: bool) -> Iterator[Spelling]:
    """Numbers as people write them. A column that is declared a number needs less caution."""
    mark, other = ("[.．]", "[,，]") if point == "." else ("[,，]", "[.．]")
    gap = f"(?:{other}|['’\xa0\u202f{' ' if declared else ''}])"
    grouped = f"[1-9１-９]{_DIGIT}{{0,2}}(?:{gap}{_DIGIT}{{2}})*(?:{gap}{_DIGIT}{{3}})+"
    whole = f"(?:{f'{_DIGIT}+' if declared else _WHOLE}|{grouped})"
    real = f"(?:{whole}?{mark}{_DIGIT}+|{whole})(?:[eE][-+]?[0-9]{{1,3}})?"

    def signed(number: str) -> str:
        if declared:
            number = f"(?:[$€£¥￥] ?-?)?{number}(?:\\s?[$€£¥￥])?"
        plus = r"\+" if declared else r"\+(?![0-9]{7})"  # or it is a telephone number
        return rf"\s*(?:(?:[-−－]|{plus})?{number}|{number}-|\({number}\))\s*"

    def spelling(kind: str, pattern: str, convert: Callable[..., Any], witness: str) -> Spelling:
        return Spelling(kind, pattern, partial(convert, point=point), ("decimal", point), witness)

    fraction = f".*(?:{mark}|[eE][-+]|[fy]).*"  # "12e3" alone is as likely part of a hash
    yield spelling("int", signed(real if declared else whole), _to_int, _BARE_NUMBER)
    yield spelling("float", f"{signed(real)}|{_INFINITY}", _to_float if declared else _to_exact_float, fraction)
    yield spelling("decimal", signed(real), _to_decimal, fraction)


# The spellings that most files use have converters written in C.
_SMALL_INT = Spelling("int", "0|-?[1-9][0-9]{0,17}", int)
_SHORT_FLOAT = Spelling(
    "float", r"(?=.{1,16}\Z)-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?", float, ("decimal", "."), r".*\..*"
)

# Dates and times. More than six digits of a second would be cut, so such a column stays text.

_ISO_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
_CLOCK = r"[0-9]{2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]{1,6}0*)?)?"
_OFFSET = r"(?:Z|[-+][0-9]{2}(?::?[0-9]{2})?)"
_LOOSE_CLOCK = r"(?:T|,? +)([0-9]{1,2})(:[0-9]{2}(?::[0-9]{2}(?:[.,][0-9]{1,6}0*)?)?) ?([AaPp][Mm])?"
_LOOSE_OFFSET = f" ?({_OFFSET}|UTC|GMT)"
_MOMENT = re.compile(f"(.*?)(?:{_LOOSE_CLOCK}(?:{_LOOSE_OFFSET})?)?")

_ISO = (
    Spelling("date", _ISO_DATE, date.fromisoformat),
    Spelling("datetime", f"{_ISO_DATE}(?:[T ]{_CLOCK})?", datetime.fromisoformat),
    Spelling("instant", f"{_ISO_DATE}[T ]{_CLOCK}{_OFFSET}", datetime.fromisoformat),
)
_CLEAR_DATES = (
    "%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y年%m月%d日", "%d.%m.%Y",
    "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y",
)  # fmt: skip
_RIVAL_DATES = {"%d/%m/%Y": "day", "%m/%d/%Y": "month", "%d-%m-%Y": "day", "%m-%d-%Y": "month"}
#: Dates whose century nobody can tell.
SHORT_YEAR = re.compile(rf"[0-9]{{1,2}}(?:/[0-9]{{1,2}}/|-[A-Z][a-z]{{2}}-)[0-9]{{2}}(?:{_LOOSE_CLOCK})?")

_strptime = lru_cache(maxsize=8192)(datetime.strptime)


def _to_moment(cell: str, format: str, kind: str) -> date:
    cell = cell.strip()
    if re.search("%[HI]", format):
        moment = _strptime(cell, format)
    else:
        day, hour, rest, half, offset = _MOMENT.fullmatch(cell).groups()  # type: ignore[union-attr]
        moment = _strptime(day, format)
        if hour is None and kind == "date":
            return moment.date()
        if hour is not None:
            hours = _strptime(f"{hour} {half}", "%I %p").hour if half else int(hour)
            zone = "Z" if offset in ("UTC", "GMT") else offset or ""
            moment = datetime.combine(moment, time.fromisoformat(f"{hours:02}{rest}{zone}"))
    if kind != ("instant" if moment.tzinfo else "datetime"):
        raise ValueError
    return moment


def _moments(format: str, convention: tuple[str, str] | None = None) -> Iterator[Spelling]:
    for kind in ("date", "datetime", "instant"):
        yield Spelling(kind, ".{4,60}", partial(_to_moment, format=format, kind=kind), convention)


def _from_serial(cell: str) -> datetime:
    return datetime(1899, 12, 30) + timedelta(seconds=round(float(cell) * 86400))


#: A spreadsheet's count of days, which is a date only if the user says so.
_SERIAL = (
    Spelling("date", "[1-9][0-9]{4}", lambda cell: _from_serial(cell).date()),
    Spelling("datetime", r"[1-9][0-9]{4}(?:\.[0-9]+)?", _from_serial),
)

# Lists and objects, as JSON.


def _to_list(cell: str, kinds: frozenset[type]) -> list[Any]:
    items: list[Any] = json.loads(cell)
    if not all(type(item) in kinds and (type(item) is not int or -(2**63) <= item < 2**63) for item in items):
        raise ValueError
    return items


_ANYTHING = "(?s:.*)"
_LIST = r"(?s:\[.*\])"
_JSON = (
    Spelling("list[str]", _LIST, partial(_to_list, kinds=frozenset({str}))),
    Spelling("list[int]", _LIST, partial(_to_list, kinds=frozenset({int}))),
    Spelling("list[float]", _LIST, partial(_to_list, kinds=frozenset({int, float}))),
    Spelling("json", r"(?s:\[.*\]|\{.*\})", json.loads),
)


def _to_declared_list(cell: str) -> Any:
    return json.loads(cell) if cell[0] == "[" else [item.strip() for item in cell.split(",") if item.strip()]


def _to_declared_json(cell: str) -> Any:
    try:
        return json.loads(cell)
    except ValueError:
        return cell


_DECLARED_JSON = (
    Spelling("list", _ANYTHING, _to_declared_list),
    Spelling("json", _ANYTHING, _to_declared_json),
    Spelling("bytes", "[-_A-Za-z0-9]*={0,2}", urlsafe_b64decode),
)

_BOOL = Spelling("bool", r"\s*(?i:true|false)\s*", lambda cell: cell.strip()[0] in "tT")
_DECLARED_BOOL = Spelling("bool", r"\s*(?i:true|false|yes|no|[tfyn10])\s*", lambda cell: cell.strip()[0] in "tTyY1")

_NUMBER = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+][0-9]{1,3})?"
_ANY_INT = Spelling("int", f"0|-?[1-9][0-9]{{0,{limits.DIGITS - 1}}}", int)

#: pandas writes whole numbers with a point once their column has had a gap.
WHOLE_ID = Spelling("int", r"(?:0|-?[1-9][0-9]{0,17})(?:\.0)?", lambda cell: int(cell.removesuffix(".0")))

#: JSON's own numbers are never codes, and it carries a Decimal or an infinity as a string.
OF_JSON = (
    _ANY_INT,
    Spelling(
        "float",
        f"'-?Infinity|{_NUMBER}",
        lambda cell: float(cell.strip("'")),
        witness="[^']+",
    ),
    Spelling(
        "decimal",
        r"'-?(?:0|[1-9][0-9]*)(?:\.(?!0{6})[0-9]+)?",
        lambda cell: Decimal(cell[1:]),
        witness=r".*\..*",
    ),
)

#: What zpage reads from a hash as it stands, for hashes that it may not rewrite.
OF_HASHES = (
    Spelling("bool", "(?i:true|false)", str),
    _SMALL_INT,
    Spelling("int", "0|-?[1-9][0-9]{0,18}", partial(_to_int, point=".")),
    _SHORT_FLOAT,
    *(
        Spelling(kind, _NUMBER, convert, witness=".*[.eE].*")
        for kind, convert in (("float", partial(_to_exact_float, point=".")), ("decimal", Decimal))
    ),
    *_ISO,
    *_JSON,
)


def spellings(dialect: Dialect, declared: bool = False) -> list[Spelling]:
    """Every spelling that the dialect allows, the narrowest first."""
    found = [spelling for format in dialect.date_formats for spelling in _moments(format)]
    found += [_DECLARED_BOOL, _ANY_INT] if declared else [_BOOL, _SMALL_INT]
    if dialect.decimal != ",":
        found.append(_SHORT_FLOAT)
    for point in dialect.decimal or ".,":
        found += _numbers(point, declared)
    found += [*_ISO, *(_SERIAL + _DECLARED_JSON if declared else _JSON)]
    for format in _CLEAR_DATES:
        found += _moments(format)
    for format, first in _RIVAL_DATES.items():
        found += _moments(format, ("date", first))
    return found


_USUAL = spellings(Dialect())
_MAY_BE_TYPED = re.compile(r"\s*(?:[-+−－(.,]?\d|[\[{]|-?[Ii]nf|[A-Za-z]{3,9}\s+\d|(?i:true|false))")


@lru_cache(maxsize=8192)
def _is_typed(text: str) -> bool:
    return any(spelling.fits([text]) for spelling in _USUAL) or bool(SHORT_YEAR.fullmatch(text))


def looks_typed(text: str) -> bool:
    """Whether a cell with this text might be read as something other than text."""
    return text in MISSING or bool(_MAY_BE_TYPED.match(text) and _is_typed(text))


def is_iso_moment(text: str) -> bool:
    return text[4:5] == "-" and any(spelling.fits([text]) for spelling in _ISO)
