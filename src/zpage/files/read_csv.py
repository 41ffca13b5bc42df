"""Reads CSV and TSV."""

import csv
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from zpage.errors import InvalidValue
from zpage.files.grid import ROWS_TO_SAMPLE, Row, find_header, is_blank, load_grid
from zpage.files.source import Source
from zpage.files.table import Table

_LONGEST_CELL = 1 << 26
_LONGEST_HEADER = 1 << 14


def load(source: Source, table: Table) -> None:
    # The limit is the process's, and its default of 128 KiB is less than many an article.
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    dialect = source.dialect
    start = max((dialect.header or 1) - 1, 0)
    head = list(islice(source.lines(), start, start + ROWS_TO_SAMPLE))
    delimiter = dialect.delimiter or ("\t" if source.format == "tsv" else _header_delimiter(head))
    first = next((line for line in head if delimiter in line), "")
    settings = {
        "delimiter": delimiter,
        "quoting": csv.QUOTE_MINIMAL if dialect.quotes else csv.QUOTE_NONE,
        "skipinitialspace": first.count(delimiter) == first.count(delimiter + " ") > 0,
    }
    table.delimiter = delimiter
    load_grid(source, _rows(source.name, islice(source.lines(), start, None), start, settings), table)


def _header_delimiter(head: list[str]) -> str:
    """Sniffs single lines, down to the header: given rows too, a sniffer is misled by the lists in cells."""
    for number, line in enumerate(head, 1):
        with suppress(csv.Error):
            delimiter = csv.Sniffer().sniff(line[:_LONGEST_HEADER], ",;\t|").delimiter
            reader = csv.reader(head, delimiter=delimiter)
            rows = [(reader.line_num, cells) for cells in reader if not is_blank(cells)]
            header = rows[find_header(rows) :][:2] if rows else []
            if header and header[0][0] <= number and all(len(cells) > 1 for _, cells in header):
                return delimiter
    return ","


def _rows(name: str, lines: Iterable[str], skipped: int, settings: dict[str, Any]) -> Iterator[Row]:
    reader = csv.reader(lines, strict=True, **settings)
    first = place = skipped + 1
    try:
        for cells in reader:
            yield place, cells
            place = first + reader.line_num
    except csv.Error as error:
        raise InvalidValue(
            f"{name}, line {place}: a quoted cell does not end properly ({error}). "
            'Close it and double any " inside it, or pass --no-quotes if " is ordinary text in this file.'
        ) from None
