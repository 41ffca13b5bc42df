"""What a kind of index provides so that its segments can be flushed, merged and verified.

A term has a 64-bit id, whose first bits choose one of its segment's buckets. A segment is the fields of one hash, and
perhaps some bitmaps. What they hold is up to the format.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Protocol, Self, TypeVar

from zpage.indexes.segments.manifest import Segment

if TYPE_CHECKING:
    from zpage.indexes.segments.arrays import Array


class Postings(Protocol):
    @property
    def words(self) -> Iterable[Any]:
        """The words among the terms. It may have repeats, and others too."""

    def of_rows(self, first: int, live: Array) -> Self:
        """Only the rows in the bitmap ``live``, which begins at the row ``first``."""

    def of_terms(self, is_wanted: Callable[[Array], Array]) -> Self:
        """Only the terms that ``is_wanted`` flags, given their ids."""

    def checksums(self, first: int, span: int) -> Array:
        """For each of ``span`` rows, a sum over its terms."""


P = TypeVar("P", bound=Postings)
P_co = TypeVar("P_co", bound=Postings, covariant=True)


class Buckets(Protocol[P_co]):
    """Some buckets that were read, and what else must be read to have their postings."""

    @property
    def wanted(self) -> Sequence[bytes | int]:
        """Fields of the segment's hash, and numbers of its bitmaps."""

    def decode(self, fetched: Sequence[bytes]) -> P_co:
        """The postings, given the values of ``wanted``."""


@dataclass(slots=True)
class Encoded:
    #: How many buckets the whole segment has.
    buckets: int
    #: For the segment's hash. A bucket's field is its number.
    fields: list[tuple[bytes, bytes]]
    #: They are numbered on from the segment's last.
    bitmaps: list[bytes]


@dataclass(frozen=True)
class Format(Generic[P]):
    #: The postings of some texts, given their rows in order.
    invert: Callable[[Sequence[str], Sequence[int]], P]
    #: A draft's next part, from the postings of its terms.
    encode: Callable[[Sequence[P], Segment], Encoded]
    #: Takes a segment, the numbers of some of its buckets, and their values.
    open: Callable[[Segment, range, Sequence[bytes]], Buckets[P]]
