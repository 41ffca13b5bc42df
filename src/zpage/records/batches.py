"""Rows in the columns that the writing scripts take."""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha1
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
    #: Each row's digest, if the batch has every field that one covers.
    digests: list[int] | None = None

    def as_operation(self) -> dict[str, Any]:
        """See write/actions/store.lua."""
        return {
            "action": "store",
            "ids": self.ids,
            "names": self.names,
            "values": self.values,
            "positions": self.positions,
            "parts": self.parts,
            "extras": self.extras,
            "digests": self.digests,
        }

    def add_digests(self, digested: Sequence[str], vacant: Sequence[str] = ()) -> None:
        """For rows whose id is written too. ``digested`` begins with the id, and no record has those ``vacant``."""
        by_name = {name: [False] * len(self.ids) for name in vacant} | dict(zip(self.names, self.values, strict=True))
        if all(map(by_name.__contains__, digested)):
            self.digests = digests_of([[b""] * len(self.ids), *map(by_name.__getitem__, digested[1:])])

    def write_ids(self, name: str) -> None:
        """The script fills in their texts, since it may be the one to choose them."""
        self.names.insert(0, name)
        self.values.insert(0, [False] * len(self.ids))

    def pick(self, rows: Sequence[int]) -> "Batch":
        if len(rows) == len(self.ids):
            return self

        def pick(column: list[Any]) -> list[Any]:
            return column[rows.start : rows.stop] if isinstance(rows, range) else [column[row] for row in rows]

        values, parts = list(map(pick, self.values)), list(map(pick, self.parts))
        extras, digests = self.extras and pick(self.extras), self.digests and pick(self.digests)
        return Batch(pick(self.ids), self.names, values, self.positions, parts, extras, digests)


def digests_of(columns: Sequence[Sequence[Any]]) -> list[int]:
    """As storage/records.lua makes them, from the digested fields' texts. The id's are empty, or False if absent."""
    filled = [[b"\xfe" if it is False else it for it in column] if not all(column) else column for column in columns]
    texts = map(b"\xff".join, zip(*filled, strict=True))
    return [int.from_bytes(sha1(text, usedforsecurity=False).digest()[:4]) for text in texts]
