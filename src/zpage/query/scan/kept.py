"""Brings the columns that a client keeps to the instant of a scan's matches, and hands those matches to its readers.

A column is as of one revision (see rows/log.lua). Each script of a scan names that revision, and answers with the rows
that have changed since and, if they are few, their entries. The column forgets those rows and takes the entries. If it
then still lacks some matches, the scan fetches them and asks again.

Threads and tasks share a column. A scan changes it in place, under a lock, unless another scan is waiting for an answer
about the same revision. Then it undoes its changes when it has read the column, or works on a copy if they are many.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import numpy as np

from zpage.indexes.segments.arrays import Array, begins_run, rows_of, unpack_bits
from zpage.indexes.tag import CODES
from zpage.query.scan.columns import UNKNOWN, Column, KeyColumn, NumberColumn, Stretch, new_column
from zpage.query.scan.holdings import ENTRY_US, Holdings
from zpage.query.scan.reader import Answer, Reader
from zpage.wire.effects import Blocking, Op
from zpage.wire.link import Call, as_mapping

#: About how many matches a stretch has.
STRETCH_ROWS = 2**16
#: The bytes of blocks that one command fetches, and the blocks that are fetched before the log is read again.
_BYTES_AT_ONCE, _BLOCKS_PER_ROUND = 2**21, 128
_BYTES_PER_US, _ROUND_TRIP_US = 1000, 200
_ROWS_PER_REQUEST = 10_000
#: More changes than this are not undone, so that a column which is always in use moves on too.
_MOST_UNDONE = 200
#: More than this are worked on away from an event loop.
_MANY_ROWS = 300_000


class _Blocks(NamedTuple):
    """Some blocks of one of the server's columns by their numbers, and a tag index's codes."""

    texts: dict[int, bytes]
    codes: dict[bytes, bytes]


def read(holdings: Holdings, answer: Answer, readers: Sequence[Reader]) -> Op[bool]:
    """Gives the answer's matches to the readers. Returns False if writes came between, and a new one is needed."""
    positions, is_new = list(dict.fromkeys(position for reader in readers for position in reader.fields)), True
    while True:
        work = partial(_read_if_known, holdings, positions, answer, is_new, readers)
        lacking = (yield Blocking(work)) if answer.total > _MANY_ROWS else work()
        if not lacking:
            return lacking is not None
        if blocks := _blocks_worth_fetching(holdings, lacking):
            revision = yield from _fetch_blocks(holdings, positions, blocks)
        else:
            revision = yield from _fetch_entries(holdings, positions, _sorted_set(np.concatenate([*lacking.values()])))
        if revision != answer.revision:
            return False
        is_new = False


def _read_if_known(
    holdings: Holdings, positions: list[int], answer: Answer, is_new: bool, readers: Sequence[Reader]
) -> dict[int, Array] | None:
    """By position, the matches that a column lacks. None if the columns are not at the answer's revision."""
    with holdings.view.link.cache.changing, ExitStack() as undoing:
        if is_new:
            _update(holdings, positions, answer, {}, undoing)
        columns = {position: holdings.columns[position] for position in positions}
        if any(column.revision != answer.revision or column.is_torn for column in columns.values()):
            return None
        stretches, lacking = [it for it in _stretches(columns, answer) if it.size], {}
        for position in positions:
            if found := [rows for stretch in stretches if (rows := stretch.unknown_rows(position)) is not None]:
                lacking[position] = np.concatenate(found)
        while stretches and not lacking:
            stretch = stretches.pop(0)  # so that what it has read is freed
            for reader in readers:
                reader.take(stretch)
        return lacking


def _stretches(columns: Mapping[int, Column], answer: Answer) -> Iterator[Stretch]:
    total, extent = answer.total, answer.extent
    if answer.listed is not None:
        yield Stretch(columns, 0, total, np.frombuffer(answer.listed, "<u4").astype(np.intp))
    elif answer.bitmap is None:
        yield from (Stretch(columns, at, min(STRETCH_ROWS, extent - at)) for at in range(0, extent, STRETCH_ROWS))
    else:
        bits, step = np.frombuffer(answer.bitmap, np.uint8), STRETCH_ROWS * extent // total // 8 + 1
        for at in range(0, len(bits), step):
            some = bits[at : at + step]
            # NumPy's nonzero is up to three times as slow when few are set, and rows_of passes over empty bytes first.
            places = rows_of(some) if 9 * total < extent else np.flatnonzero(unpack_bits(some))
            yield Stretch(columns, 8 * at, len(places), places)


