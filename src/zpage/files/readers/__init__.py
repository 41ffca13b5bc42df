"""Reads a file of any supported format into a table."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice

from zpage.errors import InvalidValue
from zpage.extras import require
from zpage.files.dialect import Dialect
from zpage.files.readers import grid, json
from zpage.files.readers.source import Readable, SourceFile, open_source
from zpage.files.table import FileTable


@contextmanager
def read_table(
    file: Readable, dialect: Dialect, notes: list[str], progress: Callable[[int, int], None]
) -> Iterator[FileTable]:
    """``progress`` counts the file's bytes."""
    with tempfile.TemporaryFile() as spool:
        with open_source(file, dialect) as source:
            table = FileTable(spool, source.name, on_append=lambda: progress(*source.position()))
            if source.format == "xlsx":
                from zpage.files.readers import xlsx  # openpyxl is slow to import

                xlsx.load(source, table)
            elif source.format == "parquet":
                require("arrow", "Reading Parquet")
                from zpage.files.readers import parquet

                parquet.load(source, table)
            elif line := _code_fence(source):
                raise InvalidValue(f"{source.name}, line {line}: ``` is a Markdown code fence. Remove both of them.")
            elif source.format in ("json", "jsonl") or (source.format is None and json.is_json(source)):
                json.load(source, table)
            else:
                grid.load_csv(source, table)
            notes += source.notes
        yield table


def _code_fence(source: SourceFile) -> int | None:
    """The line of a Markdown code fence, as in text copied from a README. A fence inside a quoted cell is text."""
    for number, line in enumerate(islice(source.lines(4096), 10), 1):
        if line.startswith("```") and number not in source.dialect.skip and number >= (source.dialect.header or 0):
            return number
        if '"' in line:
            break
    return None
