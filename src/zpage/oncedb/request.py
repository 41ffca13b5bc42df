"""What every command's parser uses: readers of single words, OnceDB's key names, and the request that results.

A group's key is its field's index, a colon and the value, as in ``write/groups.lua``.
"""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from zpage.errors import InvalidQuery, InvalidValue
from zpage.keyspace.match import is_number
from zpage.keyspace.names import quoted
from zpage.storage.layout import pack
from zpage.wire.scripts import Script

_INTEGER = re.compile(rb"-?\d{1,19}")


@dataclass(slots=True)
class Request:
    script: Script
    query: dict[str, Any]
    writes: bool = False
    #: Whether it may be too long for one script. If so, it follows ``read/steps.lua``.
    stepwise: bool = False

    def packed(self) -> bytes:
        return pack(self.query)


class KeyNames:
    def __init__(self, name: bytes) -> None:
        if not name:
            raise InvalidQuery("The schema's name is empty.")
        #: What goes before an id to name its record.
        self.prefix = name + b":"
        #: The sorted set of every id.
        self.ids = b"*" + name

    def index(self, field: bytes) -> bytes:
        return self.ids + b"." + field

    def group(self, field: bytes, value: bytes) -> bytes:
        return self.index(field) + b":" + value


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
