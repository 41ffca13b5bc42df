"""Reads CSV and TSV, and finds the header and the rows in any grid of cells, such as a sheet."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from importlib.util import find_spec, module_from_spec
from itertools import chain, count, islice
from statistics import median_high, mode
from typing import Any, TypeAlias

from zpage.errors import InvalidValue
from zpage.files.cells import MARKERS, MISSING, looks_typed, unescape
from zpage.files.readers.source import LONGEST_LINE, SourceFile
from zpage.files.table import FileTable, batches
from zpage.values.fields import brief
from zpage.values.limits import take

Row: TypeAlias = tuple[int, list[str]]

ROWS_TO_SAMPLE = 60
_TOTAL = re.compile(r"(?i)\s*(?:(?:grand )?totals?|sum|summe|gesamt|合计|总计|合計|總計)\s*[:：]?\s*")
#: In the order of preference. A comma comes last, because it is the likeliest to be part of a column's name.
_DELIMITERS = "\t;|,"
#: Spreadsheets save a .csv with tabs and semicolons too, but never with bars.
_DELIMITERS_OF_CSV = "\t;,|"
#: The sniffer's time grows with the square of a line's length.
_LONGEST_SNIFFED = 2000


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


def load_grid(source: SourceFile, rows: Iterable[Row], table: FileTable, ragged: bool = False) -> None:
    """``ragged`` rows may be shorter or longer than the header, as a sheet's are."""
    dialect, skip = source.dialect, set(source.dialect.skip)
    ragged |= dialect.ragged
    rows = (row for row in rows if "".join(row[1]).strip() and row[0] not in skip)
    header, names, body = _read_header(source, rows, table, ragged)
    last: Row | None = None
    for places, batch in batches(body, list):
        last = places[-1], batch[-1]
        if dialect.header is None and len(names) > 1 and header[1] in batch:
            again = [place for place, cells in zip(places, batch, strict=True) if cells == header[1]]
            raise InvalidValue(
                f"{table.name}, {table.unit} {again[0]}: this repeats the column names. Leave it out with "
                f"{' '.join(f'--skip {place}' for place in again[:20])}, or store it with --header {header[0]}."
            )
        if set(map(len, batch)) != {len(names)}:
            batch = _fit_to_width(list(zip(places, batch, strict=True)), header[0], names, table, ragged)
        columns = {}
        for at, cells in enumerate(zip(*batch, strict=True)):
            if not names[at] and not is_blank(cells):
                names[at] = _unused(f"column{at + 1}", names)
                place, cell = next(pair for pair in zip(places, cells, strict=True) if pair[1].strip())
                if at:  # pandas and R leave the column of row labels unnamed
                    source.notes.append(f"Kept {brief(cell)} in {table.unit} {place} as {names[at]}: it has no name.")
            if names[at]:
                columns[names[at]] = tuple(map(str.strip, cells)) if dialect.trim else cells
        table.check_width(len(columns))
        table.append(places, columns)
    if last is None:
        table.append((), {name: () for name in names if name})
    elif table.rows > 2 and not dialect.keep_total and _is_total(last[1]):
        raise InvalidValue(
            f"{table.name}, {table.unit} {last[0]}: this looks like a row of totals. "
            f"Leave it out with --skip {last[0]}, or store it with --keep-total."
        )


