"""The index of places. It keeps neighbouring rows together (see leaves.lua), and finds those in a circle or a box."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import asin, cos, degrees, pi, radians, sin
from typing import Any, NamedTuple, Self, TypeAlias

from zpage.errors import InvalidQuery
from zpage.indexes.kind import IndexKind, Marker, Operands, StoredIndex
from zpage.indexes.measure import FROM, Box, Measure, MeasuredLeaf
from zpage.indexes.nodes import Leaf, Node, Not
from zpage.values.fields import Field, brief
from zpage.values.points import EARTH_METRES, Point, to_number, to_point
from zpage.values.types import POINT

#: ``near``, ``inside``, ``isnull`` and ``order_by(Distance(...))`` on a ``Point``.
Geo = Marker("Geo")

_PART = struct.Struct("<dd")

#: The centre's latitude and longitude, and the haversine of the radius.
Circle: TypeAlias = tuple[float, float, float]

#: The bits of each coordinate in a place's code (see leaves.lua).
_BITS = 24
_MOST_CELLS = 36
#: A point on a circle is inside it, whichever way the last digits of its distance were rounded.
_SLACK_METRES = 1e-6
#: A byte's bits, with a zero between each two.
_SPREAD = [int(f"{byte:b}", 4) for byte in range(256)]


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


def _normal(point: Point) -> tuple[float, float]:
    """Gives each place a single form: a pole has longitude 0, and the date line has -180."""
    return point.lat, 0.0 if abs(point.lat) == 90 else -180.0 if point.lon == 180 else point.lon


class Region(NamedTuple):
    """The places that are in one of the boxes, and in the circle if there is one."""

    #: South, north, west and east, all included. None crosses the date line.
    boxes: list[Box]
    circle: Circle | None = None

    @classmethod
    def inside(cls, south_west: Point, north_east: Point) -> Self:
        return cls(_boxes(south_west.lat, north_east.lat, south_west.lon, north_east.lon))

    @classmethod
    def near(cls, centre: Point, metres: float) -> Self:
        angle = (metres + _SLACK_METRES) / EARTH_METRES
        if angle >= pi:
            return cls([(-90, 90, -180, 180)])
        circle = (centre.lat, centre.lon, sin(angle / 2) ** 2 * (1 + 1e-15))
        angle = angle * (1 + 1e-7) + 1e-12  # the box must hold all that the circle lets through
        south, north = centre.lat - degrees(angle), centre.lat + degrees(angle)
        if south <= -90 or north >= 90:
            return cls([(max(south, -90), min(north, 90), -180, 180)], circle)
        across = degrees(asin(min(1, sin(angle) / cos(radians(centre.lat)))))
        west, east = centre.lon - across, centre.lon + across
        return cls(_boxes(south, north, west + 360 * (west < -180), east - 360 * (east > 180)), circle)

    def ranges(self) -> list[tuple[str, str]]:
        """In order, the start and stop of the codes of some square cells that cover the boxes."""
        merged: list[list[int]] = []
        for start, stop in sorted(cell for box in self.boxes for cell in _cells(box)):
            if merged and start <= merged[-1][1]:
                merged[-1][1] = max(merged[-1][1], stop)
            else:
                merged.append([start, stop])
        return [(f"{start:012x}", "g" if stop == 4**_BITS else f"{stop:012x}") for start, stop in merged]


def _boxes(south: float, north: float, west: float, east: float) -> list[Box]:
    """Splits a box at the date line, and adds the places on its edge that ``_normal`` gives another longitude."""
    sides = [(west, east)] if west <= east else [(west, 180), (-180, east)]
    sides += [(-180, -180)] * (east == 180)
    return [(south, north, *side) for side in sides] + [(it, it, 0, 0) for it in (south, north) if abs(it) == 90]


def _cells(box: Box) -> list[tuple[int, int]]:
    south, north = (min(int((lat + 90) / 180 * 2**_BITS), 2**_BITS - 1) for lat in box[:2])
    west, east = (min(int((lon + 180) / 360 * 2**_BITS), 2**_BITS - 1) for lon in box[2:])
    shift = max(0, max(north - south, east - west).bit_length() - 4)
    while ((north >> shift) - (south >> shift) + 1) * ((east >> shift) - (west >> shift) + 1) > _MOST_CELLS:
        shift += 1
    xs = [_spread(x << shift) << 1 for x in range(west >> shift, (east >> shift) + 1)]
    ys = [_spread(y << shift) for y in range(south >> shift, (north >> shift) + 1)]
    size = 4**shift
    return [(x + y, x + y + size) for x in xs for y in ys]


def _spread(bits: int) -> int:
    return _SPREAD[bits >> 16] << 32 | _SPREAD[bits >> 8 & 255] << 16 | _SPREAD[bits & 255]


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
        """The ranges of codes that cover it. They are lazy, since a client that caches the places needs none."""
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
        return fields[0].keys(columns[0], lambda point: _PART.pack(*_normal(point)))

    def plan(self, index: StoredIndex, field: Field, lookup: str, value: Any, operands: Operands) -> Node:
        if lookup == "isnull":
            return Not((Placed(index.position),))
        region = _near(value) if lookup == "near" else _inside(value)
        return Within(index.position, *region)

    def measure(self, index: StoredIndex, argument: str) -> Measure:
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
