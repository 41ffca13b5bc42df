"""What a scan's script answers, and what the readers of a scan are given. It does without NumPy."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from io import BytesIO
from typing import TYPE_CHECKING, Any, NamedTuple

import msgpack

from zpage.indexes.kind import EXPIRY
from zpage.storage.handle import View
from zpage.storage.layout import Partition
from zpage.values.fields import Field

if TYPE_CHECKING:
    from zpage.query.scan.columns import Stretch


class Answer(NamedTuple):
    """One partition's: see answer.lua. Lists of rows are packed, with 4 bytes for each."""

    revision: bytes
    #: Every row that the answer names is below this, unless the request asked for it.
    extent: int
    total: int
    #: The matches, in one of two forms. With neither, they are all the rows, or there was no filter.
    listed: bytes | None
    bitmap: bytes | None
    #: Whether ``entries`` are those of all the matches.
    has_all: bool
    #: For each index that it counted by value: its position, the counts by key in MessagePack, and the time that took.
    counted: list[tuple[int, bytes, int]]
    #: For each revision that was named: the rows that have changed and the revision that they lead to, or None if the
    #: log does not reach back to it.
    changes: list[tuple[bytes, bytes] | None]
    #: Some rows, and the entries of the first of those. A free row's is empty.
    rows: bytes
    entries: list[bytes]
    #: The parts that are stored apart from those entries, each after its entry's place and its own position.
    long_parts: list[tuple[int, int, bytes]]

    def parts(self, view: View, fields: Mapping[int, Field]) -> dict[int, list[Any]]:
        """By position, each entry's part: a key, a list of keys, or False."""
        parts = self.short_parts(view, fields)
        for place, position, part in self.long_parts:
            if position in parts:
                parts[position][place] = _long_list(part) if fields[position].many else part
        return parts

    def short_parts(self, view: View, positions: Iterable[int]) -> dict[int, list[Any]]:
        """The same, for indexes that store no part apart from its entry."""
        length = max(view.schema.indexes[-1].position, EXPIRY)
        try:
            flat = msgpack.unpackb(
                b"\xdd%b%b" % ((length * len(self.entries)).to_bytes(4), b"".join(self.entries)), raw=True
            )
        except ValueError:  # a row is free, or a new index has not reached it
            flat = [part for entry in self.entries for part in _padded(entry, length)]
        return {position: flat[position - 1 :: length] for position in positions}


def _padded(entry: bytes, length: int) -> list[Any]:
    return [*msgpack.Unpacker(BytesIO(entry), raw=True), *[False] * length][:length]


def _long_list(part: bytes) -> list[bytes]:
    """See rows/parts.lua."""
    runs: Iterable[bytes] = msgpack.Unpacker(BytesIO(part[1:]), raw=True, max_buffer_size=len(part))
    return [key for run in runs for key in msgpack.unpackb(run, raw=True)]


class Reader(ABC):
    """Is given each match once. Those of a partition are all as of one instant."""

    #: By position, the indexes that it reads and the field of each.
    fields: dict[int, Field]
    #: Whether it only needs to know how often each key of its one index occurs. It may then get no rows without one.
    by_value = False

    def __init__(self, view: View) -> None:
        self.view = view

    def begin(self, partition: Partition, revision: bytes) -> None:  # noqa: B027 (most readers need not know)
        """Says whose matches come next, and as of when."""

    @abstractmethod
    def take(self, stretch: Stretch) -> None: ...

    def take_parts(self, parts: dict[int, list[Any]], rows: bytes) -> None:
        """Takes a few matches as their entries have them, with their rows packed."""
        from zpage.query.scan.columns import Stretch  # only now, since NumPy is slow to import

        self.take(Stretch.of_parts(self.view, self.fields, parts, rows))

    def take_counts(self, counts: Mapping[bytes, int]) -> None:
        """For a reader that goes ``by_value``: how many matches have each key."""
        from zpage.query.scan.columns import Stretch

        [(position, field)] = self.fields.items()
        self.take(Stretch.of_counts(self.view, position, field, counts))