def _update(
    holdings: Holdings, positions: list[int], answer: Answer, blocks: Mapping[int, _Blocks], undoing: ExitStack
) -> None:
    """Brings the columns as far towards the answer's revision as its changes go. The caller holds the lock."""
    view, fields = holdings.view, {position: holdings.fields[position] for position in positions}
    parts = answer.parts(view, fields) if answer.entries else None
    rows = np.frombuffer(answer.rows, "<u4", len(answer.entries)).astype(np.intp)
    # The rows that were asked for are past the extent if the partition has been emptied or restored since.
    extent = max(answer.extent, int(rows.max()) + 1) if len(rows) else answer.extent
    for position, field in fields.items():
        column, fetched = holdings.columns.get(position), blocks.get(position)
        change = holdings.change(position, answer)
        if not (column and change) or column.is_torn:
            column, change, fetched = new_column(view, position, field, answer.revision), (b"", answer.revision), None
        elif column.revision != holdings.revisions[position]:
            continue  # another scan has moved it on
        changed, reached = np.frombuffer(change[0], "<u4"), change[1]
        column.make_room(extent)
        if reached != column.revision and len(column.users) > 1:
            if len(changed) > _MOST_UNDONE or reached != answer.revision:
                column = column.copy()
            else:
                undoing.callback(column.undoer(changed))
        column.is_torn = True
        if fetched and reached == answer.revision:
            _put_blocks(column, view.layout.block_rows, view.layout.columns[position].width, answer.extent, fetched)
        column.states[changed] = UNKNOWN
        if parts and reached == answer.revision:
            column.put(rows, parts[position])
        column.revision, column.changes, column.is_torn = reached, column.changes + len(changed), False
        holdings.keep(position, column)


def _put_blocks(column: Column, block_rows: int, width: int, extent: int, blocks: _Blocks) -> None:
    codes = column.translation(blocks.codes) if isinstance(column, KeyColumn) else None
    for number, text in blocks.texts.items():
        first = number * block_rows
        cells = np.frombuffer(text, f"<u{width}", max(0, min(len(text) // width, block_rows, extent - first)))
        if isinstance(column, NumberColumn):
            column.put_cells(first, cells)
        elif isinstance(column, KeyColumn) and codes is not None:
            column.put_codes(first, codes.take(cells))


def _blocks_worth_fetching(holdings: Holdings, lacking: Mapping[int, Array]) -> list[tuple[int, int]]:
    """The position and the number of each. A block cannot hold every value, so a scan fetches none twice."""
    layout, wanted = holdings.view.layout, []
    # An entry has every field, so no block helps with the rows that a field with no blocks lacks.
    from_entries = max((len(rows) for position, rows in lacking.items() if position not in layout.columns), default=0)
    for position, rows in lacking.items():
        if position in layout.columns and len(rows) > 2 * from_entries:
            numbers = np.bincount(rows // layout.block_rows).nonzero()[0].tolist()
            blocks = [(position, number) for number in numbers if (position, number) not in holdings.fetched]
            block_us = layout.block_rows * (2 + layout.columns[position].width) / _BYTES_PER_US
            if blocks and holdings.spend(position, ENTRY_US * len(rows), _ROUND_TRIP_US + block_us * len(blocks)):
                wanted += blocks
    holdings.fetched.update(wanted)
    return wanted


def _fetch_blocks(holdings: Holdings, positions: list[int], wanted: list[tuple[int, int]]) -> Op[bytes]:
    """A script would copy each byte twice more, so plain commands fetch them, and the log then shows what they missed.

    A row that has not changed since the column's revision had the same cell throughout, and its tag the same code.
    """
    view, partition = holdings.view, holdings.partition
    for start in range(0, len(wanted), _BLOCKS_PER_ROUND):
        request, losses = holdings.request(), view.link.losses
        blocks: dict[int, _Blocks] = {}
        for position in dict(some := wanted[start : start + _BLOCKS_PER_ROUND]):
            numbers, texts = [number for at, number in some if at == position], list[bytes | None]()
            at_once = max(1, _BYTES_AT_ONCE // (view.layout.block_rows * view.layout.columns[position].width))
            for first in range(0, len(numbers), at_once):
                keys = [partition.column_key(position, number) for number in numbers[first : first + at_once]]
                texts += yield from view.link.call(Call((b"MGET", *keys), partition.state_key))
            codes, key = {}, b"%b%d:codes" % (partition.base, position)
            if view.layout.columns[position] == CODES:
                codes = as_mapping((yield from view.link.call(Call((b"HGETALL", key), key))))
            blocks[position] = _Blocks({at: text for at, text in zip(numbers, texts, strict=True) if text}, codes)
        answer = yield from holdings.ask(request)
        # After a lost connection, they may have come from a server whose last writes were lost too.
        yield Blocking(partial(_take, holdings, positions, answer, blocks if view.link.losses == losses else {}))
    return answer.revision


def _fetch_entries(holdings: Holdings, positions: list[int], rows: Array) -> Op[bytes]:
    while len(rows):
        some = rows[:_ROWS_PER_REQUEST]
        answer = yield from holdings.ask(holdings.request() | {"rows": some.astype("<u4").tobytes()})
        _take(holdings, positions, answer, {})
        rows = rows[min(len(some), len(answer.entries)) :]
    return answer.revision


def _sorted_set(rows: Array) -> Array:
    rows = np.sort(rows)
    distinct: Array = rows[begins_run(rows)]
    return distinct


def _take(holdings: Holdings, positions: list[int], answer: Answer, blocks: Mapping[int, _Blocks]) -> None:
    with holdings.view.link.cache.changing, ExitStack() as undoing:
        _update(holdings, positions, answer, blocks, undoing)
