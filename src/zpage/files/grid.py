"""Finds the table in a grid of cells, from CSV or a sheet: its header, its rows, and what is neither."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from statistics import mode
from typing import TypeAlias

from zpage.errors import InvalidValue
from zpage.files.marks import unmark
from zpage.files.source import Source
from zpage.files.spellings import MISSING, looks_typed
from zpage.files.table import BATCH_CHARACTERS, BATCH_ROWS, Batch, Table, check_width, shown

Row: TypeAlias = tuple[int, list[str]]

ROWS_TO_SAMPLE = 60
_TOTAL = re.compile(r"(?i)\s*(?:(?:grand )?totals?|sum|summe|gesamt|合计|总计|合計|總計)\s*[:：]?\s*")


def is_blank(cells: Sequence[str]) -> bool:
    return not "".join(cells).strip()


def find_header(sample: Sequence[Row]) -> int:
    """The index, among rows that are not blank, of the first that fills over half of the table's width."""
    usual = mode(len(cells) for _, cells in sample)
    widest = max(_filled(cells) for _, cells in sample if len(cells) <= usual)
    for index, (_, cells) in enumerate(sample):
        # pandas and R leave the column of row labels unnamed.
        if _filled(cells) > widest / 2 or (len(cells) == 2 and not cells[0]):
            return index
    return 0


def load_grid(source: Source, rows: Iterable[Row], table: Table, ragged: bool = False) -> None:
    """``ragged`` rows may leave out their trailing empty cells, as a sheet's do."""
    skip = set(source.dialect.skip)
    rows = (row for row in rows if row[0] not in skip) if skip else iter(rows)
    names, body = _read_header(source, rows, table, ragged)
    check_width(source.name, len(names))
    last: Row | None = None
    for places, batch in _batches(body):
        last = places[-1], batch[-1]
        if set(map(len, batch)) != {len(names)}:
            batch = [_evened(row, len(names), table, ragged) for row in zip(places, batch, strict=True)]
        columns = {}
        for number, (name, cells) in enumerate(zip(names, zip(*batch, strict=True), strict=True), 1):
            if name:
                columns[name] = cells
            elif not is_blank(cells):
                place, cell = next(pair for pair in zip(places, cells, strict=True) if pair[1].strip())
                raise InvalidValue(
                    f"{table.name}, {table.unit} {place}, column {number}: {shown(cell)} has no column name "
                    f"above it. Name the column, or give the header's {table.unit} with --header N."
                )
        table.append(Batch(places, columns))
    if last is None:
        table.append(Batch((), {name: () for name in names if name}))
    elif table.rows > 2 and not source.dialect.keep_total and _is_total(last[1]):
        raise InvalidValue(
            f"{table.name}, {table.unit} {last[0]}: this looks like a row of totals. "
            f"Leave it out with --skip {last[0]}, or store it with --keep-total."
        )


def _read_header(source: Source, rows: Iterator[Row], table: Table, ragged: bool) -> tuple[list[str], Iterator[Row]]:
    given = source.dialect.header
    filled = (row for row in rows if row[0] >= (given or 0) and not is_blank(row[1]))
    sample = list(islice(filled, ROWS_TO_SAMPLE))
    if not sample:
        raise InvalidValue(f"{table.name} is empty{f' from {table.unit} {given} on' if given else ''}.")
    if ragged:
        width = max(len(cells) for _, cells in sample)
        sample = [(place, cells + [""] * (width - len(cells))) for place, cells in sample]
    if given == 0:
        return [f"column{number + 1}" for number in range(len(sample[0][1]))], chain(sample, rows)

    index = 0 if given else find_header(sample)
    place, cells = sample[index]
    body = sample[index + 1 :]
    if not given and (rival := _second_header(sample[index:])):
        raise InvalidValue(
            f"{table.name}: the column names may be in {table.unit} {place} or in {table.unit} {rival}. "
            f"Say which with --header {place} or --header {rival}."
        )
    names = [unmark(cell.strip()) for cell in cells]
    for number in range(len(names) if given else 1):
        if not names[number] and any(not is_blank(cells[number : number + 1]) for _, cells in body):
            names[number] = f"column{number + 1}"
    advice = f"give the header's {table.unit} with --header N (0 for none)"
    seen: set[str] = set()
    for name in filter(None, names):
        if name in seen:
            raise InvalidValue(
                f"{table.name}, {table.unit} {place}: two columns are called {shown(name)}. Rename one, or {advice}."
            )
        seen.add(name)
    if not given and (index or any(map(looks_typed, names))):
        source.notes.append(f"Took {table.unit} {place} as the column names. If it is not, {advice}.")
    while names and not names[-1]:
        names.pop()
    return names, chain(body, rows)


def _second_header(sample: Sequence[Row]) -> int | None:
    """Notes as wide as the table pass for its start. Then comes a gap, a full row of words, and numbers."""
    for (before, first), (place, cells), (_, after) in zip(sample[:10], sample[1:], sample[2:], strict=False):
        if place > before + 1 + "".join(first).count("\n"):
            is_words = _filled(cells) >= _filled(sample[0][1]) and not any(map(looks_typed, cells))
            return place if is_words and any(looks_typed(cell) and cell not in MISSING for cell in after) else None
    return None


def _batches(rows: Iterator[Row]) -> Iterator[tuple[list[int], list[list[str]]]]:
    while True:
        places, batch, room = [], [], BATCH_CHARACTERS
        for place, cells in rows:
            if text := "".join(cells).strip():
                places.append(place)
                batch.append(cells)
                room -= len(text) + 8 * len(cells)
                if room < 0 or len(batch) == BATCH_ROWS:
                    break
        if not batch:
            return
        yield places, batch


def _evened(row: Row, width: int, table: Table, ragged: bool) -> list[str]:
    place, cells = row
    if is_blank(cells[width:]) and (ragged or len(cells) >= width):
        return cells[:width] + [""] * (width - len(cells))
    quoting = f"Quote any cell that holds {table.delimiter!r}, name" if table.delimiter else "Name"
    delimiter = " and the delimiter with --delimiter" if table.delimiter else ""
    raise InvalidValue(
        f"{table.name}, {table.unit} {place}, column {min(len(cells), width) + 1}: the header has {width} "
        f"columns, but this row has {len(cells)}. {quoting} the header's {table.unit} with --header"
        f"{delimiter}, or leave the row out with --skip {place}."
    )


def _filled(cells: Sequence[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def _is_total(cells: Sequence[str]) -> bool:
    label, *rest = (cell for cell in cells if cell.strip())
    return bool(_TOTAL.fullmatch(label) and rest and all(map(looks_typed, rest)))
