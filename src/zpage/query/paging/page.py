"""What a query returns."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from zpage.errors import InvalidQuery
from zpage.values import limits
from zpage.values.fields import brief

T = TypeVar("T")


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
