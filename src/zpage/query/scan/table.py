"""Gathers some fields of all the matches, and puts the matches in order."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from zpage.indexes.kind import ID
from zpage.indexes.segments.arrays import Array
from zpage.query.scan.columns import Keys, Stretch
from zpage.query.scan.numbers import Numbers, multiplied
from zpage.query.scan.reader import Reader
from zpage.storage.handle import View
from zpage.storage.layout import Partition
from zpage.values.fields import Field


def sorted_fields(view: View, sorts: Sequence[tuple[int, bool]]) -> dict[int, Field]:
    by_position = {index.position: index for index in view.schema.indexes}
    return {position: view.schema.covered(by_position[position])[0] for position, _ in sorts}


class Table(Reader):
    """Of fields that are not lists. It holds about 20 bytes for each match, and 8 more for each field."""

    def __init__(self, view: View, fields: Mapping[int, Field]) -> None:
        super().__init__(view)
        self.fields, self.size = dict(fields), 0
        #: By each partition's number, the instant of its matches.
        self.revisions: dict[int, bytes] = {}
        self._number = 0
        self._rows: list[tuple[int, Array]] = []
        self._pieces: dict[int, list[Any]] = {position: [] for position in fields}

    def begin(self, partition: Partition, revision: bytes) -> None:
        self._number = self.view.layout.partitions.index(partition)
        self.revisions[self._number] = revision

    def take(self, stretch: Stretch) -> None:
        self.size += stretch.size
        self._rows.append((self._number, stretch.rows.astype(np.uint32)))
        for position, pieces in self._pieces.items():
            pieces.append(stretch[position])

    def rows(self) -> tuple[Array, Array]:
        """Each match's partition, by its number, and its row there."""
        numbers, rows = zip(*self._rows, strict=True)
        return np.repeat(np.array(numbers, np.uint16), list(map(len, rows))), np.concatenate(rows)

    def __getitem__(self, position: int) -> Numbers | Keys:
        """With an item for every match, which means nothing where there is no value. There must be some matches."""
        pieces = self._pieces[position]
        if len(pieces) > 1 or isinstance(pieces[0], Keys) or pieces[0].present is not None:
            return _joined_keys(pieces) if isinstance(pieces[0], Keys) else _joined_numbers(pieces)
        return pieces[0]  # type: ignore[no-any-return]

    def order(self, sorts: Sequence[tuple[int, bool]]) -> Array:
        """The places of the matches in that order. Those with no value come last."""
        keys = []
        for position, descends in sorts:
            column = self[position]
            ranks = _ranks(column)
            if position != ID and column.present is not None:
                keys.append(~column.present)
            keys.append(-ranks if descends else ranks)
        return np.lexsort(keys[::-1])


def _joined_numbers(pieces: list[Numbers]) -> Numbers:
    exponent = min(piece.exponent for piece in pieces)
    array = np.concatenate([multiplied(piece.array, 10 ** (piece.exponent - exponent)) for piece in pieces])
    present = _joined_flags([(piece.present, len(piece.array)) for piece in pieces])
    if present is None:
        return Numbers(array, None, exponent)
    whole = np.zeros(len(present), array.dtype)
    whole[present] = array
    return Numbers(whole, present, exponent)


def _joined_keys(pieces: list[Keys]) -> Keys:
    """Each partition has a table of its own, so the result has a new one with the keys that occur."""
    runs: list[list[Keys]] = []
    for piece in pieces:
        runs[-1].append(piece) if runs and runs[-1][0].table is piece.table else runs.append([piece])
    codes, table = [], list[Any]()
    for run in runs:
        places, keys = Keys(np.concatenate([piece.codes for piece in run]), run[0].table, None).used()
        codes.append(places + len(table))
        table += keys
    return Keys(np.concatenate(codes), table, _joined_flags([(piece.present, len(piece.codes)) for piece in pieces]))


def _joined_flags(pieces: list[tuple[Array | None, int]]) -> Array | None:
    if all(flags is None for flags, _ in pieces):
        return None
    return np.concatenate([np.ones(size, bool) if flags is None else flags for flags, size in pieces])


def _ranks(column: Numbers | Keys) -> Array:
    """Numbers that sort as the values do."""
    if isinstance(column, Numbers):
        return np.unique(column.array, return_inverse=True)[1] if column.array.dtype == object else column.array
    rank_of = {key: rank for rank, key in enumerate(sorted(filter(None, set(column.table))))}
    return np.array([rank_of.get(key, 0) for key in column.table]).take(column.codes)