def _read_header(
    source: SourceFile, rows: Iterator[Row], table: FileTable, ragged: bool
) -> tuple[Row, list[str], Iterator[Row]]:
    """The header's row, the names in it, and the rows below."""
    given = source.dialect.header
    sample = list(take((row for row in rows if row[0] >= (given or 0)), ROWS_TO_SAMPLE))
    if not sample:
        raise InvalidValue(f"{table.name} is empty{f' from {table.unit} {given} on' if given else ''}.")
    if ragged:
        width = max(len(cells) for _, cells in sample)
        sample = [(place, cells + [""] * (width - len(cells))) for place, cells in sample]
    if given == 0:
        return (0, []), [f"column{number + 1}" for number in range(len(sample[0][1]))], chain(sample, rows)

    index = 0 if given else find_header(sample)
    place, cells = sample[index]
    body = sample[index + 1 :]
    alternative = _header_above(sample, index) or _narrower_header(sample, index) or _second_header(sample[index:])
    if alternative and not given:
        first, second = sorted([place, alternative])
        raise InvalidValue(
            f"{table.name}: the column names may be in {table.unit} {first} or in {table.unit} {second}. "
            f"Say which with --header {first} or --header {second}."
        )
    names = [unescape(cell.strip()) for cell in cells]
    table.check_width(_filled(names))
    advice = f"give the header's {table.unit} with --header N (0 for none)"
    seen: set[str] = set()
    for at, name in enumerate(names):
        if name and name in seen:
            names[at] = _unused(name, names)
            source.notes.append(f"Two columns are called {brief(name)}, so one is kept as {brief(names[at])}.")
        seen.add(name)
    if not given and (index or any(map(looks_typed, names))):
        source.notes.append(f"Took {table.unit} {place} as the column names. If it is not, {advice}.")
    return sample[index], names, chain(body, rows)


def _unused(name: str, names: Sequence[str]) -> str:
    return next(it for it in chain([name], (f"{name}_{number}" for number in count(2))) if it not in names)


def _header_above(sample: Sequence[Row], index: int) -> int | None:
    """If the chosen header is all numbers, the row above may be the real one. Returns the place of that row."""
    return sample[index - 1][0] if index and all(map(looks_typed, sample[index][1])) else None


def _narrower_header(sample: Sequence[Row], index: int) -> int | None:
    """The place of an earlier row that is as wide as most rows. The chosen header may be data with stray cells."""
    widths = [_width(cells) for _, cells in sample]
    usual = median_high(widths[index + 1 :] or [2])
    spanning = (place for place, cells in sample[:index] if _filled(cells) >= usual)
    return next(spanning, None) if usual < widths[index] else None


def _second_header(sample: Sequence[Row]) -> int | None:
    """The place of a row of words after a blank line and before numbers. The rows above it may be only notes."""
    for (before, first), (place, cells), (_, after) in zip(sample[:10], sample[1:], sample[2:], strict=False):
        if place > before + 1 + "".join(first).count("\n"):
            is_words = _filled(cells) >= _filled(sample[0][1]) and not any(map(looks_typed, cells))
            return place if is_words and any(looks_typed(cell) and cell not in MISSING for cell in after) else None
    return None


def _fit_to_width(rows: list[Row], header: int, names: list[str], table: FileTable, ragged: bool) -> list[list[str]]:
    """Pads or cuts the rows' cells to one for each name, and adds blank names for the longer rows if it may."""
    named = _width(names)
    for place, cells in rows:
        if ragged and not is_blank(cells[len(names) :]):
            names += [""] * (len(cells) - len(names))
        elif not ragged and len(cells) != len(names) and (len(cells) < named or not is_blank(cells[named:])):
            raise InvalidValue(
                f"{table.name}, {table.unit} {place}, column {min(len(cells), named) + 1}: the header has {named} "
                f"columns, but this row has {len(cells)}. Quote any cell that holds {table.delimiter!r}, name the "
                "header's line with --header and the delimiter with --delimiter, or keep such rows with "
                f"--ragged --header {header}."
            )
    return [cells[: len(names)] + [""] * (len(names) - len(cells)) for _, cells in rows]


def _width(cells: Sequence[str]) -> int:
    """The number of cells up to the last one that is filled."""
    return max((at for at, cell in enumerate(cells, 1) if cell.strip()), default=0)


