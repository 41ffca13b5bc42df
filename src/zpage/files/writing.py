"""Records as lines of CSV."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from zpage.present import as_text


def csv_lines(rows: Iterable[Mapping[str, Any]], columns: Sequence[str]) -> Iterator[str]:
    def line(values: Iterable[Any]) -> str:
        out = io.StringIO()
        csv.writer(out).writerow(
            "'" + value if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else as_text(value)
            for value in values
        )
        return out.getvalue()

    yield line(columns)
    for row in rows:
        yield line(map(row.get, columns))
