"""A place on the Earth, and the ways to write one."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any

from pydantic import ConfigDict

from zpage.errors import InvalidValue

#: The mean radius, as the IUGG gives it.
EARTH_METRES = 6_371_008.8


@dataclass(frozen=True, slots=True)
class Point:
    """A latitude from -90 to 90 and a longitude from -180 to 180, in degrees."""

    lat: float
    lon: float

    __pydantic_config__ = ConfigDict(extra="forbid")  # or an altitude would be dropped in silence

    def __post_init__(self) -> None:
        if not (type(self.lat) is type(self.lon) is float and abs(self.lat) <= 90 and abs(self.lon) <= 180):
            try:
                lat, lon = _degrees(self.lat, self.lon)
            except ValueError as error:
                raise InvalidValue(f"The point {error}.") from None
            object.__setattr__(self, "lat", lat)
            object.__setattr__(self, "lon", lon)

    def distance_to(self, other: "Point") -> float:
        """In metres along the surface of a sphere, as ``near`` and ``Distance`` measure it."""
        lat, other_lat = math.radians(self.lat), math.radians(other.lat)
        across = math.cos(lat) * math.cos(other_lat) * math.sin(math.radians(other.lon - self.lon) / 2) ** 2
        return 2 * EARTH_METRES * math.asin(min(1, math.sqrt(math.sin((other_lat - lat) / 2) ** 2 + across)))


def to_number(value: Any, name: str) -> float:
    """Raises ValueError with a phrase that completes "the value ...", as do the functions below."""
    try:
        if isinstance(value, Real | Decimal | str) and not isinstance(value, bool) and not math.isnan(float(value)):
            return float(value)
    except (ValueError, OverflowError):
        pass
    raise ValueError(f"has a {name} that is not a number")


def _degrees(lat: Any, lon: Any) -> tuple[float, float]:
    lat, lon = to_number(lat, "latitude"), to_number(lon, "longitude")
    if abs(lat) > 90:
        hint = "; the latitude comes first" if abs(lon) <= 90 and abs(lat) <= 180 else ""
        raise ValueError(f"has a latitude of {lat:.15g}, which is not between -90 and 90{hint}")
    if abs(lon) > 180:
        raise ValueError(f"has a longitude of {lon:.15g}, which is not between -180 and 180")
    return lat, lon


def to_point(value: Any) -> Point:
    """From a Point, an object with ``lat`` and ``lon``, a tuple with the latitude first, or the text of either."""
    if isinstance(value, Point):
        return value
    if isinstance(value, str):
        try:
            value = json.loads(value) if value.lstrip().startswith("{") else tuple(value.split(","))
        except (ValueError, RecursionError):
            value = None
    if isinstance(value, Mapping) and value.keys() == {"lat", "lon"}:
        value = value["lat"], value["lon"]
    if not (isinstance(value, tuple) and len(value) == 2):  # not a list, since GeoJSON's has the longitude first
        raise ValueError('is not a point, such as Point(59.91, 10.75), {"lat": 59.91, "lon": 10.75} or 59.91,10.75')
    return Point(*_degrees(*value))


def dump(point: Point) -> bytes:
    return b'{"lat":%r,"lon":%r}' % (point.lat, point.lon)


def load(text: bytes) -> Point:
    lat, _, lon = text.partition(b',"lon":')
    if not (lat.startswith(b'{"lat":') and lon.endswith(b"}")):
        raise ValueError("is not a point as zpage writes it")
    return Point(float(lat[7:]), float(lon[:-1]))
