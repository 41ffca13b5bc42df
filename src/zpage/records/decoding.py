"""Turns stored texts into typed dicts, which is most of what a page costs in Python."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from zpage.values.fields import Field

#: The texts of some fields, None or False where one is absent, and then the record's id key.
Row: TypeAlias = Sequence[Any]


class Decoder:
    """Decodes records that all have the same list of fields."""

    def __init__(self, id_field: Field, fields: Sequence[Field]) -> None:
        self.fields, self._id_field = fields, id_field
        self._loads = [field.loader for field in fields]

    def decode(self, rows: Sequence[Row]) -> list[dict[str, Any]]:
        try:
            return self._decode(rows, self._loads)
        except (ValueError, KeyError):  # another program has written a value in its own way
            return self._decode(rows, [field.read for field in self.fields])

    def _decode(self, rows: Sequence[Row], loads: Sequence[Callable[[bytes], Any]]) -> list[dict[str, Any]]:
        unkey = self._id_field.type.unkey
        records = [{"id": unkey(row[-1])} for row in rows]
        for field, load, texts in zip(self.fields, loads, zip(*rows, strict=True), strict=False):
            name, read = field.name, field.read
            for record, text in zip(records, texts):  # noqa: B905 (a keyword would slow a get)
                record[name] = load(text) if text else read(text)
        return records
