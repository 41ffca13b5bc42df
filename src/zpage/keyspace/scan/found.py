"""The matches of one step of a scan."""

from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple


class Found(NamedTuple):
    """The keys that a step kept, as parallel lists. A column that was not asked for is empty."""

    keys: list[bytes]
    #: In seconds, and -1 for a key that never expires.
    ttls: list[int]
    types: list[bytes]
    sizes: list[int]
    #: For each key, the value behind each condition. A missing one is false or None.
    values: list[list[Any]]

    def only(self, kept: Sequence[bool]) -> "Found":
        return Found._make(list(compress(column, kept)) for column in self)
