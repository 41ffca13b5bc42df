"""Streams the records of a query as CSV, JSON Lines, JSON or Parquet."""

import csv
import gzip
import os
import secrets
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any, Literal, TypeAlias, TypeVar, get_args

from pydantic_core import to_json

from zpage.api.query import Query
from zpage.errors import InvalidQuery, InvalidValue
from zpage.extras import require
from zpage.files.cells import escape, looks_typed
from zpage.present import as_text
from zpage.transfer import exporting
from zpage.transfer.extraction import Extraction
from zpage.values import types
from zpage.values.fields import Field
from zpage.values.limits import batched

Row = Mapping[str, Any]

_ROWS_AT_ONCE = 1000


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
_ROWS_PER_REPORT = 1000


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


def json_lines(rows: Iterable[Row]) -> Iterator[str]:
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


def export_lines(
    query: Query[Any], format: ExportFormat = "csv", progress: Callable[[int, int], None] | None = None
) -> Iterator[str]:
    """The text of the file, a record at a time. A bad query raises at once, before any text.

    If a hash does not fit the schema, ``UnfitRecords`` is raised at the end.
    """
    if format == "parquet":
        raise InvalidQuery("Parquet is not text. Write it to a file, with --output or export_file.")
    if format not in get_args(ExportFormat):
        raise InvalidQuery(f"Cannot export as {format!r}. Choose csv, jsonl, json or parquet.")
    extraction, rows = _begin(query)
    schema, names = extraction.handle.view.schema, list(extraction.names)
    if progress:
        rows = _reporting(rows, extraction.total, progress)
    if format == "csv":
        as_json = [name for name in names if schema.field(name).type is types.JSON]
        if schema.adopted and not query._spec.only:
            names = query._driver.run(exporting.columns(extraction))
        lines = csv_lines(_within_header(rows, set(names)), names, as_json)
    else:
        lines = jsonl_lines(rows) if format == "jsonl" else json_lines(rows)
    return _then_finish(lines, query, extraction)


def export_rows(query: Query[Any]) -> Iterator[Row]:
    """The rows that ``export_lines`` writes."""
    extraction, rows = _begin(query)
    return _then_finish(rows, query, extraction)


def _begin(query: Query[Any]) -> tuple[Extraction, Iterable[Row]]:
    extraction = Extraction(query._handle, query._spec)
    query._driver.run(extraction.begin())
    return extraction, query._driver.stream(exporting.rows(extraction))


def _then_finish(items: Iterable[T], query: Query[Any], extraction: Extraction) -> Iterator[T]:
    yield from items
    query._driver.run(extraction.finish())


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
    written = 0

    def report(done: int, total: int) -> None:
        nonlocal written
        written = done
        if progress:
            progress(done, total)

    write = _parquet(query, report) if format == "parquet" else _text(export_lines(query, format, report), bom)
    try:
        with _replacing(path) as file:
            packing = gzip.GzipFile(path.stem, "wb", 6, file) if is_packed else nullcontext(file)
            with packing as out:
                write(out)
    except OSError as error:
        raise InvalidValue(f"Cannot write {path}: {error.strerror}.") from error
    return written


def _text(lines: Iterable[str], bom: bool) -> Callable[[Any], None]:
    return lambda file: file.writelines(map(str.encode, chain(["\ufeff"] * bom, lines)))


def _parquet(query: Query[Any], progress: Callable[[int, int], None]) -> Callable[[Any], None]:
    require("arrow", "Writing Parquet")

    extraction, rows = _begin(query)
    fields = [extraction.handle.view.schema.field(name).called(name) for name in extraction.names]
    return partial(write_parquet, _then_finish(_reporting(rows, extraction.total, progress), query, extraction), fields)


def _within_header(rows: Iterable[Row], names: set[str]) -> Iterator[Row]:
    for row in rows:
        if not names.issuperset(row):
            raise InvalidValue(
                f"Record {row['id']!r} has a field that the CSV has no column for: {min(row.keys() - names)}. "
                "Export it as jsonl, or choose the fields with --only."
            )
        yield row


def _reporting(rows: Iterable[Row], total: int, progress: Callable[[int, int], None]) -> Iterator[Row]:
    done = 0
    for done, row in enumerate(rows, 1):
        if done % _ROWS_PER_REPORT == 0:
            progress(done, total)
        yield row
    progress(done, done)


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


_ROWS_PER_BATCH = 10_000
_GROUP_BYTES = 16 * 2**20


def write_parquet(rows: Iterable[Any], fields: Sequence[Field], file: IO[bytes]) -> None:
    """The width of a number's column, and the fields that the schema does not name, are known only after the last row.
    So the batches wait in a temporary file."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    from zpage.query.frames import conform, to_batch, widest

    with tempfile.TemporaryFile() as spool:
        stored = [(to_batch(fields, []).schema, 0)]
        for some in batched(rows, _ROWS_PER_BATCH):
            batch = _with_other_fields(to_batch(fields, some), some)
            stored.append((batch.schema, spool.write(batch.serialize())))
        schema, group = widest(schema for schema, _ in stored), []
        spool.seek(0)
        with pq.ParquetWriter(file, schema, compression="zstd") as writer:
            for number, (its_schema, size) in enumerate(stored[1:], 2):
                group.append(conform(pa.ipc.read_record_batch(pa.py_buffer(spool.read(size)), its_schema), schema))
                if number == len(stored) or sum(batch.nbytes for batch in group) >= _GROUP_BYTES:
                    writer.write_table(pa.Table.from_batches(group))
                    group = []


def _with_other_fields(batch: Any, rows: list[Any]) -> Any:
    """They are text, or bytes if any value is not UTF-8."""
    import pyarrow as pa

    known = set(batch.schema.names)
    for name in dict.fromkeys(name for row in rows if len(row) > len(known) for name in row if name not in known):
        batch = batch.append_column(name, pa.array([row.get(name) for row in rows]))
    return batch
