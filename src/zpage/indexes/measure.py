"""A number that a client works out for each row from its part, such as its distance from a place.

It gives an order that no index can store, since it depends on the query. The index only has to find the rows whose
number may be within some ``reach``, and query/measuring does the rest. A part is two doubles.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

from zpage.indexes.nodes import Leaf, Node

if TYPE_CHECKING:
    from zpage.indexes.segments.arrays import Array

#: Separates the field from the argument in an order such as ``location@59.91,10.75``.
FROM = "@"
#: The least and the greatest of a part's first number, and then of its second.
Box: TypeAlias = tuple[float, float, float, float]


class Measure(ABC):
    #: Its index's, and where its measure.lua is.
    position: int
    folder: ClassVar[str]
    #: What measure.lua needs to find every row.
    everything: ClassVar[Any]
    #: The least reach that is worth a round trip.
    least_reach: ClassVar[float]
    #: Whether it is only for the rows that meet a condition.
    is_confined: bool = False

    @abstractmethod
    def __str__(self) -> str:
        """Its argument in one spelling, which ties a cursor to it."""

    def confined_to(self, condition: Node) -> Self | None:
        """The measure of only the rows that meet a condition, if it can tell them by their parts."""
        return None

    @abstractmethod
    def request(self, reach: float) -> Any:
        """What measure.lua needs to find at least the rows whose value is up to ``reach``, which may be infinite."""

    @abstractmethod
    def boxes(self, reach: float) -> list[Box]:
        """Some boxes that hold the parts of those rows."""

    @abstractmethod
    def values(self, firsts: Array, seconds: Array) -> Array:
        """Each part's value, which is finite and not negative, or NaN if it fails the condition."""


class MeasuredLeaf(Leaf, ABC):
    """A condition whose rows the client finds by a measure, when they are too many for one script."""

    @abstractmethod
    def measure(self) -> Measure:
        """Any measure that is confined to the condition's rows."""
