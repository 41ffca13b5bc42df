"""Places: the 20 nearest with a tag, and the total in the radius.

The seeded places crowd around 200 towns of unequal size, and a tenth have the wanted tag. Each radius is chosen to
hold a given number of places of all tags. Every contender returns the total and the 20 whole records, and each answer
is checked against plain NumPy. The places lie on the grid that `GEOADD` rounds to, so that its answers can be equal.

The centre varies from call to call within the largest town. Before each of zpage's calls another connection moves ten
places, one of them near the centre, which is not timed; the peers get no writes. Each contender is warmed for a
second on each radius. A first call is that of a new process which has imported NumPy and opened the collection. Memory
is what a run of calls adds to its peak.

`GEOSEARCH` runs inside a script that filters by a set for the tag, in the better of two ways. RediSearch sorts by a
close approximation of the distance that needs no trigonometry, and a second command reads the records. A sorted set
of its own for each tag needs no filtering, and serves that one filter alone, so it is no part of the headline.
"""

import random
from functools import partial
from math import cos, radians, sin
from typing import Annotated, NamedTuple

import numpy as np

import zpage
from bench.harness import once
from bench.harness.contest import leads
from bench.harness.oracle import CHANGED
from bench.harness.timing import geomean
from bench.harness.workload import Workload
from bench.peers.pipelines import send
from bench.peers.redisearch import Index
from zpage import Distance, Point
from zpage.values.points import EARTH_METRES

SIZES = (1_000_000,)
TOWNS, KINDS, WANTED, SIZE = 200, 10, "kind3", 20
CENTRES = 16
SHARES = (1e-4, 1e-3, 1e-2, 1e-1)
#: What the GEO commands take the Earth to be.
THEIR_METRES, THEIR_LATITUDE, THEIR_CELLS = 6_372_797.560856, 85.05112878, 2**26
FILTERING = ["GEOSEARCH", "RediSearch"]

_FETCH = """
local function records(ids, count)
  local found = {}
  for i = 1, math.min(#ids, count) do
    found[i] = redis.call("HMGET", "place:" .. ids[i], "id", "name", "kind", "location")
  end
  return found
end
local area = { "FROMLONLAT", ARGV[1], ARGV[2], "BYRADIUS", ARGV[3], "m" }
"""
_SCRIPTS = {
    "intersect": """
        area[7] = "STOREDIST"
        redis.call("GEOSEARCHSTORE", "found", "places", unpack(area))
        local total = redis.call("ZINTERSTORE", "found", 2, "found", "tag:" .. ARGV[4], "WEIGHTS", 1, 0)
        local ids = redis.call("ZRANGE", "found", 0, 19)
        redis.call("UNLINK", "found")
        return { total, records(ids, 20) }""",
    "test": """
        area[7] = "ASC"
        local ids, kept = redis.call("GEOSEARCH", "places", unpack(area)), {}
        for first = 1, #ids, 4000 do
          local some = redis.call("SMISMEMBER", "tag:" .. ARGV[4], unpack(ids, first, math.min(first + 3999, #ids)))
          for i = 1, #some do
            if some[i] == 1 then kept[#kept + 1] = ids[first + i - 1] end
          end
        end
        return { #kept, records(kept, 20) }""",
    "own set": """
        area[7] = "ASC"
        local ids = redis.call("GEOSEARCH", "places:" .. ARGV[4], unpack(area))
        return { #ids, records(ids, 20) }""",
    "fetch": "return records(ARGV, 20)",
}


class Circle(NamedTuple):
    centre: Point
    radius: float | None
    spots: int  # how many it holds


