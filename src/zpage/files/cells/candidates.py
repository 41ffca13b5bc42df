"""Which spellings are tried on a column, and in what order. Numbers and dates have modules of their own."""

import json
import re
from base64 import urlsafe_b64decode
from collections.abc import Callable
from decimal import Decimal
from functools import cache, partial
from typing import Any

from zpage.files.cells.dates import DECLARED_DATES, ISO, SHORT_YEAR, USUAL_DATES, in_format
from zpage.files.cells.numbers import (
    ANY_INT,
    PLAIN_NUMBER,
    SHORT_FLOAT,
    SMALL_INT,
    number_spellings,
    to_exact_float,
    to_int,
    to_nested_number,
)
from zpage.files.cells.spelling import Spelling
from zpage.files.dialect import Dialect
from zpage.values.points import to_point

#: Spellings of a missing value: those that programs write, and those that are also everyday text.
MARKERS = frozenset({"NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "\\N"})
MISSING = MARKERS | {" ", "-", "None"}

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

#: JSON's own numbers are never codes, and it carries a Decimal or an infinity as a string.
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


#: For a field of any JSON value. A string stays one, even if its text is JSON too.
ANY_OF_JSON = Spelling("json", "(?s:.*)", _to_value_of_json)

#: For existing hashes. They are not rewritten, so only spellings that a collection can read as stored will do.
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
