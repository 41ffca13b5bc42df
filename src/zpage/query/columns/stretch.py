"""What a reader of columns is given, and what it has to say of itself."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from zpage.indexes.segments.arrays import Array


@dataclass(slots=True)
class Stretch:
    """Some matches of one partition, as they were at one instant. It has ``cells`` or ``parts``, by position."""

    size: int
    #: Unsigned, read lowest byte first. No cell is zero.
    cells: dict[int, Array] = field(default_factory=dict)
    #: For a column of codes: each code's key, and False for the code of no value, which is the last.
    terms: dict[int, list[Any]] = field(default_factory=dict)
    #: As entries hold them: a key, a list of keys, or False.
    parts: dict[int, list[Any]] = field(default_factory=dict)
    #: For a reader that goes ``by_value``: how many matches each part stands for, if not one.
    weights: list[int] | None = None


class Reader(ABC):
    """Is given each match once, in no order."""

    #: Of the indexes whose parts it wants.
    positions: list[int]
    has_lists = False
    #: Whether it only needs to know how often each key of its one index occurs. It then gets no rows without one.
    by_value = False
    #: For reading by value: the length of all the keys or 0 for whole numbers', how many of the commonest it needs,
    #: and whether it may get a record again under another key.
    key_bytes: int | None = None
    limit: int | None = None
    bears_writes = False

    @abstractmethod
    def take(self, stretch: Stretch) -> None: ...

    def clear(self) -> None:
        """Forgets what it was given. Only a reader that goes ``by_value`` is asked to."""
        raise NotImplementedError
