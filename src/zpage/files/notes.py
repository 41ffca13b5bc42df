"""Tells the user where a column may not have been read as they meant, and which flag changes that."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date

from zpage.errors import InvalidValue
from zpage.files.cells import MARKERS, MISSING, SHORT_YEAR, Spelling, in_format, looks_typed, spellings, unescape
from zpage.files.dialect import Dialect
from zpage.files.table import QUOTED_MARKERS, Found, TableColumn, or_escaped
from zpage.values.fields import brief

_WITH_UNIT = re.compile(r"\s*-?(?:[$€£¥￥] ?-?[0-9][0-9.,]*|[0-9][0-9.,]*(?: [^\W\d]{1,4}|\s?[$€£¥￥%]))\s*")
_CURRENCY = re.compile("[$€£¥￥]")
_NAME_OF_A_DATE = re.compile(r"(?i)date|birth|born|created|updated|日期|时间")
_YEAR_FIRST = "%y/%m/%d"
_SERIAL_OF_A_DATE = re.compile(r"[2-5][0-9]{4}(?:\.[0-9]+)?")


def column_notes(columns: Sequence[TableColumn], dialect: Dialect) -> list[str]:
    """The notes for the user. Raises if the first row holds units or labels and not data, or a year is in doubt."""
    found: list[str] = []
    text_in_first_row = []
    for column in columns:
        if not column.spelling:
            found += _on_text(column, dialect)
        found += filter(None, [column.assumption])
        found += _on_short_years(column, dialect) if column.spelling else ()
        if column.declared:
            continue
        if column.spelling:
            found += _on_serials(column)
            found += _on_quoted_decimals(column)
        elif spelling := _majority_spelling(column, dialect):
            misfit = (_lenient(column) if dialect.null is None else column).misfit(spelling)
            found += _on_near_miss(column, spelling, misfit)
            if misfit and misfit[0] == 0 and not any(map(str.isdigit, misfit[1])):
                text_in_first_row.append((column, misfit[1]))
        else:
            found += _on_units(column)
    if _are_labels(text_in_first_row, columns):
        column, cell = text_in_first_row[0]
        raise InvalidValue(
            f"{column.where(0)}: with {brief(unescape(cell))} this looks like a row of "
            f"units or labels. Leave it out with --skip {column.table.place(0).split()[-1]}, "
            f"or keep it with {column.type_flag('str')} for each such column."
        )
    return found


def _are_labels(texts: Sequence[object], columns: Sequence[TableColumn]) -> bool:
    """Words above numbers are labels, unless the same row has a proper value in some other column."""
    typed = [column for column in columns if column.spelling]
    if len(texts) < (1 if typed else 2):
        return False
    gaps = {column.table.cell(0, column.name) for column in typed}
    is_alone = sum(column.table.cell(0, column.name) not in ("", *MISSING) for column in columns) == 1
    return gaps <= ({"", *MISSING} if len(texts) > 1 or is_alone else {""})


def _lenient(column: TableColumn) -> TableColumn:
    """The column, with every usual spelling of a missing value read as one."""
    return replace(column, missing=column.missing | MISSING)


def _majority_spelling(column: TableColumn, dialect: Dialect) -> Spelling | None:
    """The spelling that most of a text column has. As text, it will sort in another order."""
    sample = _lenient(column).sample()
    if sum(looks_typed(cell) or any(map(str.isdigit, cell[:12])) for cell in sample) * 2 <= len(sample):
        return None
    candidates = [one for one in spellings(dialect) if one.type != "json" and "list" not in one.type]
    if column.table.from_json:
        candidates = list(map(or_escaped, candidates))
    spelling, share = _lenient(column).likeliest(candidates)
    return spelling if share > 0.5 else None


def _on_near_miss(column: TableColumn, spelling: Spelling, misfit: Found | None) -> Iterator[str]:
    type_name = "datetime" if spelling.type == "instant" else spelling.type
    if not misfit:
        yield f"Column {column.name!r} is text, as it is written. {column.type_flag(type_name)} converts it."
    elif not unescape(misfit[1]).isdigit():  # "007" is meant as text
        yield (
            f"Column {column.name!r} is text, because {column.table.place(misfit[0])} has "
            f"{brief(unescape(misfit[1]))}. To make it {type_name}, correct that, or pass --null or --skip."
        )


def _on_units(column: TableColumn) -> Iterator[str]:
    sample = _lenient(column).sample()
    if sample and all(map(_WITH_UNIT.fullmatch, sample)):
        signs = {"".join(_CURRENCY.findall(cell)) for cells in _lenient(column).distinct() for cell in cells}
        advice = f" {column.type_flag('decimal')} drops the sign." if len(signs) == 1 and all(signs) else ""
        yield f"Column {column.name!r} is text, because values such as {brief(sample[0])} carry a unit.{advice}"


def _on_serials(column: TableColumn) -> Iterator[str]:
    if _NAME_OF_A_DATE.search(column.name) and all(map(_SERIAL_OF_A_DATE.fullmatch, column.sample())):
        flag = column.type_flag("date" if column.type == "int" else "datetime")
        yield f"Column {column.name!r} holds numbers. If they are a spreadsheet's dates, pass {flag}."


def _on_quoted_decimals(column: TableColumn) -> Iterator[str]:
    if column.type == "decimal" and column.sample()[0].startswith("'"):
        yield f"Read the strings in column {column.name!r} as decimals. {column.type_flag('str')} keeps them text."


def _on_short_years(column: TableColumn, dialect: Dialect) -> Iterator[str]:
    """Raises if the order or the century is in doubt."""
    if dialect.date_formats or not (cells := list(filter(SHORT_YEAR.fullmatch, column.sample()[:1]))):
        return
    this_year = date.today().year

    def year_of(cell: str) -> int:
        return 0 if cell in column.missing else int(column.convert([cell])[0].year)

    if any(column.fitting(list(in_format(_YEAR_FIRST)), True)):
        advice = f"Pass --date-format {_YEAR_FIRST!r}, '%d/%m/%y' or '%m/%d/%y'"
        raise column.error(column.find(SHORT_YEAR.fullmatch), f"may have its year first or last. {advice}")
    if found := column.find(lambda cell: year_of(cell) > this_year):
        year = year_of(found[1])
        advice = f"For {year}, name its spelling, such as --date-format '%m/%d/%y'. Otherwise write the years in full"
        raise column.error(found, f"may be in {year} or {year - 100}. {advice}")
    yield (
        f"Read {brief(cells[0])} in column {column.name!r} as {column.convert(cells)[0]}. "
        "Two-digit years are taken to be from 1969 to 2068."
    )


def _on_text(column: TableColumn, dialect: Dialect) -> Iterator[str]:
    for word in sorted(column.holds(MARKERS | (QUOTED_MARKERS & column.missing))) if dialect.null is None else ():
        if word in column.missing:
            yield (
                f"Read {unescape(word)!r} as missing in column {column.name!r}, as the file's other columns do. "
                "--null sets the spellings."
            )
        else:
            yield f"Kept {word!r} as text in column {column.name!r}. --null {word!r} makes it missing."
    padded = [cell for cell in column.sample() if cell != cell.strip(" ")]
    if padded and not (dialect.trim or column.table.from_json):
        yield f"Kept the spaces around {brief(padded[0])} in column {column.name!r}. --trim strips them."
