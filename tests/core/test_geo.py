"""Places, against plain Python that measures with vectors and not with haversines."""

import math
import os
import pickle
import random
import time
from typing import Annotated

import pytest
from pydantic import BaseModel

import zpage
from zpage import Distance, Geo, Point, Q, Search, Sort, Tag

RADIUS = 6_371_008.8
OSLO, BERGEN, LIMA = Point(59.91, 10.75), Point(60.39, 5.32), Point(-12.05, -77.04)
HOT_SPOTS = [(90, 0), (-90, 77), (0, 180), (0, -180), (0, 0), (65, 179.999), (59.91, 10.75), (89.99, -120)]
SEEDS = range(20 if os.environ.get("HYPOTHESIS_PROFILE") == "thorough" else 1)


class Shop(BaseModel):
    id: int | None = None
    location: Annotated[Point | None, Geo] = None
    shade: Annotated[str, Tag] = "a"
    size: Annotated[int, Sort] = 0


def metres(one, other):
    (a, b, c), (x, y, z) = (
        (math.cos(lat) * math.cos(lon), math.cos(lat) * math.sin(lon), math.sin(lat))
        for lat, lon in (map(math.radians, (it.lat, it.lon % 360 * (abs(it.lat) < 90))) for it in (one, other))
    )
    return RADIUS * math.atan2(math.hypot(b * z - c * y, c * x - a * z, a * y - b * x), a * x + b * y + c * z)


def is_inside(point, south_west, north_east):
    west, east = south_west.lon, north_east.lon + 360 * (north_east.lon < south_west.lon)
    is_across = abs(point.lat) == 90 or any(west <= point.lon + turn <= east for turn in (-360, 0, 360))
    return south_west.lat <= point.lat <= north_east.lat and is_across


def draw_point(rng):
    lat, lon = rng.choice(HOT_SPOTS)
    if spread := rng.choice([0, 0.001, 0.1, 5, 180]):
        lat, lon = lat + rng.uniform(-spread, spread), (lon + rng.uniform(-spread, spread) + 180) % 360 - 180
    return Point(max(-90, min(90, lat)), lon)


def draw_shop(rng, id):
    location = draw_point(rng) if rng.random() < 0.9 else None
    return Shop(id=id, location=location, shade=rng.choice("aaaaaabbbc"), size=rng.randrange(10))


def draw_condition(rng, depth=0):
    """A Q, and the same as a function."""
    kind = rng.choice(["near", "near", "inside", "shade", "size", "isnull", *["and", "and", "or", "not"] * (depth < 2)])
    if kind == "near":
        centre, radius = draw_point(rng), rng.choice([0, 150, 2e4, 6e5, 9e6, 1.5e7, 3e7])
        near = Q(location__near=(centre, radius))
        return near, lambda it: bool(it.location) and metres(centre, it.location) <= radius + 1e-6
    if kind == "inside":
        corners = sorted([draw_point(rng), draw_point(rng)], key=lambda it: it.lat)
        return Q(location__inside=corners), lambda it: bool(it.location) and is_inside(it.location, *corners)
    if kind == "shade":
        shade = rng.choice("abc")
        return Q(shade=shade), lambda it: it.shade == shade
    if kind == "size":
        size = rng.randrange(10)
        return Q(size__gte=size), lambda it: it.size >= size
    if kind == "isnull":
        return Q(location__isnull=True), lambda it: it.location is None
    (left, passes), (right, also) = draw_condition(rng, depth + 1), draw_condition(rng, depth + 1)
    if kind == "not":
        return ~left, lambda it: not passes(it)
    join = all if kind == "and" else any
    return left & right if kind == "and" else left | right, lambda it: join((passes(it), also(it)))


