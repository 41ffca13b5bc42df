"""Places: the 20 nearest with a tag, and the total in the radius.

The seeded places crowd around 200 towns of unequal size, and a tenth have the wanted tag. Each radius is chosen to
hold a given number of places of all tags. Every contender returns the total and the 20 whole records, and each answer
is checked against plain NumPy. The places lie on the grid that `GEOADD` rounds to, so that its answers can be equal.

`GEOSEARCH` runs inside a script that filters by a set for the tag, in the better of two ways. RediSearch sorts by a
close approximation of the distance that needs no trigonometry, and a second command reads the records. A sorted set
of its own for each tag needs no filtering, and serves that one filter alone, so it is no part of the headline.
"""

from functools import partial
from math import cos, radians, sin
from typing import Annotated

import numpy as np

import zpage
from bench.harness import once
from bench.harness.contest import fastest, leads
from bench.harness.timing import geomean
from bench.peers.pipelines import send
from bench.peers.redisearch import Index
from zpage import Distance, Point
from zpage.values.points import EARTH_METRES

SIZES = (1_000_000,)
TOWNS, KINDS, WANTED, SIZE = 200, 10, "kind3", 20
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


class Places:
    def __init__(self, rows):
        draw = np.random.default_rng(18)
        towns = np.column_stack([draw.uniform(-55, 65, TOWNS), draw.uniform(-170, 170, TOWNS)])
        sizes = 1 / np.arange(1, TOWNS + 1)
        spread = towns[draw.choice(TOWNS, rows, p=sizes / sizes.sum())] + draw.normal(0, 0.2, (rows, 2))
        self.lats, self.lons = _on_grid(spread[:, 0], THEIR_LATITUDE), _on_grid(spread[:, 1], 180)
        self.kinds = [f"kind{number}" for number in draw.integers(0, KINDS, rows)]
        self.centre = Point(*(towns[0] + 0.03).round(4).tolist())

    def rows(self):
        for id, (lat, lon, kind) in enumerate(zip(self.lats.tolist(), self.lons.tolist(), self.kinds, strict=True), 1):
            yield {"id": id, "name": f"Place {id}", "kind": kind, "location": Point(lat, lon)}

    def cases(self):
        """The number of places, the radius and the answer. A radius is in a gap, so that rounding decides nothing."""
        lats, lons, (lat, lon) = np.radians(self.lats), np.radians(self.lons), np.radians([*astuple(self.centre)])
        haversines = np.sin((lats - lat) / 2) ** 2 + np.cos(lat) * np.cos(lats) * np.sin((lons - lon) / 2) ** 2
        metres = 2 * EARTH_METRES * np.arcsin(np.sqrt(haversines))
        order = np.argsort(metres, kind="stable")
        for count in dict.fromkeys(max(round(share * len(order)), 30) for share in SHARES):
            last = count - 1 + int(np.diff(metres[order[count - 1 : count + 10]]).argmax())
            ids = [at + 1 for at in order[: last + 1].tolist() if self.kinds[at] == WANTED]
            yield last + 1, float(metres[order[last : last + 2]].mean()), (len(ids), list(map(self.row, ids[:SIZE])))

    def row(self, id):
        return id, f"Place {id}", self.kinds[id - 1], Point(self.lats[id - 1], self.lons[id - 1])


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
    cases = list(places.cases())
    times, loads = [{} for _ in cases], bench.table("Loading", "", "rows/s", "bytes a row")

    def load(name, server, call):
        before, ms = server.client.info("memory")["used_memory"], once(call).ms
        used = server.client.info("memory")["used_memory"] - before
        loads.add(name, round(1000 * bench.rows / ms), round(used / bench.rows))

    def time_all(name, ways, answer):
        for (count, radius, expected), its_times in zip(cases, times, strict=True):
            its_times[name] = fastest(f"{name} among {count}", expected, ways(places.centre, radius), answer)

    for contender in (with_zpage, with_geosearch, with_redisearch):
        contender(bench, places, load, time_all)
    names = ["zpage", *FILTERING, "a set for each tag"]
    table = bench.table("The 20 nearest and the total, ms", "places in the radius", "matches", *names, "lead")
    for (count, _, (total, _)), ms, lead in zip(cases, times, leads(times, FILTERING), strict=True):
        table.add(count, total, *map(ms.get, names), lead)
    bench.measure("Against the better of RediSearch and GEOSEARCH (geometric mean)", geomean(leads(times, FILTERING)))
    bench.measure("The same, at worst", min(leads(times, FILTERING)))


def with_zpage(bench, places, load, time_all):
    bench.say("zpage")
    db = bench.enter_context(zpage.connect((server := bench.server()).url))
    fields = {"name": str, "kind": Annotated[str, zpage.Tag], "location": Annotated[Point, zpage.Geo]}
    shops = db.collection("place", fields)
    load("zpage", server, lambda: shops.add_many(places.rows()))

    def nearest(centre, **lookups):
        return shops.where(kind=WANTED, **lookups).order_by(Distance("location", centre)).page(1, SIZE)

    def answer(page):
        return page.total, [tuple(item.values()) for item in page.items]

    time_all("zpage", lambda at, radius: {"page": lambda: nearest(at, location__near=(at, radius))}, answer)
    *_, (_, _, (_, rows)) = places.cases()
    expected = places.kinds.count(WANTED), rows + answer(nearest(places.centre))[1][len(rows) :]
    ms = fastest("no radius", expected, {"page": partial(nearest, places.centre)}, answer)
    bench.measure("The 20 nearest with the tag and no radius", ms, "ms")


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

    def ways(names, centre, radius):
        words = centre.lon, centre.lat, radius * THEIR_METRES / EARTH_METRES, WANTED
        return {name: partial(client.evalsha, shas[name], 0, *words) for name in names}

    time_all("GEOSEARCH", partial(ways, ["intersect", "test"]), _answer)
    time_all("a set for each tag", partial(ways, ["own set"]), _answer)


def with_redisearch(bench, places, load, time_all):
    with bench.peer("RediSearch"):
        sortable = " ".join(f"{name} NUMERIC SORTABLE NOINDEX" for name in ("id", "lat", "lon"))
        index = Index(bench, "place:", f"kind TAG location GEO {sortable}", "NOOFFSETS NOFREQS")
        rows = (_as_hash(row) | {"lat": row["location"].lat, "lon": row["location"].lon} for row in places.rows())
        load("RediSearch", index.server, lambda: index.load(rows))
        fetch = partial(index.server.client.evalsha, index.server.client.script_load(_FETCH + _SCRIPTS["fetch"]), 0)

        def nearest(centre, radius):
            query = f"@kind:{{{WANTED}}} @location:[{centre.lon} {centre.lat} {radius * THEIR_METRES / EARTH_METRES} m]"
            north, east = f"(@lat - ({centre.lat}))", f"(@lon - ({centre.lon}))"
            cosine, sine = cos(radians(centre.lat)), sin(radians(centre.lat))
            narrowing = f"({cosine**2} - ({north} * ({radians(cosine * sine):.20f})))"
            flat = f"({north} * {north}) + (({east} * {east}) * {narrowing})"
            steps = "APPLY", flat, "AS", "flat", "APPLY", "@id + 0", "AS", "n", "SORTBY", 2, "@flat", "ASC", "MAX", SIZE
            total, *found = index.call("FT.AGGREGATE", query, *steps)
            return total, fetch(*(it[it.index(b"n") + 1] for it in found))

        time_all("RediSearch", lambda *case: {"aggregate": partial(nearest, *case)}, _answer)
