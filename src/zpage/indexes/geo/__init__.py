"""The index of places. It keeps neighbouring rows together in short strings (see leaves.lua)."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from zpage.errors import InvalidQuery
from zpage.indexes.geo.regions import Circle, Region, normal
from zpage.indexes.kind import IndexKind, Marker
from zpage.indexes.kind import StoredIndex as Index
from zpage.indexes.measure import FROM, Box, Measure, MeasuredLeaf
from zpage.indexes.nodes import Leaf, Node, Not
from zpage.indexes.operands import Operands
from zpage.values.fields import Field, brief
from zpage.values.points import Point, to_number, to_point
from zpage.values.types import POINT

#: ``near``, ``inside``, ``isnull`` and ``order_by(Distance(...))`` on a ``Point``.
Geo = Marker("Geo")

_PART = struct.Struct("<dd")


class Distance(str):
    """For ``order_by``: nearest to the point first, then by id. It is the text ``field@lat,lon``, as in a URL."""

    def __new__(cls, field: str, point: Point | tuple[float, float]) -> Self:
        try:
            point = to_point(point)
        except ValueError as error:
            raise InvalidQuery(f"Distance cannot take {brief(point)}: it {error}.") from None
        return super().__new__(cls, f"{field}{FROM}{point.lat!r},{point.lon!r}")

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


class Placed(Leaf):
    """The row has a point."""

    op, folder, effort = "placed", "geo", 0


@dataclass
class Within(MeasuredLeaf):
    """The row's point is in a ``Region``."""

    boxes: list[Box]
    circle: Circle | None

    op, folder, effort = "within", "geo", 3

    @cached_property
    def ranges(self) -> list[tuple[str, str]]:
        """Worked out late, since a client that keeps the places does not need them."""
        return Region(self.boxes).ranges()

    def as_request(self) -> dict[str, Any]:
        return super().as_request() | {"ranges": self.ranges}

    def weight(self) -> int:
        return 20

    def measure(self) -> Measure:
        return _distances(self.position, Point(*self.circle[:2]) if self.circle else Point(0, 0), self)


def _distances(position: int, origin: Point, region: Within | None = None) -> Measure:
    from zpage.indexes.geo.distances import Distances  # only now, since NumPy is slow to import

    return Distances(position, origin, region)


class GeoIndex(IndexKind):
    name, marker, folder = "geo", Geo, "geo"
    lookups, takes_tuples = ("near", "inside", "isnull"), True
    measured_like, row_us = "zpage.Distance({0!r}, point), or {0}@LAT,LON", 7

    def suits(self, fields: Sequence[Field]) -> bool:
        return fields[0].type is POINT and not fields[0].many

    def parts(self, fields: Sequence[Field], columns: Sequence[Sequence[Any]]) -> list[Any]:
        return fields[0].keys(columns[0], lambda point: _PART.pack(*normal(point)))

    def plan(self, index: Index, field: Field, lookup: str, value: Any, operands: Operands) -> Node:
        if lookup == "isnull":
            return Not((Placed(index.position),))
        region = _near(value) if lookup == "near" else _inside(value)
        return Within(index.position, *region)

    def measure(self, index: Index, argument: str) -> Measure:
        return _distances(index.position, to_point(argument))


def _near(value: Any) -> Region:
    value = tuple(value.split(",")) if isinstance(value, str) else value
    if not (isinstance(value, tuple) and len(value) in (2, 3)) or (len(value) == 2 and _is_number(value[0])):
        raise ValueError("is not a point and a radius in metres, such as (Point(59.9, 10.7), 500) or 59.9,10.7,500")
    centre, metres = to_point(value[:2] if len(value) == 3 else value[0]), to_number(value[-1], "radius")
    if metres < 0:
        raise ValueError("has a negative radius")
    return Region.near(centre, metres)


def _inside(value: Any) -> Region:
    value = tuple(value.split(",")) if isinstance(value, str) else value
    if not (isinstance(value, tuple) and len(value) in (2, 4)) or (len(value) == 2 and _is_number(value[0])):
        raise ValueError("is not the south-west and north-east corners, as two points or as 59.8,10.6,60,10.9")
    south_west, north_east = map(to_point, (value[:2], value[2:]) if len(value) == 4 else value)
    if south_west.lat > north_east.lat:
        raise ValueError("has its first corner north of its second; give the south-west corner first")
    return Region.inside(south_west, north_east)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) or (isinstance(value, str) and "," not in value)
