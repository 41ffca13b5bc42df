"""Streams the records of a query as CSV, JSON Lines, JSON or Parquet."""

import csv
import gzip
import os
import secrets
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, Any, Literal, TypeAlias, TypeVar, get_args

from pydantic_core import to_json

from zpage.api.query import Query
from zpage.errors import InvalidQuery, InvalidValue
from zpage.extras import require
from zpage.files.cells import escape, looks_typed
from zpage.present import as_text
from zpage.storage.forms import FORMS, form_of
from zpage.transfer.extraction import Extraction, Found
from zpage.values import types
from zpage.values.fields import Field
from zpage.values.limits import batched
from zpage.wire.effects import Emit, Stream

Row = Mapping[str, Any]

T = TypeVar("T")

ExportFormat: TypeAlias = Literal["csv", "jsonl", "json", "parquet"]

_SUFFIXES: dict[str, ExportFormat] = {
    "": "csv",
    ".txt": "csv",
    ".csv": "csv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".parquet": "parquet",
}
_ROWS_AT_ONCE = 1000
_PARQUET_ROWS, _PARQUET_GROUP_BYTES = 10_000, 16 * 2**20


def export_lines(
    query: Query[Any], format: ExportFormat = "csv", progress: Callable[[int, int], None] | None = None
) -> Iterator[str]:
    """The text of the file, a record at a time. A bad query raises at once, before any text.

    If a hash does not fit the schema, ``UnfitRecords`` is raised at the end.
    """
    if format == "parquet":
        raise InvalidQuery("Parquet is not text. Write it to a file, with --output or export_file.")
    _check_format(format)
    return Export(query, progress).lines(format)


