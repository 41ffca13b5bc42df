"""Reads the single words of a command: integers, scores, and groups of operators."""

import math
import re
from collections.abc import Collection, Sequence
from typing import Any

from zpage.errors import InvalidQuery, InvalidValue
from zpage.keyspace.match.numbers import is_number
from zpage.keyspace.names import quoted

_INTEGER = re.compile(rb"-?\d{1,19}")


def is_integer(word: bytes) -> bool:
    return _INTEGER.fullmatch(word) is not None and -(2**63) <= int(word) < 2**63


def read_integer(word: bytes) -> int:
    if not is_integer(word):
        raise InvalidQuery(f"{quoted(word)} is not a 64-bit integer.")
    return int(word)


def read_score(word: bytes) -> str:
    """The nearest double, spelled so that every server version takes it."""
    if not is_number(word) or not math.isfinite(float(word)):
        raise InvalidValue(f"{quoted(word)} is not a number that can be a score. Store other values with = or ?.")
    return repr(float(word))


def read_clauses(words: Sequence[bytes], shape: str, operators: Collection[bytes]) -> list[Any]:
    """The words in groups like ``shape``, such as "field operator value". The operator is always second."""
    size = len(shape.split())
    if len(words) % size:
        raise InvalidQuery(f"The last '{shape}' is incomplete.")
    for operator in words[1::size]:
        if operator not in operators:
            raise InvalidQuery(f"{quoted(operator)} is not an operator here. Use {b' '.join(operators).decode()}")
    return list(zip(*[iter(words)] * size, strict=True))
