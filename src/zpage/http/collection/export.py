"""Handles the route that streams every match as a file."""

from collections.abc import Iterator
from itertools import chain
from typing import Any
from urllib.parse import quote

from anyio import from_thread
from fastapi import Request
from fastapi.responses import StreamingResponse

from zpage.files.exporting.formats import csv_lines, jsonl_lines
from zpage.http.collection import read
from zpage.http.collection.exposure import Resource
from zpage.http.messages.parameters import ExportParameters
from zpage.values.sizes import batched

MEDIA_TYPES = {"csv": "text/csv", "jsonl": "application/jsonl"}

_ROWS_AT_ONCE = 500


async def export(resource: Resource, given: ExportParameters, request: Request) -> StreamingResponse:
    """Every match, streamed as CSV or JSON Lines. If that fails midway, the connection is cut."""
    query = await read.page_query(resource, given)
    names = list(dict.fromkeys(read.chosen_fields(resource, given) or resource.fields))
    records = aiter(query.only(*names))

    async def take(most: int = _ROWS_AT_ONCE) -> list[dict[str, Any]]:
        rows: list[dict[str, Any]] = []
        while len(rows) < most and (row := await anext(records, None)) is not None:
            rows.append(row)
        return rows

    def rest() -> Iterator[dict[str, Any]]:
        """The response writes its lines in a thread, from which this reaches back into the event loop."""
        while rows := from_thread.run(take):
            yield from rows

    rows = chain(await take(1), rest())  # a bad query fails here, while its status can still say so
    as_json = [name for name in names if resource.visible[name].kind == "json"]
    lines = csv_lines(rows, names, as_json) if given.format == "csv" else jsonl_lines(rows)
    file = quote(f"{resource.description.name}.{given.format}", safe="")
    headers = {"content-disposition": f"attachment; filename*=UTF-8''{file}"}
    return StreamingResponse(map("".join, batched(lines, _ROWS_AT_ONCE)), 200, headers, MEDIA_TYPES[given.format])
