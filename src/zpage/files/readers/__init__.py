"""Reads a file of any supported format into a table."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from zpage.extras import require
from zpage.files.dialect import Dialect
from zpage.files.readers import csv, json
from zpage.files.readers.source import Readable, open_source
from zpage.files.table import Table


@contextmanager
def read_table(
    file: Readable, dialect: Dialect, notes: list[str], progress: Callable[[int, int], None]
) -> Iterator[Table]:
    """``progress`` counts the file's bytes."""
    with tempfile.TemporaryFile() as spool:
        with open_source(file, dialect) as source:
            table = Table(spool, source.name, on_append=lambda: progress(*source.position()))
            if source.format == "xlsx":
                from zpage.files.readers import xlsx  # openpyxl is slow to import

                xlsx.load(source, table)
            elif source.format == "parquet":
                require("arrow", "Reading Parquet")
                from zpage.files.readers import parquet

                parquet.load(source, table)
            elif source.format in ("json", "jsonl") or (source.format is None and json.is_json(source)):
                json.load(source, table)
            else:
                csv.load(source, table)
            notes += source.notes
        yield table
