"""Reads CSV and TSV."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from importlib.util import find_spec, module_from_spec
from itertools import islice
from typing import Any

from zpage.errors import InvalidValue
from zpage.files.cells import MARKERS
from zpage.files.readers.grid import ROWS_TO_SAMPLE, Row, find_header, is_blank, load_grid
from zpage.files.readers.source import LONGEST_LINE, SourceFile
from zpage.files.table import FileTable
from zpage.values.limits import take

#: In the order of preference: a comma is the likeliest of them to be part of a column's name.
_DELIMITERS = "\t;|,"
#: Spreadsheets save a .csv with tabs and semicolons too, but never with bars.
_DELIMITERS_OF_CSV = "\t;,|"
#: The sniffer's time grows with the square of a line's length.
_LONGEST_SNIFFED = 2000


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


def load(source: SourceFile, table: FileTable) -> None:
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
    """Sniffs single lines, down to the header: given rows too, a sniffer is misled by the lists in cells."""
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
