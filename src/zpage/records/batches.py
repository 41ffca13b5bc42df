"""Rows in the columns that the writing scripts take."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(slots=True)
class Batch:
    """Rows in columns. False stands for None, which a Lua array cannot hold."""

    #: Each row's id key, or False for an automatic id.
    ids: list[Any]
    names: list[str]
    values: list[list[Any]]
    positions: list[int]
    parts: list[list[Any]]
    #: For a copy, what else each row's hash holds.
    extras: list[Any] | None = None

    def as_request(self) -> dict[str, Any]:
        return {
            "ids": self.ids,
            "names": self.names,
            "values": self.values,
            "positions": self.positions,
            "parts": self.parts,
            "extras": self.extras,
        }

    def write_ids(self) -> None:
        """The script fills in their texts, since it may be the one to choose them."""
        self.names.insert(0, "id")
        self.values.insert(0, [False] * len(self.ids))

    def pick(self, rows: Sequence[int]) -> "Batch":
        if len(rows) == len(self.ids):
            return self
        ids, *columns = (
            column[rows.start : rows.stop] if isinstance(rows, range) else [column[row] for row in rows]
            for column in (self.ids, *self.values, *self.parts)
        )
        values, parts = columns[: len(self.names)], columns[len(self.names) :]
        return Batch(ids, self.names, values, self.positions, parts, self.extras and [self.extras[row] for row in rows])
