"""Infers each column's type from all of its cells, and notes where that may not be what the user meant.

A column gets the narrowest spelling that fits every cell, and is text if none does. Where two spellings fit
and disagree (01/02/2024, 1,234), the file's other columns decide, or else the user is asked.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date
from typing import NamedTuple

from zpage.errors import InvalidValue
from zpage.files.cells import (
    ANY_OF_JSON,
    MARKERS,
    MISSING,
    OF_JSON,
    SHORT_YEAR,
    Spelling,
    escape,
    in_format,
    looks_typed,
    spellings,
    unescape,
)
from zpage.files.dialect import Dialect
from zpage.files.table import DECLARABLE_TYPES, QUOTED_MARKERS, FileTable, Found, TableColumn, or_escaped
from zpage.values.fields import brief
from zpage.values.points import to_point

_UNGROUPED = re.compile("[0-9]{4}")
_CODE = re.compile("[A-Z]{2}")
_NA = frozenset({"NA", escape("NA")})
_WITH_UNIT = re.compile(r"\s*-?(?:[$€£¥￥] ?-?[0-9][0-9.,]*|[0-9][0-9.,]*(?: [^\W\d]{1,4}|\s?[$€£¥￥%]))\s*")
_CURRENCY = re.compile("[$€£¥￥]")
_NAME_OF_A_DATE = re.compile(r"(?i)date|birth|born|created|updated|日期|时间")
_YEAR_FIRST = "%y/%m/%d"
_SERIAL_OF_A_DATE = re.compile(r"[2-5][0-9]{4}(?:\.[0-9]+)?")

_ADVICE = {
    "decimal": "may be a fraction or a number of thousands. Pass --decimal '.' or --decimal ','",
    "date": "may have its day or its month first. Pass --date-format '%d{0}%m{0}{1}' or '%m{0}%d{0}{1}'",
}
_SHORT_YEAR_ADVICE = "has a two-digit year. Say how to read it, such as --date-format '%y/%m/%d'"
_CODE_ADVICE = "may be a code, or a number with points between its thousands. For a number pass --decimal ','"
_LIST_ADVICE = "may be a fraction or a list. For a fraction pass --decimal ','"


def infer_columns(table: FileTable, dialect: Dialect, declared: Mapping[str, str]) -> list[TableColumn]:
    """``declared`` gives the types that are already known, by column."""
    nulls = MISSING if dialect.null is None else frozenset(dialect.null)
    told = frozenset({"", *(dialect.null or ())})
    if table.from_json:
        told |= set(map(escape, dialect.null or ()))
    columns = [TableColumn(table, name, told, declared=declared.get(name)) for name in table.names]

    evidence: defaultdict[str, set[str]] = defaultdict(set)
    ambiguities = []
    for column in columns:
        type_name = column.declared
        if type_name not in ("str", "json", "list", "bytes"):
            column.missing |= nulls if table.from_json or dialect.null is not None else nulls | QUOTED_MARKERS
            if table.from_json and (type_name or any(map(_is_json_scalar, column.sample()))):
                column.missing |= {"'", *map(escape, nulls)}
        if type_name != "str" and (ambiguity := _choose(column, dialect, evidence)):
            ambiguities.append(ambiguity)
    for ambiguity in ambiguities:
        _decide(ambiguity, evidence)

    # "NA" may be Namibia. In text it means None only where the file's other columns use it so.
    texts = [column for column in columns if not column.spelling]
    markers = nulls & MARKERS if table.from_json or dialect.null is not None else MARKERS | QUOTED_MARKERS
    doubtful = frozenset().union(*(column.holds(markers) for column in texts))
    used = told.union(*(column.holds(doubtful & column.missing) for column in columns if column.spelling))
    for column in texts:
        column.missing = used
        if dialect.null is None and _has_na_as_a_code(column):
            column.missing -= _NA
    return columns


def _has_na_as_a_code(column: TableColumn) -> bool:
    """Whether NA stands among other two-letter codes. If it is both quoted and bare, the bare one means missing."""
    are_codes = column.sample() and column.all_match(lambda cell: cell in _NA or _CODE.fullmatch(cell))
    return bool(are_codes and column.holds(_NA) != _NA)


def _is_json_scalar(cell: str) -> bool:
    """Whether it is a number, a bool or a time. In a column of those, an empty string is a missing value."""
    return cell[0] not in "[{" and (looks_typed(cell) or cell.lstrip("-").isdigit())


class _Ambiguity(NamedTuple):
    """A second spelling that fits a column too, and the first cell that it reads differently."""

    column: TableColumn
    alternative: Spelling
    found: Found


def _choose(column: TableColumn, dialect: Dialect, evidence: defaultdict[str, set[str]]) -> _Ambiguity | None:
    """Sets the column's spelling. If only one convention fits, adds it to ``evidence``, for the other columns."""
    table, type_name = column.table, column.declared
    if not (type_name or column.sample()):
        return None
    candidates = _candidates(table, dialect, type_name)
    chosen = column.spelling = next(column.fitting(candidates, bool(type_name)), None)
    if chosen is None:
        if type_name:
            raise _invalid(column, column.misfit(column.likeliest(candidates)[0]), type_name)
        if column.all_match(SHORT_YEAR.fullmatch):
            raise _ambiguous(column, column.find(SHORT_YEAR.fullmatch), _SHORT_YEAR_ADVICE)
    if chosen and chosen.type == "float" and not (type_name or table.from_json) and _has_trailing_zeros(column, chosen):
        decimals = [one for one in candidates if one.type == "decimal"]
        chosen = column.spelling = next(column.fitting(decimals, False), chosen)
    if chosen is None or chosen.convention is None:
        return None

    question, answer = chosen.convention
    if type_name == "int" and (answer == "," or table.delimiter == ";"):
        candidates += _candidates(table, dialect, "decimal")  # 1.234 may be a wrong value, and not 1234
    alternatives = [one for one in candidates if one.convention and one.convention[0] == question]
    alternative = next(column.fitting([one for one in alternatives if one.convention != chosen.convention], True), None)
    if alternative is None:
        if answer == "," and not (dialect.decimal or table.delimiter in (";", "\t", "|")):
            _expect_clear_commas(column)
        if table.delimiter or answer != ",":  # a comma in a sheet's or JSON's text says nothing of its numbers
            evidence[question].add(answer)
        return None
    found = column.find(lambda cell: cell not in column.missing and chosen.convert(cell) != alternative.convert(cell))
    return _Ambiguity(column, alternative, found) if found else None


