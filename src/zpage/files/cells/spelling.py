"""One way in which a value is spelled in a cell."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any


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