class Places:
    """Places move by exchanging their spots. The spots stay, so each radius stays in the gap that it was chosen for."""

    def __init__(self, rows):
        draw = np.random.default_rng(18)
        towns = np.column_stack([draw.uniform(-55, 65, TOWNS), draw.uniform(-170, 170, TOWNS)])
        sizes = 1 / np.arange(1, TOWNS + 1)
        spread = towns[draw.choice(TOWNS, rows, p=sizes / sizes.sum())] + draw.normal(0, 0.2, (rows, 2))
        self.lats, self.lons = _on_grid(spread[:, 0], THEIR_LATITUDE), _on_grid(spread[:, 1], 180)
        self.kinds = [f"kind{number}" for number in draw.integers(0, KINDS, rows)]
        self._is_wanted, self._draw = np.array(self.kinds) == WANTED, random.Random(18)
        self._place_at, self._spot_of = np.arange(rows), np.arange(rows)
        centres = towns[0] + draw.uniform(-0.05, 0.05, (CENTRES, 2))
        self._nearest = {
            centre: self._by_distance(centre) for centre in (Point(*it) for it in centres.round(4).tolist())
        }

    def _by_distance(self, centre):
        lats, lons, (lat, lon) = np.radians(self.lats), np.radians(self.lons), np.radians([*astuple(centre)])
        haversines = np.sin((lats - lat) / 2) ** 2 + np.cos(lat) * np.cos(lats) * np.sin((lons - lon) / 2) ** 2
        metres = 2 * EARTH_METRES * np.arcsin(np.sqrt(haversines))
        order = np.argsort(metres, kind="stable")
        return order, metres[order]

    def rows(self):
        return map(self.row, range(len(self.kinds)))

    def row(self, place):
        spot, id = self._spot_of[place], place + 1
        location = Point(self.lats[spot].item(), self.lons[spot].item())
        return {"id": id, "name": f"Place {id}", "kind": self.kinds[place], "location": location}

    def workload(self, count=None):
        """Circles that hold about ``count`` places, or have no radius."""
        circles = []
        for centre, (_, metres) in self._nearest.items():
            if count:  # the radius is in a gap, so that rounding decides nothing
                last = count - 1 + int(np.diff(metres[count - 1 : count + 10]).argmax())
                circles.append(Circle(centre, float(metres[last : last + 2].mean()), last + 1))
            else:
                circles.append(Circle(centre, None, len(metres)))
        return Workload(f"among {count or 'all'}", circles, self.expected, self.change)

    def _matches(self, circle):
        places = self._place_at[self._nearest[circle.centre][0][: circle.spots]]
        return places[self._is_wanted[places]]

    def expected(self, circle):
        matches = self._matches(circle)
        return len(matches), [tuple(self.row(place).values()) for place in matches[:SIZE].tolist()]

    def change(self, circle):
        """One of the moved places is near the centre, so that an answer from before the move is often wrong."""
        near = self._place_at[self._nearest[circle.centre][0][: min(circle.spots, KINDS * SIZE)]].tolist()
        moved = list({self._draw.choice(near), *self._draw.sample(range(len(self.kinds)), CHANGED - 1)})
        self._spot_of[moved] = np.roll(self._spot_of[moved], 1)
        self._place_at[self._spot_of[moved]] = moved
        return list(map(self.row, moved))


def astuple(point):
    return point.lat, point.lon


def _on_grid(degrees, most):
    step = 2 * most / THEIR_CELLS
    return (np.floor((degrees + most) / step) + 0.5) * step - most


def _as_hash(row):
    return row | {"location": f"{row['location'].lon!r},{row['location'].lat!r}"}


def _answer(result):
    total, records = result
    points = (Point(*reversed(location.decode().split(","))) for *_, location in records)
    return total, [(int(it[0]), it[1].decode(), it[2].decode(), at) for it, at in zip(records, points, strict=True)]


