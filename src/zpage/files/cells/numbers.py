"""How numbers are spelled. A leading zero, or an integer past 64 bits, makes text of a column: those are codes."""

import math
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import partial
from typing import Any

from zpage.files.cells.spelling import Spelling
from zpage.values import limits

_TO_ASCII = str.maketrans("０１２３４５６７８９．，－−", "0123456789.,--")
_NOT_OF_THE_NUMBER = re.compile(r"[^-+0-9.eE]")
_DIGIT = "[0-9０-９]"
_WHOLE = f"(?:[0０]|[1-9１-９]{_DIGIT}*)"
_INFINITY = "-?(?:[Ii]nf|Infinity)"
_OCTET = "(?:25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
#: Digits with no brackets or plus sign. 192.168.100.200 is an address, though its points could mark thousands.
_BARE_NUMBER = rf"(?!\s*{_OCTET}(?:\.{_OCTET}){{3}}\s*\Z)\s*[-−－]?[.,]?\d.*(?<=\d)\s*"
#: As programs write them.
PLAIN_NUMBER = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+][0-9]{1,3})?"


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
        plus = r"\+" if declared else r"\+(?![0-9]{7})"  # or it is a telephone number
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
