"""One way in which a value is spelled in a cell."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any


@dataclass(frozen=True)
class Spelling:
    kind: str
    pattern: str
    #: Takes a cell that matches the pattern, and may still refuse it.
    convert: Callable[[str], Any]
    #: A question that other spellings of the same shape answer differently, and this one's answer.
    convention: tuple[str, str] | None = None
    #: What at least one cell must look like, lest a column of "(212)" or "+44" be taken for numbers.
    unindexed: str = ""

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
