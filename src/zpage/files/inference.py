"""Infers each column's type from all of its cells.

A column gets the narrowest spelling that fits every cell, and is text if none does. Where two spellings fit
and disagree (01/02/2024, 1,234), the file's other columns decide, or else the user is asked.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from zpage.errors import InvalidValue
from zpage.files import cells
from zpage.files.cells import MARKERS, MISSING, SHORT_YEAR, Spelling, escape, looks_typed, spellings, unescape
from zpage.files.dialect import Dialect
from zpage.files.table import DECLARABLE_TYPES, QUOTED_MARKERS, FileTable, Found, TableColumn, or_escaped
from zpage.values.fields import brief
from zpage.values.points import to_point

_UNGROUPED = re.compile("[0-9]{4}")
_CODE = re.compile("[A-Z]{2}")
_NA = frozenset({"NA", escape("NA")})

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
        return [*spellings(dialect), *(cells.OF_JSON if table.from_json else ())]
    if table.from_json and type_name == "json":
        return [or_escaped(cells.ANY_OF_JSON)]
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
