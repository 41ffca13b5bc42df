"""Joins a column of latitudes and one of longitudes into a column of points."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from zpage.errors import InvalidQuery
from zpage.files.cells.candidates import MISSING
from zpage.files.cells.escaping import unescape
from zpage.files.dialect import Dialect
from zpage.files.inference.annotations import expect_columns
from zpage.files.table import Table

#: The columns of points, or by each one's name the two columns that it is made from, if it is not in the file.
Places: TypeAlias = Iterable[str] | Mapping[str, Sequence[str]]


def add_points(table: Table, places: Places, dialect: Dialect) -> None:
    """A row that lacks either number has no point. The two columns stay."""
    missing = {"", *(MISSING if dialect.null is None else dialect.null)}

    def join(*cells: str) -> str:
        numbers = [unescape(cell).strip() for cell in cells]
        return ",".join(number.replace(",", ".") for number in numbers) if missing.isdisjoint(numbers) else ""

    for name, pair in places.items() if isinstance(places, Mapping) else ():
        if not pair:
            continue
        if len(pair) != 2 or isinstance(pair, str) or name in table.names:
            raise InvalidQuery(
                f"Cannot make {name} from {pair!r}. Give a new name, then the columns of the latitude and the "
                "longitude: --geo location=lat,lon."
            )
        expect_columns(pair, table.names, table.name)
        batches = zip(table.cells(pair[0]), table.cells(pair[1]), strict=True)
        table.add_column(name, (list(map(join, lats, lons)) for lats, lons in batches))
