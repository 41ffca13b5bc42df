"""Records as Parquet, with their fields' types."""

import tempfile
from collections.abc import Iterable, Sequence
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from zpage.query.frames.arrays import conform, to_batch, widest
from zpage.values.fields import Field
from zpage.values.limits import batched

_ROWS_AT_ONCE = 10_000
_GROUP_BYTES = 16 * 2**20


def write_parquet(rows: Iterable[Any], fields: Sequence[Field], file: IO[bytes]) -> None:
    """The width of a number's column, and the fields that the schema does not name, are known only after the last row.
    So the batches wait in a temporary file."""
    with tempfile.TemporaryFile() as spool:
        stored = [(to_batch(fields, []).schema, 0)]
        for some in batched(rows, _ROWS_AT_ONCE):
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
    known = set(batch.schema.names)
    for name in dict.fromkeys(name for row in rows if len(row) > len(known) for name in row if name not in known):
        batch = batch.append_column(name, pa.array([row.get(name) for row in rows]))
    return batch
