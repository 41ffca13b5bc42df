"""What a query returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, TypeAlias, TypeVar

from zpage.errors import InvalidQuery
from zpage.values import limits
from zpage.values.fields import brief

T = TypeVar("T")

#: Where a match starts and ends, as in a slice.
Span: TypeAlias = tuple[int, int]


@dataclass(frozen=True, slots=True)
class Page(Generic[T]):
    """One page of a query's matches, with their exact total."""

    items: list[T]
    #: How many records match, on all pages.
    total: int
    #: How many of them come before this page.
    offset: int
    size: int
    #: Give it to ``after`` for the records that follow. The last page has one too.
    next_cursor: str | None = None
    #: Of a search: each item's score. Higher is better.
    scores: list[float] | None = field(default=None, repr=False)
    _find_highlights: Callable[[], list[dict[str, list[Span]]]] | None = field(default=None, repr=False, compare=False)
    _highlights: list[dict[str, list[Span]]] | None = field(default=None, init=False, repr=False, compare=False)

    @property
    def highlights(self) -> list[dict[str, list[Span]]] | None:
        """Of a search: for each item, the spans that matched in each field. A list's items are "tags.0" and so on."""
        if self._find_highlights and self._highlights is None:
            object.__setattr__(self, "_highlights", self._find_highlights())
        return self._highlights

    @property
    def number(self) -> int:
        """From 1. After a cursor, the page on which the first item falls."""
        return self.offset // self.size + 1

    @property
    def pages(self) -> int:
        """How many pages of this size the matches fill. 0 if nothing matches."""
        return -(-self.total // self.size)

    @property
    def has_next(self) -> bool:
        """Whether any match comes after this page."""
        return self.offset + self.size < self.total

    @property
    def has_previous(self) -> bool:
        """Whether this page starts anywhere but at the first match."""
        return self.offset > 0


def check_window(number: object, size: object) -> None:
    if type(number) is not int or number < 1:
        raise InvalidQuery(f"Pages count from 1, so there is no page {brief(number)}.")
    if type(size) is not int or not 1 <= size <= limits.PAGE_SIZE:
        raise InvalidQuery(
            f"A page holds from 1 to {limits.PAGE_SIZE:,} records, not {brief(size)}. Iterate to read more."
        )