def _filled(cells: Sequence[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def _is_total(cells: Sequence[str]) -> bool:
    label, *rest = (cell for cell in cells if cell.strip())
    return bool(_TOTAL.fullmatch(label) and rest and all(map(looks_typed, rest)))


def _own_parser() -> Any:
    """A second copy of the module behind ``csv.reader``, with a limit on the length of a cell that is ours alone.

    The default of 128 KiB is less than many an article, and ``csv.field_size_limit`` raises it for the whole program.
    """
    spec = find_spec(csv.reader.__module__)
    assert spec and spec.loader
    parser = module_from_spec(spec)
    spec.loader.exec_module(parser)
    parser.field_size_limit(LONGEST_LINE)
    return parser


_PARSER = _own_parser()


def load_csv(source: SourceFile, table: FileTable) -> None:
    dialect = source.dialect
    start = max((dialect.header or 1) - 1, 0)
    head = list(take(islice(source.lines(), start, None), ROWS_TO_SAMPLE, len))
    is_tabbed = source.format == "tsv" and any("\t" in line for line in head)
    usual = "\t" if source.format == "tsv" else ","
    delimiter = dialect.delimiter or (not is_tabbed and _sniff(head, source)) or usual
    names = [cell for _, cells in _from_header(head, delimiter)[:1] for cell in cells[1:] if cell]
    is_spaced = bool(names) and all(name.startswith(" ") for name in names)
    settings = {
        "delimiter": delimiter,
        "quoting": csv.QUOTE_MINIMAL if dialect.quotes else csv.QUOTE_NONE,
        "skipinitialspace": is_spaced,
    }
    table.delimiter = delimiter
    lines: Iterable[str] = islice(source.lines(), start, None)
    if dialect.quotes and dialect.null is None:
        lines = map(partial(_quoted_marker(delimiter, is_spaced).sub, "\"'"), lines)
    load_grid(source, _rows(source.name, lines, start, settings), table)


def _quoted_marker(delimiter: str, is_spaced: bool) -> re.Pattern[str]:
    """Finds the quote that opens a cell such as "NA", to escape it. R quotes text, and leaves a missing value bare."""
    edge = re.escape(delimiter)
    starts_cell = f'(?<![^{edge}]")' + f'|(?<={edge} ")' * is_spaced
    return re.compile(rf'"(?:{starts_cell})(?=(?:{"|".join(map(re.escape, MARKERS))})"(?![^{edge}\r\n]))')


def _sniff(head: list[str], source: SourceFile) -> str | None:
    """Finds the delimiter from single lines, down to the header. Lists in the rows' cells would mislead the sniffer."""
    sniffer, from_header = csv.Sniffer(), cache(partial(_from_header, head))
    delimiters = _DELIMITERS_OF_CSV if source.format == "csv" else _DELIMITERS
    for number, line in enumerate(head, 1):
        # On one line every delimiter fits equally well, and this attribute is the only way to break the tie.
        sniffer.preferred = sorted(delimiters, key=line.count, reverse=True)
        with suppress(csv.Error):
            delimiter = sniffer.sniff(line[:_LONGEST_SNIFFED], _DELIMITERS).delimiter
            rows = from_header(delimiter)
            if rows and rows[0][0] <= number and all(len(cells) > 1 for _, cells in rows):
                if delimiter == "," and min((len(cells) for _, cells in from_header("|")), default=0) > 1:
                    source.notes.append("Split the cells at commas. For bars, pass --delimiter '|'.")
                return delimiter
    return None


def _from_header(head: list[str], delimiter: str) -> list[Row]:
    """The header and the row after it, if this is the delimiter."""
    reader, rows = _PARSER.reader(head, delimiter=delimiter), list[Row]()
    with suppress(_PARSER.Error):
        rows.extend((reader.line_num, cells) for cells in reader if not is_blank(cells))
    return rows[find_header(rows) :][:2] if rows else []


def _rows(name: str, lines: Iterable[str], skipped: int, settings: dict[str, Any]) -> Iterator[Row]:
    reader = _PARSER.reader(lines, strict=True, **settings)
    first = place = skipped + 1
    try:
        for cells in reader:
            yield place, cells
            place = first + reader.line_num
    except _PARSER.Error as error:
        raise InvalidValue(
            f"{name}, line {place}: a quoted cell does not end properly ({error}). "
            'Close it and double any " inside it, or pass --no-quotes if " is ordinary text in this file.'
        ) from None
