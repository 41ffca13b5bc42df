"""Reads a sheet of an Excel workbook, row by row."""

import re
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime, time
from itertools import islice
from typing import Any
from xml.etree.ElementTree import iterparse

from openpyxl.cell.text import Text
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils.escape import unescape
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS

from zpage.errors import Error, InvalidValue
from zpage.files.cells import escape
from zpage.files.readers.grid import ROWS_TO_SAMPLE, Row, load_grid
from zpage.files.readers.source import SourceFile, choose_part
from zpage.files.table import FileTable
from zpage.present import as_text


class _Reader(ExcelReader):
    """Leaves escapes such as _x000D_ as they are stored, since openpyxl decodes only some and so makes them ambiguous.

    It has no option for that, so this overrides the step that reads the strings.
    """

    def read_strings(self) -> None:
        node: Any
        if part := self.package.find(SHARED_STRINGS):  # type: ignore[no-untyped-call]
            with self.archive.open(part.PartName[1:]) as strings:
                for _, node in iterparse(strings):
                    if node.tag == f"{{{SHEET_MAIN_NS}}}si":
                        text: Any = Text.from_tree(node)
                        self.shared_strings.append(text.content)
                        node.clear()


def load(source: SourceFile, table: FileTable) -> None:
    table.unit = "row"
    try:
        with closing(_open(source, values=False)) as book:
            title = _choose_sheet(source, book)
            load_grid(source, _rows(source, book[title]), table, ragged=True)
    except (Error, MemoryError):
        raise
    except Exception as error:  # openpyxl has no error class of its own for a malformed workbook
        raise InvalidValue(f"{source.name} is not a readable workbook ({error}). Save it again as xlsx.") from error


def _open(source: SourceFile, values: bool) -> Any:
    reader = _Reader(source.stream, read_only=True, data_only=values, keep_links=False)
    reader.read()
    book: Any = reader.wb
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # some programs state a size that leaves rows out
    return book


def _choose_sheet(source: SourceFile, book: Any) -> str:
    """The named sheet, or else the first that holds a table."""
    if source.dialect.part:
        return choose_part(source.name, [sheet.title for sheet in book.worksheets], source.dialect.part)

    def is_table(sheet: Any) -> bool:
        rows = islice(sheet.iter_rows(values_only=True), ROWS_TO_SAMPLE)
        return sum(len(row) - row.count(None) > 1 for row in rows) > 1

    visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    title: str = next(filter(is_table, visible), visible[0]).title
    if others := [repr(sheet.title) for sheet in visible if sheet.title != title]:
        source.notes.append(f"Read the sheet {title!r}. Choose another with --part: {', '.join(others)}.")
    return title


def _rows(source: SourceFile, sheet: Any) -> Iterator[Row]:
    # openpyxl gives either the formulas or their results. Reading only the results would turn a formula that
    # was never calculated into an empty cell, so a second reader gets them, once a formula has been met.
    results = None
    for number, cells in enumerate(sheet.iter_rows(), 1):
        if any(cell.data_type == "f" for cell in cells):
            results = results or enumerate(_open(source, values=True)[sheet.title].iter_rows(), 1)
            formulas, cells = cells, next(row for at, row in results if at == number)
            for formula, cell in zip(formulas, cells, strict=True):
                uncalculated = formula.data_type == "f" and cell.value is None and cell.data_type != "str"
                if uncalculated and number not in source.dialect.skip:
                    raise InvalidValue(
                        f"{source.name}, row {number}, column {formula.column_letter}: the formula has no "
                        "stored result. Open the workbook in a spreadsheet program and save it."
                    )
        yield number, [_text(cell, source.dialect.decimal or ".") for cell in cells]


def _text(cell: Any, point: str) -> str:
    value = cell.value
    if isinstance(value, str):
        text = unescape(value).encode("utf-16", "surrogatepass").decode("utf-16", "replace") if "_x" in value else value
        return escape(text) if text.startswith("'") else text
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    if isinstance(value, float):
        if not (value.is_integer() and abs(value) < 2**53):
            return repr(value).replace(".", point)
        value = int(value)
    if type(value) is int and re.fullmatch("00+", cell.number_format):
        return str(value).zfill(len(cell.number_format))  # a code, shown with its leading zeros
    return as_text(value)
