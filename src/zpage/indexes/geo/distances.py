"""Distances from one place to many, and which of them a region holds. test.lua does the same for one row."""

from dataclasses import dataclass, replace
from math import cos, radians
from typing import Any, Self

import numpy as np

from zpage.indexes.geo import Region, Within
from zpage.indexes.measure import Box, Measure
from zpage.indexes.nodes import Node
from zpage.indexes.segments.arrays import Array
from zpage.values.points import EARTH_METRES, Point

_HALF_RADIAN = np.pi / 360


@dataclass
class Distances(Measure):
    position: int
    origin: Point
    region: Within | None = None

    folder, everything, least_reach = "geo", Region([(-90, 90, -180, 180)]).ranges(), 500

    def __post_init__(self) -> None:
        self.is_confined = self.region is not None

    def __str__(self) -> str:
        return f"{self.origin.lat!r},{self.origin.lon!r}"

    def confined_to(self, condition: Node) -> Self | None:
        if isinstance(condition, Within) and condition.position == self.position:
            return replace(self, region=condition)
        return None

    def request(self, reach: float) -> Any:
        return self.region.ranges if self.region else Region(self.boxes(reach)).ranges()

    def boxes(self, reach: float) -> list[Box]:
        return (self.region or Region.near(self.origin, reach + 1e-3)).boxes

    def values(self, lats: Array, lons: Array) -> Array:
        origin = self.origin.lat, self.origin.lon
        haversines = _haversines(lats, lons, *origin)
        # In whole micrometres, so that places which are equally far away tie.
        metres: Array = np.rint(np.arcsin(np.sqrt(np.minimum(haversines, 1))) * (2e6 * EARTH_METRES)) / 1e6
        if not self.region:
            return metres
        if circle := self.region.circle:
            is_inside = (haversines if circle[:2] == origin else _haversines(lats, lons, *circle[:2])) <= circle[2]
        else:
            boxes = self.region.boxes
            is_inside = np.any([(s <= lats) & (lats <= n) & (w <= lons) & (lons <= e) for s, n, w, e in boxes], axis=0)
        return np.where(is_inside, metres, np.nan)


def _haversines(lats: Array, lons: Array, lat: float, lon: float) -> Array:
    along, across = np.sin((lats - lat) * _HALF_RADIAN), np.sin((lons - lon) * _HALF_RADIAN)
    found: Array = along * along + cos(radians(lat)) * np.cos(lats * (2 * _HALF_RADIAN)) * across * across
    return found
