"""The options that say how a file is written."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal, get_args

from zpage.errors import InvalidQuery

FileFormat = Literal["csv", "tsv", "json", "jsonl", "xlsx", "parquet"]


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """What a file cannot say for itself. Whatever is left as None is worked out from its name and content."""

    format: FileFormat | None = None
    encoding: str | None = None
    delimiter: str | None = None
    #: Whether ``"`` quotes a cell. Some tab-separated files use it as ordinary text.
    quotes: bool = True
    #: The sheet of a workbook, the member of a zip, or the key of a JSON object, that holds the rows.
    part: str | None = None
    #: The line of the column names, from 1, or 0 if there are none.
    header: int | None = None
    #: Lines to leave out.
    skip: Collection[int] = ()
    #: Whether a last row that looks like a row of totals is data.
    keep_total: bool = False
    #: Whether a row of CSV may have fewer or more cells than the header.
    ragged: bool = False
    #: The spellings of a missing value, besides an empty cell.
    null: Collection[str] | None = None
    decimal: Literal[".", ","] | None = None
    #: ``strptime`` formats, tried before the usual spellings.
    date_formats: Sequence[str] = ()
    #: Whether to strip the spaces around text.
    trim: bool = False

    def __post_init__(self) -> None:
        if self.format not in (None, *get_args(FileFormat)):
            raise InvalidQuery(f"Unknown format {self.format!r}. Use one of {', '.join(get_args(FileFormat))}.")
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise InvalidQuery(f"The delimiter must be one character such as ';', not {self.delimiter!r}.")
        if self.decimal not in (None, ".", ","):
            raise InvalidQuery(f"The decimal mark must be '.' or ',', not {self.decimal!r}.")
        if self.header is not None and not 0 <= self.header < 2**60:
            raise InvalidQuery("The header's line counts from 1. Give 0 for a file with no header.")
        if isinstance(self.null, str) or isinstance(self.date_formats, str):
            raise InvalidQuery("null and date_formats each take a list of strings.")
        for format in self.date_formats:
            _check_date_format(format)
        try:
            "".encode(self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise InvalidQuery(
                f"Unknown encoding {self.encoding!r}. Common ones are utf-8, gb18030, cp1252 and shift_jis."
            ) from None


def _check_date_format(format: str) -> None:
    moment = datetime(2001, 1, 1, tzinfo=UTC)
    try:
        year = datetime.strptime(moment.strftime(format), format).year
    except (ValueError, re.error):
        raise InvalidQuery(f"Cannot read the date format {format!r}. Write it like %d/%m/%Y.") from None
    if year != moment.year:
        raise InvalidQuery(f"The date format {format!r} has no year, so every date would be in {year}. Add %Y.")
