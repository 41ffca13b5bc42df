"""What a query returns."""

from collections.abc import Callable
from dataclasses import InitVar, dataclass, field
from typing import Any, Generic, Literal, TypeAlias, TypeVar

from zpage.errors import InvalidQuery
from zpage.values import limits
from zpage.values.fields import brief
from zpage.values.numpy_values import from_numpy

T = TypeVar("T")

#: Where a match starts and ends, as in a slice.
Span: TypeAlias = tuple[int, int]


@dataclass(frozen=True)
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
    #: How many records might belong on this page, but have a value that it needs and that does not fit.
    left_out: int = field(default=0, repr=False, kw_only=True)
    #: If they were asked for: by field, how many of all the matches have each value or fall in each bucket.
    facets: dict[str, dict[Any, int]] | None = field(default=None, repr=False, kw_only=True)
    #: Of a search: whether the matches need all of its words, or any.
    match: Literal["all", "any"] | None = field(default=None, repr=False, kw_only=True)
    #: Of a search: each item's score. Higher is better.
    scores: list[float] | None = field(default=None, repr=False)
    _find_highlights: InitVar[Callable[[], list[dict[str, list[Span]]]] | None] = None

    # These are fields and not properties, so that FastAPI and Pydantic put them into a response.
    #: From 1. After a cursor, the page on which the first item falls.
    number: int = field(default=0, init=False, repr=False)
    #: How many pages of this size the matches fill. 0 if nothing matches.
    pages: int = field(default=0, init=False, repr=False)
    #: Whether any match comes after this page.
    has_next: bool = field(default=False, init=False, repr=False)
    #: Whether this page starts anywhere but at the first match.
    has_previous: bool = field(default=False, init=False, repr=False)
    #: Of a search: for each item, the spans that matched in each field. A list's items are "tags.0" and so on.
    highlights: list[dict[str, list[Span]]] | None = field(default=None, init=False, repr=False, compare=False)

    def __post_init__(self, _find_highlights: Callable[[], list[dict[str, list[Span]]]] | None) -> None:
        vars(self).update(
            number=self.offset // self.size + 1,
            pages=-(-self.total // self.size),
            has_next=self.offset + self.size < self.total,
            has_previous=self.offset > 0,
            _find_highlights=_find_highlights,
        )


def _highlights(page: Any) -> Any:
    """Of a search: for each item, the spans that matched in each field. They are found when first wanted."""
    if "highlights" not in vars(page):
        vars(page)["highlights"] = page._find_highlights and page._find_highlights()
    return vars(page)["highlights"]


setattr(Page, "highlights", property(_highlights))  # noqa: B010 (a type checker would refuse the assignment)


def check_window(number: object, size: object) -> tuple[int, int]:
    """Returns them as Python's own whole numbers."""
    number, size = from_numpy(number), from_numpy(size)
    if type(number) is not int or number < 1:
        raise InvalidQuery(f"Pages count from 1, so there is no page {brief(number)}.")
    if type(size) is not int or not 1 <= size <= limits.PAGE_SIZE:
        raise InvalidQuery(
            f"A page holds from 1 to {limits.PAGE_SIZE:,} records, not {brief(size)}. Iterate to read more."
        )
    return number, size