def run(bench):
    places = Places(bench.rows)
    workloads = {count: places.workload(count) for count in (max(round(it * bench.rows), 30) for it in SHARES)}
    times, loads = [{} for _ in workloads], bench.table("Loading", "", "rows/s", "bytes a row")

    def load(name, server, call):
        before, ms = server.client.info("memory")["used_memory"], once(call).ms
        used = server.client.info("memory")["used_memory"] - before
        loads.add(name, round(1000 * bench.rows / ms), round(used / bench.rows))

    def time_all(name, ways, answer, write=None):
        for workload, its_times in zip(workloads.values(), times, strict=True):
            its_times[name] = workload.warm(name, ways, answer, write)

    url = with_zpage(bench, places, load, time_all)
    firsts = [workload.cold(url, ["place"], nearest, _our_answer) for workload in workloads.values()]
    with_geosearch(bench, places, load, time_all)
    with_redisearch(bench, places, load, time_all)
    names = ["zpage", *FILTERING, "a set for each tag"]
    columns = "places in the radius", "matches", *names, "lead", "zpage, first call", "Client's memory, MB"
    table = bench.table("The 20 nearest and the total, ms", *columns)
    for (count, workload), ms, lead, first in zip(
        workloads.items(), times, leads(times, FILTERING), firsts, strict=True
    ):
        totals = [places.expected(circle)[0] for circle in workload.questions]
        table.add(count, sum(totals) // len(totals), *map(ms.get, names), lead, *first)
    bench.measure("Against the better of RediSearch and GEOSEARCH (geometric mean)", geomean(leads(times, FILTERING)))
    bench.measure("The same, at worst", min(leads(times, FILTERING)))


def nearest(shops, circle):
    near = {"location__near": (circle.centre, circle.radius)} if circle.radius else {}
    return shops.where(kind=WANTED, **near).order_by(Distance("location", circle.centre)).page(1, SIZE)


def _our_answer(page):
    return page.total, [tuple(item.values()) for item in page.items]


def with_zpage(bench, places, load, time_all):
    bench.say("zpage")
    db = bench.enter_context(zpage.connect((server := bench.server()).url))
    fields = {"name": str, "kind": Annotated[str, zpage.Tag], "location": Annotated[Point, zpage.Geo]}
    shops = db.collection("place", fields)
    load("zpage", server, lambda: shops.add_many(places.rows()))
    write = bench.enter_context(zpage.connect(server.url, follow=False)).collection("place").put_many
    time_all("zpage", [partial(nearest, shops)], _our_answer, write)
    ms = places.workload().warm("zpage", [partial(nearest, shops)], _our_answer, write)
    bench.measure("The 20 nearest with the tag and no radius", ms, "ms")
    return server.url


def with_geosearch(bench, places, load, time_all):
    bench.say("GEOSEARCH")
    client = (server := bench.server()).client

    def commands():
        for row in places.rows():
            id, kind, point = row["id"], row["kind"], row["location"]
            yield "HSET", f"place:{id}", *sum(_as_hash(row).items(), ())
            yield "GEOADD", "places", point.lon, point.lat, id
            yield "SADD", f"tag:{kind}", id

    load("GEOSEARCH", server, lambda: send(client, commands()))
    own = (row for row in places.rows() if row["kind"] == WANTED)
    send(client, (("GEOADD", f"places:{WANTED}", *astuple(it["location"])[::-1], it["id"]) for it in own))
    shas = {name: client.script_load(_FETCH + script) for name, script in _SCRIPTS.items()}

    def ask(script, circle):
        centre, radius, _ = circle
        return client.evalsha(shas[script], 0, centre.lon, centre.lat, radius * THEIR_METRES / EARTH_METRES, WANTED)

    time_all("GEOSEARCH", [partial(ask, "intersect"), partial(ask, "test")], _answer)
    time_all("a set for each tag", [partial(ask, "own set")], _answer)


def with_redisearch(bench, places, load, time_all):
    with bench.peer("RediSearch"):
        sortable = " ".join(f"{name} NUMERIC SORTABLE NOINDEX" for name in ("id", "lat", "lon"))
        index = Index(bench, "place:", f"kind TAG location GEO {sortable}", "NOOFFSETS NOFREQS")
        rows = (_as_hash(row) | {"lat": row["location"].lat, "lon": row["location"].lon} for row in places.rows())
        load("RediSearch", index.server, lambda: index.load(rows))
        fetch = partial(index.server.client.evalsha, index.server.client.script_load(_FETCH + _SCRIPTS["fetch"]), 0)

        def ask(circle):
            centre, radius, _ = circle
            query = f"@kind:{{{WANTED}}} @location:[{centre.lon} {centre.lat} {radius * THEIR_METRES / EARTH_METRES} m]"
            north, east = f"(@lat - ({centre.lat}))", f"(@lon - ({centre.lon}))"
            cosine, sine = cos(radians(centre.lat)), sin(radians(centre.lat))
            narrowing = f"({cosine**2} - ({north} * ({radians(cosine * sine):.20f})))"
            flat = f"({north} * {north}) + (({east} * {east}) * {narrowing})"
            steps = "APPLY", flat, "AS", "flat", "APPLY", "@id + 0", "AS", "n", "SORTBY", 2, "@flat", "ASC", "MAX", SIZE
            total, *found = index.call("FT.AGGREGATE", query, *steps)
            return total, fetch(*(it[it.index(b"n") + 1] for it in found))

        time_all("RediSearch", [ask], _answer)
