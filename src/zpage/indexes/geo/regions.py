"""Circles and boxes on the sphere, and the stretches of the index that cover them."""

from math import asin, cos, degrees, pi, radians, sin
from typing import NamedTuple, Self, TypeAlias

from zpage.indexes.measure import Box
from zpage.values.points import EARTH_METRES, Point

#: The centre's latitude and longitude, and the haversine of the radius.
Circle: TypeAlias = tuple[float, float, float]

#: Of each coordinate in a place's code (see leaves.lua).
_BITS = 24
_MOST_CELLS = 36
#: A point on a circle is inside it, whichever way the last digits of its distance were rounded.
_SLACK_METRES = 1e-6
#: A byte's bits, with a zero between each two.
_SPREAD = [int(f"{byte:b}", 4) for byte in range(256)]


def normal(point: Point) -> tuple[float, float]:
    """One spelling for each place: a pole has longitude 0, and the date line -180."""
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
    """With the places that ``normal`` spells otherwise than the box does."""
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
