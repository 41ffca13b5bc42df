"""What one scan holds of the columns that a client keeps of one partition. It does without NumPy."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from zpage.query.scan.reader import Answer
from zpage.storage.handle import View
from zpage.storage.layout import Partition
from zpage.values.fields import Field
from zpage.wire.effects import Op
from zpage.wire.scripts import Script

if TYPE_CHECKING:
    from zpage.query.scan.columns import Column

SCAN = Script("query.scan.scan")

#: What reading one entry takes, and importing NumPy.
ENTRY_US, _IMPORT_US = 1.3, 100_000
_SLOT_BYTES = 500
#: A column is made anew once this many more rows have changed than it has, which drops the keys that are gone.
_SPARE_CHANGES = 10_000


@dataclass(slots=True)
class _Slot:
    """A column's place in the cache."""

    column: Column | None = None
    #: The time spent on answers that the column would have made quicker. Fetching it is worth as much.
    spent_us: float = 0


def _key(view: View, partition: Partition, position: int) -> tuple[Any, ...]:
    """A replica lags, so it may not have a revision that another server gave."""
    return view.link, partition.base, position


def is_kept(view: View, positions: list[int]) -> bool:
    slots = (view.link.cache.get(_key(view, partition, at)) for partition in view.layout.partitions for at in positions)
    return all(slot and slot.column for slot in slots)


class Holdings:
    def __init__(self, view: View, partition: Partition, fields: Mapping[int, Field]) -> None:
        self.view, self.partition, self.fields = view, partition, fields
        #: By position: the columns, and their revisions when the last request was made.
        self.columns: dict[int, Column] = {}
        self.revisions: dict[int, bytes] = {}
        #: The position and the number of each block that this scan has fetched.
        self.fetched: set[tuple[int, int]] = set()
        self._since: list[bytes] = []
        self._slots: dict[int, _Slot] = {}
        self._sizes: dict[int, int] = {}
        for position in fields:
            slot = self._slots[position] = view.link.cache.get(_key(view, partition, position)) or _Slot()
            if (column := slot.column) and column.changes <= len(column.states) + _SPARE_CHANGES:
                self.columns[position], self._sizes[position] = column, column.size_bytes
                column.users.add(self)

    def is_cold(self) -> bool:
        """Whether it is too soon to begin keeping some column. A process's only query must not pay for later ones."""
        threshold_us = 0 if "numpy" in sys.modules else _IMPORT_US
        return any(slot.spent_us <= threshold_us for at, slot in self._slots.items() if at not in self.columns)

    def spend(self, position: int, us: float, price_us: float | None = None) -> bool:
        """Notes time spent without a column's blocks. Says whether that has reached their price, and starts again."""
        slot = self._slots[position]
        slot.spent_us += us
        if is_paid := price_us is not None and slot.spent_us >= price_us:
            slot.spent_us = 0
        if position not in self.columns:
            self.view.link.cache.put(
                _key(self.view, self.partition, position), slot, slot.column.size_bytes if slot.column else _SLOT_BYTES
            )
        return is_paid

    def request(self) -> dict[str, Any]:
        """The fields of answer.lua that say what it holds."""
        self.revisions = {position: column.revision for position, column in self.columns.items()}
        self._since = list(set(self.revisions.values()))
        return {"positions": list(self.fields), "since": self._since}

    def ask(self, request: dict[str, Any]) -> Op[Answer]:
        """With no filter."""
        return Answer._make((yield from self.view.ask(self.partition, SCAN, {"scan": request})))

    def change(self, position: int, answer: Answer) -> tuple[bytes, bytes] | None:
        """What the answer to the last request has for a column: see ``Answer.changes``."""
        return answer.changes[self._since.index(self.revisions[position])] if position in self.revisions else None

    def keep(self, position: int, column: Column) -> None:
        """After the column was made, copied or changed."""
        size_bytes, earlier = column.size_bytes, self.columns.get(position)
        if column is not earlier:
            if earlier:
                earlier.users.discard(self)
            column.users.add(self)
            self.columns[position] = self._slots[position].column = column
        if column is not earlier or size_bytes != self._sizes[position]:
            self._sizes[position] = size_bytes
            self.view.link.cache.put(
                _key(self.view, self.partition, position), self._slots[position], _SLOT_BYTES + size_bytes
            )

    def release(self) -> None:
        for column in self.columns.values():
            column.users.discard(self)