def _has_trailing_zeros(column: TableColumn, spelling: Spelling) -> bool:
    """12.50 may be money and 2.10 a section's number, and a float would give neither back as it was written."""
    assert spelling.convention
    return bool(column.find(re.compile(rf"[{spelling.convention[1]}][0-9]+0[-)\s]*\Z").search))


def _expect_clear_commas(column: TableColumn) -> None:
    """Raises if a column fits only with a decimal comma, and nothing else says that the file is European."""
    commas, points = (column.find(re.compile(it).search) for it in ("[,，]", "[.．]"))
    if not column.declared:
        raise _ambiguous(column, commas or points, _LIST_ADVICE if commas else _CODE_ADVICE)
    if points and not column.table.delimiter:
        raise _ambiguous(column, points, _ADVICE["decimal"])


def _candidates(table: FileTable, dialect: Dialect, type_name: str | None) -> list[Spelling]:
    if not type_name:
        return [*spellings(dialect), *(OF_JSON if table.from_json else ())]
    if table.from_json and type_name == "json":
        return [or_escaped(ANY_OF_JSON)]
    candidates = [
        spelling for spelling in spellings(dialect, declared=True) if spelling.type in DECLARABLE_TYPES[type_name]
    ]
    may_be_escaped = table.from_json or type_name in ("json", "list", "bytes", "point")
    return list(map(or_escaped, candidates)) if may_be_escaped else candidates


def _decide(ambiguity: _Ambiguity, evidence: Mapping[str, set[str]]) -> None:
    """Follows the convention of the file's other columns, or raises if they do not show one."""
    column, alternative, found = ambiguity
    assert alternative.convention
    question, alternative_answer = alternative.convention
    answers = evidence[question]
    if alternative_answer == "," and "." in found[1]:
        # 1.234 is a plain number unless something hints at a European file.
        if "," in answers or (column.table.delimiter == ";" and not answers):
            raise _ambiguous(column, found, _ADVICE[question])
    elif question == "decimal" and not answers and "," in found[1] and _has_thousands(column):
        where = f"{brief(found[1])} in column {column.name!r}"
        column.assumption = f"Read {where} as thousands. If it is a fraction, pass --decimal ','."
    elif len(answers) != 1:
        raise _ambiguous(column, found, _ADVICE[question])
    elif alternative_answer in answers:
        if column.declared and alternative.type not in DECLARABLE_TYPES[column.declared]:
            raise _invalid(column, found, column.declared)
        column.spelling = alternative


def _has_thousands(column: TableColumn) -> bool:
    """Whether, in a comma-separated file, some numbers have no comma and all of those are under a thousand."""
    is_small = not (column.all_match(lambda cell: "," in cell) or column.find(_UNGROUPED.search))
    return bool(column.table.delimiter == "," and column.type == "int" and is_small)


def _ambiguous(column: TableColumn, found: Found | None, advice: str) -> InvalidValue:
    assert found
    advice = advice.format("/" if "/" in found[1] else "-", "%y" if SHORT_YEAR.fullmatch(found[1]) else "%Y")
    otherwise = "" if column.declared else f" (or keep the column as text with {column.type_flag('str')})"
    return column.error(found, advice + otherwise)


def _invalid(column: TableColumn, found: Found | None, type_name: str) -> InvalidValue:
    advice = ", name its spelling with --date-format" if type_name.startswith("date") else ""
    fault = f"is not a valid {type_name}"
    try:
        if found and type_name == "point":
            to_point(unescape(found[1]))
    except ValueError as error:
        fault = str(error)
    return column.error(found, f"{fault}. Correct it{advice}, or read it as missing with --null")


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