def ask(shops, rows, rng):
    condition, passes = draw_condition(rng) if rng.random() < 0.9 else (Q(), lambda it: True)
    wanted, query = sorted(filter(passes, rows.values()), key=lambda it: it.id), shops.where(condition)
    assert (query.count(), query.page(2, 5).items) == (len(wanted), wanted[5:10]), condition
    assert query.facets("shade") == {it: [one.shade for one in wanted].count(it) for it in {o.shade for o in wanted}}

    origin = draw_point(rng)
    while any(it.location and 0 < math.pi * RADIUS - metres(origin, it.location) < 5e4 for it in wanted):
        origin = Point(rng.uniform(-90, 90), origin.lon)  # haversines lose their last digits on the far side
    wanted.sort(key=lambda it: round(metres(origin, it.location), 5) if it.location else math.inf)
    query, size = query.order_by(Distance("location", origin)), rng.choice([1, 7, 40])
    number = rng.choice([1, rng.randint(1, len(wanted) // size + 2)])
    page, start = query.page(number, size), (number - 1) * size
    assert (page.total, page.items) == (len(wanted), wanted[start : start + size]), (condition, origin)
    following = query.after(page.next_cursor, size)
    assert (following.total, following.items) == (len(wanted), wanted[start + size : start + 2 * size])
    if wanted and rng.random() < 0.2:
        assert list(query) == wanted
        assert query.rank((one := rng.choice(wanted)).id) == wanted.index(one) + 1

    one = rng.choice(list(rows.values()))
    try:
        assert shops.update(one.id, only_if=condition, size=one.size) and passes(one)
    except zpage.Conflict:
        assert not passes(one)


def live(shops, rng, questions):
    rows = {id: draw_shop(rng, id) for id in range(1, 301)}
    shops.add_many(rows.values())
    for share in (0.2, 0.7, 0):
        for _ in range(questions):
            ask(shops, rows, rng)
        gone = rng.sample(sorted(rows), int(share * len(rows)))
        assert shops.where(id__in=gone).delete() == len(gone)
        moved = {id: draw_shop(rng, id) for id in rng.sample(range(1, 400), 60)}
        shops.put_many(moved.values())
        rows = {id: row for id, row in rows.items() if id not in gone} | moved
        assert shops.check().problems == []


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("is_small", [True, False])
@pytest.mark.usefixtures("unfollowed")
def test_answers_are_those_of_plain_python(db, server, request, seed, is_small):
    if is_small:
        request.getfixturevalue("small_leaves")
    shops = db.collection("shop", Shop)
    live(shops, random.Random(2 * seed + is_small), 20)
    shops.where().delete(all=True)
    assert [
        key for key in server.client.keys("zpage:shop:*") if not key.endswith((b"state", b"receipts", b"log"))
    ] == []


@pytest.mark.parametrize("seed", SEEDS)
def test_on_a_cluster(cluster, small_leaves, seed):
    with zpage.connect(cluster.url) as db:
        live(db.collection("shop", Shop, partitions=3), random.Random(100 + seed), 10)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("cache_bytes", [0, 2**20])
def test_a_reader_keeps_up_with_another_client(db, server, small_leaves, seed, cache_bytes):
    """Over 2,000 changes reach the reader, a few at a time, and once more than its log holds."""
    rng, shops = random.Random(200 + seed), db.collection("shop", Shop)
    grid = [Point(rng.random() / 50, rng.random() / 50) for _ in range(100)]  # few, so that some records tie

    def draw(id):
        return draw_shop(rng, id).model_copy(update={"location": rng.choice([*grid, None, OSLO])})

    rows = {id: draw(id) for id in range(1, 201)}
    shops.add_many(rows.values())
    with zpage.connect(server.url, cache_bytes=cache_bytes) as other:
        reader = other.collection("shop", Shop)
        for turn in range(150):
            for _ in range(5 if turn == 140 else 1):
                ids = range(1, 201) if turn == 140 else rng.sample(range(1, 260), rng.choice([0, 1, 1, 70]))
                changed = {id: draw(id) for id in ids}
                shops.put_many(changed.values())
                rows |= changed
            if rng.random() < 0.3:
                shops.delete(rows.pop(rng.choice(sorted(rows))).id)
            centre, radius, shade = rng.choice(grid), rng.choice([0, 300, 700, 5000]), rng.choice("ab")
            near = [it for it in rows.values() if it.location and metres(centre, it.location) <= radius + 1e-6]
            near.sort(key=lambda it: (round(metres(centre, it.location), 5), it.id))
            wanted, number, size = [it for it in near if it.shade == shade], rng.choice([1, 2]), rng.choice([3, 20])
            query = reader.where(shade=shade, location__near=(centre, radius)).order_by(Distance("location", centre))
            page = query.page(number, size)
            assert (page.total, page.items) == (len(wanted), wanted[(number - 1) * size : number * size])
            if page.next_cursor:
                assert query.after(page.next_cursor, size).items == wanted[number * size : (number + 1) * size]


def test_a_client_that_keeps_the_places_sees_drift_expiry_and_a_flush(db, server, small_leaves):
    shops = db.collection("shop", Shop)
    shops.add_many(Shop(location=Point(0, n / 1000)) for n in range(9))

    def nearest():
        page = shops.where(location__near=((0, 0), 2000)).order_by(Distance("location", (0, 0))).page(1, 3)
        return page.total, [it.id for it in page.items]

    assert [nearest() for _ in range(4)] == [(9, [1, 2, 3])] * 4
    server.client.hset("shop:1", "location", "0,0.0035")
    assert nearest() == (9, [2, 3, 4])
    shops.expire(2, 0.05)
    time.sleep(0.1)
    assert nearest() == (8, [3, 4, 1])
    server.client.flushdb()
    shops = db.collection("shop", Shop)
    shops.add_many(Shop(location=Point(0, -n / 1000)) for n in (3, 2, 50, 1))
    assert nearest() == (3, [4, 2, 1])


def test_a_place_has_several_spellings(either_db):
    shops = either_db.collection("shop", {"location": Annotated[Point, Geo]})
    places = [Point(90, 12), "-90,5", (0, 180), {"lat": 0, "lon": -180}, Point(0, 179.9999), BERGEN]
    shops.add_many({"location": it} for it in places)

    def ids(**lookups):
        return [it["id"] for it in shops.where(**lookups).page().items]

    assert shops.get(3) == {"id": 3, "location": Point(0.0, 180.0)}
    assert ids(location__near=(Point(90, -150), 0)) == ids(location__inside="89,-20,90,-10") == [1]
    assert ids(location__near="0,-180,12") == ids(location__inside=((-1, 179), (1, -179))) == [3, 4, 5]
    assert ids(location__inside=(-1, -180, 1, 0)) == ids(location__inside="0,180,0,180") == [3, 4]
    assert ids(location__near=(OSLO, OSLO.distance_to(BERGEN))) == [6]
    assert ids(location__near=(OSLO, OSLO.distance_to(BERGEN) - 0.001)) == []
    assert OSLO.distance_to(LIMA) == pytest.approx(metres(OSLO, LIMA), abs=1e-6)
    assert pickle.loads(pickle.dumps(Distance("location", OSLO))) == "location@59.91,10.75"


def test_many_records_at_one_place_are_cut_into_leaves(db, server):
    shops = db.collection("shop", Shop)
    shops.add_many(Shop(location=OSLO) for _ in range(1500))
    assert max(map(server.client.strlen, server.client.keys("zpage:shop:*:at:*"))) <= 128 * 20
    assert [it.id for it in shops.where().order_by(Distance("location", LIMA)).page(400, 3).items] == [1198, 1199, 1200]


def test_a_cursor_goes_on_while_others_write_and_stays_in_its_scope(db):
    shops = db.collection("shop", Shop)
    shops.add_many(Shop(location=Point(0, n / 100), shade="ab"[n % 2]) for n in range(600))
    query = shops.within(shade="a").where().order_by(Distance("location", (0, 0)))
    page = query.page(1, 3)
    shops.where(id__in=[1, 5, 7]).delete()
    shops.add(Shop(location=Point(0, 0.055), shade="b"))
    assert [it.id for it in query.after(page.next_cursor, 2).items] == [9, 11]
    with pytest.raises(zpage.InvalidQuery, match="not a cursor"):
        query.order_by(Distance("location", OSLO)).after(page.next_cursor)
    met = []
    for shop in query:
        met.append(shop.id)
        shops.update(shop.id, location=Point(0, 100))
        if shop.id == 3:  # its row goes to another tenant
            shops.delete(41)
            shops.add(Shop(location=Point(0, 0.4), shade="b"))
    assert met == [3, *(id for id in range(9, 600, 2) if id != 41)]


def test_a_search_a_nested_place_and_a_later_index(db, server):
    class Address(BaseModel):
        at: Annotated[Point, Geo]

    class Cafe(BaseModel):
        id: int | None = None
        name: Annotated[str, Search]
        address: Address
        other: Point | None = None

    cafes = db.collection("cafe", Cafe)
    for name, at in [("tea room", LIMA), ("tea house", BERGEN), ("bar", OSLO)]:
        cafes.add(Cafe(name=name, address=Address(at=at), other=at))
    query = cafes.search("tea").order_by(Distance("address.at", OSLO))
    page = query.page()
    assert ([it.id for it in page.items], page.highlights[0]) == ([2, 1], {"name": [(0, 3)]})
    assert query.where(address__at__near=(OSLO, 1e6)).page().total == 1 and query.explain().ms > 0
    assert cafes.update(3, only_if=Q(other__near=(OSLO, 1)), name="pub")
    later = db.collection("cafe", {"other": Annotated[Point | None, Geo]})
    server.client.hset("cafe:2", "other", "59.9, 10.7")
    later.sync()
    assert later.where(other__near=(OSLO, 9000)).only("other").to_arrow().to_pydict() == {
        "other": [{"lat": 59.9, "lon": 10.7}, {"lat": 59.91, "lon": 10.75}]
    }
    assert "Geo index of other" in str(later.where(other__near=(OSLO, 1)).order_by("other@0,0").explain())


def test_a_record_that_another_program_moved_takes_its_new_place(db, server):
    shops = db.collection("shop", Shop)
    shops.add_many(Shop(location=Point(0, n)) for n in range(5))
    server.client.hset("shop:1", "location", "0,2.5")
    server.client.delete("shop:2")
    page = shops.where().order_by(Distance("location", (0, 0))).page(1, 2)
    assert (page.total, [it.id for it in page.items]) == (4, [3, 1])


def test_json_strings_hold_a_point_as_an_object(db, server):
    shops = db.collection("shop", Shop, storage="json")
    shops.add(Shop(location=OSLO))
    assert b'"location":{"lat":59.91,"lon":10.75}' in server.client.get("shop:1")
    server.client.set("shop:2", '{"id": 2, "location": {"lon": 5.32, "lat": 60.39}}')
    shops.sync()
    assert [it.location for it in shops.where().order_by(Distance("location", BERGEN))] == [BERGEN, OSLO]


@pytest.mark.parametrize("lost", ["at:*", "fences", "present"])
def test_a_lost_key_is_never_read_as_empty(db, server, lost):
    shops = db.collection("shop", {"location": Annotated[Point, Geo]})
    shops.add_many([{"location": OSLO}] * 3)
    server.client.delete(*server.client.keys(f"zpage:shop:*:4:{lost}"))
    with pytest.raises(zpage.IndexDamaged):
        shops.add({"location": OSLO})
        shops.where(location__near=(OSLO, 1)).count()
    assert shops.check().problems
    shops.check(repair=True)
    assert shops.where(location__near=(OSLO, 1)).count() == shops.where().count() >= 3


@pytest.mark.parametrize(
    ("lookups", "order", "reason"),
    [
        ({"location__near": ((91, 0), 5)}, "id", "latitude of 91, which is not between -90 and 90"),
        ({"location__near": "0,181,5"}, "id", "longitude of 181"),
        ({"location__near": (OSLO, -1)}, "id", "negative radius"),
        ({"location__near": (OSLO, math.nan)}, "id", "radius that is not a number"),
        ({"location__near": OSLO}, "id", "not a point and a radius"),
        ({"location__near": "59.91,10.75"}, "id", "not a point and a radius"),
        ({"location__inside": (OSLO, LIMA)}, "id", "south-west corner first"),
        ({"location__inside": "1,2,3"}, "id", "corners"),
        ({"shade__near": (OSLO, 1)}, "id", "its type is str"),
        ({"location": OSLO}, "id", "its type is point"),
        ({}, "location", "zpage.Distance"),
        ({}, "location@91,0", "latitude of 91"),
        ({}, "-location@0,0", "nearest first"),
        ({}, "size@0,0", "its type is int"),
    ],
)
def test_a_bad_query_is_refused_with_the_reason(db, lookups, order, reason):
    with pytest.raises(zpage.InvalidQuery, match=reason):
        db.collection("shop", Shop).where(**lookups).order_by(order).page()


def test_a_bad_place_is_refused_with_the_reason(db):
    shops = db.collection("shop", Shop)
    for make in (lambda: Point(91, 0), lambda: shops.add({"location": {"lat": 91, "lon": 0}})):
        with pytest.raises(zpage.InvalidValue, match="latitude of 91"):
            make()
    with pytest.raises(zpage.SchemaError, match="Geo a Point"):
        db.collection("other", {"at": Annotated[str, Geo]})
    assert shops.where().count() == 0


def test_places_work_with_the_rest(db):
    shops = db.collection("shop", Shop)
    shops.add_many(Shop(location=Point(0, -n / 100), shade="ab"[n % 2], size=n) for n in range(300))
    query = shops.where(location__near=((0, -3), 10_500)).order_by(Distance("location", (0, -3)))
    page = query.page(1, 2, facets=["shade"])
    assert ([it.id for it in page.items], page.total, page.facets) == ([300, 299], 9, {"shade": {"b": 5, "a": 4}})
    assert [it.id for it in query[3:5]] == query.to_arrow()["id"].to_pylist()[3:5] == [297, 296]
    assert query.group_by("shade").aggregate(n=zpage.Count()) == [{"shade": "a", "n": 4}, {"shade": "b", "n": 5}]
    with pytest.raises(zpage.Conflict), db.transaction() as tx:
        tx.on(shops).update(300, location=OSLO)
        tx.on(shops).update(300, only_if=Q(location__near=(LIMA, 5)), size=0)
    assert query.update(location=LIMA) == 9 and query.page().total == 0
    for refused in (lambda: shops.where().facets("location"), lambda: shops.where().max("location")):
        with pytest.raises(zpage.InvalidQuery, match="point"):
            refused()
    with pytest.raises(zpage.SchemaError):
        db.collection("shop", Shop, indexes=[zpage.Index("shade", "location")])
    assert shops.check().problems == [] and "geo" in [it.kind.lower() for it in shops.stats().indexes]
    db.rename_field("shop", "location", "at")
    copy = db.collection("copy", {"at": Annotated[Point, Geo], "shade": str, "size": int}, partitions=2)
    db.collection("shop").copy_to(copy)
    assert db.collection("shop").where(at__near=(LIMA, 1)).count() == copy.where(at__near=(LIMA, 1)).count() == 9
