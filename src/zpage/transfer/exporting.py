"""Streams a query's matches as the rows of a file, with the fields that the schema does not name."""

from typing import Any

from zpage.storage.forms import FORMS, form_of
from zpage.transfer.extraction import Extraction
from zpage.wire.effects import Emit, Op, Stream


def rows(extraction: Extraction) -> Stream[dict[str, Any]]:
    while not extraction.is_done:
        yield Emit((yield from _next_rows(extraction)))


def columns(extraction: Extraction) -> Op[list[str]]:
    """The name of every field that a match has. It reads them all."""
    names = dict.fromkeys(extraction.names)
    while not extraction.is_done:
        for row in (yield from _next_rows(extraction)):
            names |= dict.fromkeys(row)
    extraction.rewind()
    return list(names)


def _next_rows(extraction: Extraction) -> Op[list[dict[str, Any]]]:
    found = yield from extraction.next()
    schema = extraction.handle.view.schema
    form, id_name = form_of(schema), schema.id_name.encode()
    for row, remainder in found:
        for field, value in remainder.fields:
            name = "source_id" if field == b"id" else field.decode(errors="backslashreplace")
            while name in row:
                name += "_"
            row[name] = (FORMS["hash"] if field == id_name else form).value_of(value)  # an id comes as its text
    return [row for row, _ in found]
