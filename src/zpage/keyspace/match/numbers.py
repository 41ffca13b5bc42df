"""Numbers as they are written in stored values and in commands. ``numbers.lua`` accepts the same ones."""

import re

from zpage.errors import InvalidQuery
from zpage.keyspace.names import quoted

_NUMBER = re.compile(rb"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d{1,15})?")
_INFINITY = re.compile(rb"[+-]?inf(inity)?", re.IGNORECASE)


def is_number(text: bytes) -> bool:
    return _NUMBER.fullmatch(text) is not None


def read_bound(word: bytes) -> str:
    """One end of a range of scores, spelled so that every server version takes it."""
    number = word.removeprefix(b"(")
    if not is_number(number) and not _INFINITY.fullmatch(number):
        raise InvalidQuery(f"{quoted(word)} is not a score. Give a number, -inf or +inf, or '(5' to leave 5 out.")
    return ("" if number == word else "(") + repr(float(number))