def export_file(
    query: Query[Any],
    path: str | os.PathLike[str],
    format: ExportFormat | None = None,
    *,
    bom: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> int:
    """Writes the matches, and returns how many. An old file is replaced only by a complete one.

    The format follows the name, which may end in ``.gz``. Excel needs ``bom`` to read a CSV as UTF-8.
    """
    path = Path(path)
    is_packed = path.suffix.lower() == ".gz"
    format = format or _SUFFIXES.get(Path(path.stem if is_packed else path).suffix.lower())
    if not format:
        raise InvalidQuery(f"Cannot tell the format of {path}. End its name in .csv, .jsonl, .json or .parquet.")
    _check_format(format)
    export = Export(query, progress)
    try:
        with _replacing(path) as file, gzip.GzipFile(path.stem, "wb", 6, file) if is_packed else file as out:
            if format == "parquet":
                _write_parquet(export.rows(), export.fields, out)
            else:
                out.writelines(map(str.encode, chain(["\ufeff"] * bom, export.lines(format))))
    except OSError as error:
        raise InvalidValue(f"Cannot write {path}: {error.strerror}.") from error
    return export.count


def _check_format(format: str) -> None:
    if format not in get_args(ExportFormat):
        raise InvalidQuery(f"Cannot export as {format!r}. Choose csv, jsonl, json or parquet.")
    if format == "parquet":
        require("arrow", "Writing Parquet")


class Export:
    """A query's matches, with the fields that the schema does not name. Making one raises if the query is bad."""

    def __init__(self, query: Query[Any], progress: Callable[[int, int], None] | None = None) -> None:
        self._query, self._progress = query, progress or (lambda done, total: None)
        self._extraction = extraction = Extraction(query._handle, query._spec)
        query._driver.run(extraction.begin())
        self._schema = extraction.handle.view.schema
        self.fields = [self._schema.field(name).called(name) for name in extraction.names]
        #: How many rows it has given.
        self.count = 0

    def rows(self) -> Iterator[Row]:
        return self._then_finish(self._counted())

    def lines(self, format: str) -> Iterator[str]:
        if format != "csv":
            return self._then_finish((jsonl_lines if format == "jsonl" else _json_lines)(self._counted()))
        columns = dict.fromkeys(self._extraction.names)
        if self._schema.adopted and not self._query._spec.only:  # any record may have fields of its own
            columns |= dict.fromkeys(chain.from_iterable(self._read()))
        as_json = [field.name for field in self.fields if field.type is types.JSON]
        return self._then_finish(csv_lines(_within_header(self._counted(), set(columns)), list(columns), as_json))

    def _then_finish(self, items: Iterable[T]) -> Iterator[T]:
        """The error about records that were left out comes last, when the text of all the others is complete."""
        yield from items
        self._query._driver.run(self._extraction.finish())

    def _counted(self) -> Iterator[Row]:
        for row in self._read():
            self.count += 1
            if self.count % _ROWS_AT_ONCE == 0:
                self._progress(self.count, self._extraction.total)
            yield row
        self._progress(self.count, self.count)

    def _read(self) -> Iterator[Row]:
        return self._query._driver.stream(self._extraction.read(self._emit))

    def _emit(self, found: Found) -> Stream[Row]:
        form, id_name = form_of(self._schema), self._schema.id_name.encode()
        for row, remainder in found:
            for field, value in remainder.fields:
                name = "source_id" if field == b"id" else field.decode(errors="backslashreplace")
                while name in row:
                    name += "_"
                row[name] = (FORMS["hash"] if field == id_name else form).value_of(value)  # an id comes as its text
        yield Emit([row for row, _ in found])


def _within_header(rows: Iterable[Row], names: set[str]) -> Iterator[Row]:
    for row in rows:
        if not names.issuperset(row):
            raise InvalidValue(
                f"Record {row['id']!r} has a field that the CSV has no column for: {min(row.keys() - names)}. "
                "Export it as jsonl, or choose the fields with --only."
            )
        yield row


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    if path.exists() and not path.is_file():  # a pipe or a device
        with path.open("wb") as file:
            yield file
        return
    path = path.resolve()
    unfinished = path.with_name(f".zpage-{secrets.token_hex(8)}")
    try:
        with unfinished.open("xb") as file:
            if path.exists():
                shutil.copymode(path, unfinished)
            yield file
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


class _Echo:
    """Makes ``csv.writer`` return each line."""

    write = str


def csv_lines(rows: Iterable[Row], columns: Sequence[str], as_json: Collection[str] = ()) -> Iterator[str]:
    """``as_json`` names the columns that hold any JSON value, where even a string is written as JSON."""
    line = csv.writer(_Echo).writerow
    yield line([escape(column, typed_too=False) for column in columns])
    plainly_text: set[str] = set()
    for batch in batched(rows, _ROWS_AT_ONCE):
        cells = []
        for column in columns:
            values = [row.get(column) for row in batch]
            if column in as_json:
                cells.append(["" if value is None else _json(value) for value in values])
                continue
            if any(isinstance(value, str) and value and not looks_typed(value) for value in values):
                plainly_text.add(column)
            doubtful = column not in plainly_text
            cells.append([escape(one, doubtful) if isinstance(one, str) else _cell(one) for one in values])
        yield from map(line, zip(*cells, strict=True))


def jsonl_lines(rows: Iterable[Row]) -> Iterator[str]:
    return (_json(row) + "\n" for row in rows)


def _json_lines(rows: Iterable[Row]) -> Iterator[str]:
    """One JSON list, with a record on each line."""
    held = None
    yield "[\n"
    for row in rows:
        if held:
            yield held + ",\n"
        held = _json(row)
    yield f"{held}\n]\n" if held else "]\n"


def _json(value: Any) -> str:
    return to_json(value, bytes_mode="base64", inf_nan_mode="strings").decode()


def _cell(value: Any) -> Any:
    if value is None or type(value) is int:
        return value
    text = as_text(value)
    return escape(text) if isinstance(value, bytes) else text


def _write_parquet(rows: Iterable[Any], fields: Sequence[Field], file: Any) -> None:
    """The batches wait in a temporary file, because the columns and their widths are known only after the last row."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    from zpage.query.frames import conform, to_batch, widest

    with tempfile.TemporaryFile() as spool:
        stored, known = [(to_batch(fields, []).schema, 0)], {field.name for field in fields}
        for some in batched(rows, _PARQUET_ROWS):
            batch = to_batch(fields, some)
            # A field that the schema does not name is text, or bytes if any value is not UTF-8.
            for name in dict.fromkeys(it for row in some if len(row) > len(known) for it in row if it not in known):
                batch = batch.append_column(name, pa.array([row.get(name) for row in some]))
            stored.append((batch.schema, spool.write(batch.serialize())))
        schema, group = widest(schema for schema, _ in stored), []
        spool.seek(0)
        with pq.ParquetWriter(file, schema, compression="zstd") as writer:
            for number, (its_schema, size) in enumerate(stored[1:], 2):
                group.append(conform(pa.ipc.read_record_batch(pa.py_buffer(spool.read(size)), its_schema), schema))
                if number == len(stored) or sum(batch.nbytes for batch in group) >= _PARQUET_GROUP_BYTES:
                    writer.write_table(pa.Table.from_batches(group))
                    group = []
