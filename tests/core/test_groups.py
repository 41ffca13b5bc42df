"""Groups agree with plain Python by every way of reading them, and stay sound while others write."""

import math
import os
import random
from contextlib import closing, contextmanager
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Annotated
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel

import zpage
from tests.core import groups_oracle, oracle
from tests.proxy import Proxy
from zpage import Avg, Bucket, Count, InvalidQuery, Max, Min, Percentile, Search, Sort, Sum, Tag, Unique
from zpage.query.scan import kept

CASES = 600 if os.environ.get("HYPOTHESIS_PROFILE") == "thorough" else 45
FIELDS = {
    "whole": Annotated[int | None, Sort],
    "huge": Annotated[int, Sort],
    "ratio": Annotated[float | None, Sort],
    "price": Annotated[Decimal | None, Sort],
    "at": Annotated[datetime | None, Sort],
    "local": Annotated[datetime, Tag],
    "day": Annotated[date | None, Sort],
    "done": Annotated[bool | None, Sort],
    "level": Annotated[int, Tag],
    "rate": Annotated[Decimal | None, Tag],
    "kind": Annotated[str | None, Tag],
    "name": Annotated[str, Sort],
    "serial": Annotated[int | None, Unique],
    "tags": Annotated[list[str], Tag],
    "sizes": Annotated[list[int], Tag],
    "text": Annotated[str, Search],
}
PLAIN = [name for name in FIELDS if name != "text"]
NUMBERS = ["id", "whole", "huge", "ratio", "price", "done", "level", "rate", "serial"]
BUCKETS = [
    Bucket("whole", width=100),
    Bucket("huge", edges=[-(10**40), 0, 10**17]),
    Bucket("ratio", edges=[-math.inf, -0.5, 0, 0.3]),
    Bucket("price", edges=[0, Decimal("19.995"), 10**25]),
    Bucket("rate", width=0.25),
    Bucket("level", width=2),
    Bucket("sizes", width=5),
    Bucket("at", "hour", tz="Asia/Kolkata"),
    Bucket("at", "week", tz="America/New_York"),
    Bucket("at", width=timedelta(hours=7)),
    Bucket("local", "month"),
    Bucket("day", "quarter"),
    Bucket("day", edges=[date(2020, 1, 1), date(2024, 3, 1)]),
]
FILTERS = [("and",), ("level", 1), ("not", ("kind", "k1")), ("whole__gt", 900), ("id__lt", 90), ("level", 99)]


def record(id, rng):
    def maybe(*values):
        return None if rng.random() < 0.1 else rng.choice(values)

    small, moment = rng.randint(-999, 999), datetime(2024, 3, 1) + timedelta(seconds=rng.uniform(0, 2e6))
    return {
        "id": id,
        "whole": maybe(small),
        "huge": rng.choice([small] * 8 + [10**15 - 1, rng.randint(-(10**30), 10**30)]),
        "ratio": maybe(rng.uniform(-1, 1), 0.3, 0.0, rng.uniform(-1e20, 1e20), 5e-324 * small),
        "price": maybe(*[Decimal(small).scaleb(-rng.randrange(4))] * 30, Decimal("1E30"), Decimal(1) / 3),
        "at": maybe(moment.replace(tzinfo=UTC)),
        "local": datetime(1969, 11, 1) + timedelta(days=10 * rng.randrange(12)),
        "day": maybe(date(2024, 1, 1) + timedelta(small), date(1, 1, 1)),
        "done": maybe(True, False),
        "level": rng.randrange(-2, 5),
        "rate": maybe(Decimal("0.1"), Decimal("-0.25"), Decimal(20)),
        "kind": maybe("", "é\0", "long" * 50, *[f"k{int(rng.paretovariate(0.8))}"] * 30),
        "name": rng.choice("abc"),
        "serial": maybe(id * 7),
        "tags": rng.sample("pqrstu", rng.randrange(4)) + [f"t{n}" for n in range(70) if id % 200 == 0],
        "sizes": [rng.randrange(-5, 15) for _ in range(rng.randrange(4))],
        "text": rng.choice(["red fox", "blue fox", "red hen"]),
    }


def question(rng):
    keys = {key if isinstance(key, str) else key.field: key for key in rng.sample(PLAIN + BUCKETS, rng.randrange(4))}
    choices = [
        *(kind(rng.choice(NUMBERS)) for kind in (Sum, Sum, Avg)),
        *(kind(rng.choice(PLAIN)) for kind in (Min, Max, Count)),
        Percentile(rng.choice(NUMBERS), rng.choice([0, 50, 99.9, 100])),
        Count(),
    ]
    return list(keys.values()), {f"a{at}": it for at, it in enumerate(rng.sample(choices, rng.randint(1, 3)))}


@pytest.fixture
def small_stretches(small_leaves, monkeypatch):
    monkeypatch.setattr(kept, "STRETCH_ROWS", 100)


def compare(db, partitions, seed):
    rng = random.Random(seed)
    fields = FIELDS if partitions == 1 else FIELDS | {"serial": Annotated[int | None, Tag]}
    things, records = db.collection("thing", fields, partitions=partitions), {}
    for ids in range(1, 500), rng.sample(range(1, 600), 100):
        records |= {id: record(id, rng) for id in ids}
        things.put_many([records[id] for id in ids])
        things.where(id__in=[records.pop(id)["id"] for id in rng.sample(sorted(records), 40)]).delete()
    for _ in range(CASES):
        tree, (keys, aggregates), word = rng.choice(FILTERS), question(rng), rng.choice(["", "", "", "red"])
        query = things.where(oracle.to_q(tree))
        query = query.search(word) if word else query
        matches = [it for it in records.values() if oracle.matches(it, tree) and word in it["text"]]
        case = tree, word, keys, aggregates
        if not keys:
            expected = {name: groups_oracle.work_out(it, matches) for name, it in aggregates.items()}
            assert query.aggregate(**aggregates) == expected, case
            continue
        assert query.group_by(*keys).aggregate(**aggregates) == groups_oracle.groups(matches, keys, aggregates), case
        page = query.page(2, 5, facets=keys)
        assert (page.total, page.items) == (len(matches), query.page(2, 5).items), case
        for key, found in zip(keys, page.facets.values(), strict=True):
            counts = [tuple(it.values()) for it in groups_oracle.groups(matches, [key], {"n": Count()})]
            counts = [it for it in counts if it[0] is not None]
            assert list(found.items()) == (counts if isinstance(key, Bucket) else sorted(counts, key=lambda it: -it[1]))


@pytest.mark.parametrize("partitions", [1, 2])
def test_groups_agree_with_plain_python(db, small_stretches, partitions):
    compare(db, partitions, seed=partitions)


def test_groups_agree_with_plain_python_on_a_cluster(cluster, small_stretches):
    with zpage.connect(cluster.url) as db:
        compare(db, 3, seed=3)


@pytest.mark.parametrize(
    ("zone", "change"),
    [
        ("America/New_York", "2024-11-03T06:00Z"),  # 01:00 comes twice
        ("Australia/Lord_Howe", "2024-04-06T15:00Z"),  # back by half an hour
        ("Australia/Lord_Howe", "2024-10-05T15:30Z"),
        ("America/Sao_Paulo", "2017-10-15T03:00Z"),  # a day with no midnight
        ("America/Havana", "2024-11-03T05:00Z"),  # and one with two
        ("Pacific/Apia", "2011-12-30T10:00Z"),  # a day is skipped
        ("Asia/Kathmandu", "1985-12-31T18:30Z"),
    ],
)
def test_calendar_buckets_follow_the_clocks(db, zone, change):
    moment = datetime.fromisoformat(change)
    records = [{"at": moment + timedelta(minutes=n)} for n in [*range(-1700, 1700, 47), *range(-70, 70, 10), 10**5]]
    things = db.collection("thing", {"at": Annotated[datetime, Sort]})
    things.add_many(records)
    for unit in "minute", "hour", "day", "week", "month", "year":
        bucket = Bucket("at", unit, tz=zone)
        found = things.where().group_by(bucket).aggregate(n=Count())
        assert found == groups_oracle.groups(records, [bucket], {"n": Count()}), unit
        assert all(it["at"].utcoffset() == it["at"].astimezone(ZoneInfo(zone)).utcoffset() for it in found)


def test_a_float_falls_in_the_bucket_that_a_filter_would_put_it_in(db):
    things = db.collection("thing", {"x": Annotated[float, Sort]})
    values = [n / 10 for n in range(-50, 50)]
    things.add_many({"x": x} for value in values for x in (value, math.nextafter(value + 0.05, 0)))
    assert things.where().facets(Bucket("x", width=0.1)) == dict.fromkeys(values, 2)


class Line(BaseModel):
    sku: Annotated[str, Tag]


class Address(BaseModel):
    city: Annotated[str, Tag]


class Order(BaseModel):
    id: int | None = None
    total: Annotated[Decimal | None, Sort]
    address: Address
    lines: list[Line]


def test_paths_order_limit_and_lifetimes(either_db):
    orders = either_db.collection("order", Order)
    for city, total, skus in [("Oslo", "19.90", "ab"), ("Oslo", "0.10", "a"), ("Bonn", "30", ""), ("Rome", None, "b")]:
        orders.add(Order(total=total, address={"city": city}, lines=[{"sku": sku} for sku in skus]))
    orders.add(Order(total=5, address={"city": "Gone"}, lines=[]), ttl=0.001)
    while orders.get(5):
        pass
    cities = orders.where().group_by("address.city")
    assert cities.aggregate(mean=Avg("total"), order_by="-mean") == [
        {"address.city": "Bonn", "mean": 30},
        {"address.city": "Oslo", "mean": 10},
        {"address.city": "Rome", "mean": None},
    ]
    assert cities.aggregate(n=Count(), order_by=["n", "-address.city"], limit=1) == [{"address.city": "Rome", "n": 1}]
    found = orders.within(address__city="Oslo").where().group_by("lines__sku").aggregate(total=Sum("total"))
    assert [(it["lines__sku"], str(it["total"])) for it in found] == [("a", "20"), ("b", "19.9")]


@contextmanager
def interleaved(server, write):
    """Opens the collection so that ``write`` is called before each of its requests reaches the server."""
    with closing(Proxy(server.port)) as proxy, zpage.connect(proxy.url, follow=False) as db:
        things = db.collection("thing")
        proxy.before_request = write
        yield things
        proxy.before_request = lambda: None


@pytest.mark.parametrize("is_search", [False, True])
def test_writes_meanwhile_never_bring_in_another_records_value(db, server, small_stretches, is_search):
    fields = {"owner": Annotated[str, Tag], "kind": Annotated[str, Tag], "n": Annotated[int, Sort]}
    things = db.collection("thing", fields | {"text": Annotated[str, Search]})
    things.add_many({"owner": "us", "kind": f"k{n}", "n": n, "text": "ours"} for n in range(1, 301))
    gone = set()
    with zpage.connect(server.url) as other:
        theirs, rng = other.collection("thing"), random.Random(1)

        def replace_one():  # the new record gets the old one's row, and the code of its kind
            gone.add(id := rng.randint(1, 300))
            theirs.delete(id)
            theirs.add({"owner": "them", "kind": f"secret{len(gone)}", "n": -1, "text": "theirs"})

        with interleaved(server, replace_one) as ours:
            query = ours.search("ours") if is_search else ours.where(owner="us")
            found = query.group_by("kind").aggregate(n=Count(), total=Sum("n"))
    assert all(it == {"kind": f"k{it['total']}", "n": 1, "total": it["total"]} for it in found)
    assert len(gone) > 3 and {it["total"] for it in found} | gone == set(range(1, 301))


def test_a_record_whose_value_moves_is_counted_once(db, server, small_leaves):
    things = db.collection("thing", {"name": Annotated[str, Sort]})
    things.add_many({"name": f"{n % 40:02}"} for n in range(3000))
    with zpage.connect(server.url) as other:
        ids = iter(range(1, 3000, 40))
        with interleaved(server, lambda: other.collection("thing").update(next(ids, 1), name="zz")) as ours:
            counts = ours.where().facets("name")
    assert counts["zz"] > 1 and sum(counts.values()) == 3000


def test_a_lost_column_changes_no_answer(db, server, small_leaves):
    things = db.collection("thing", {"kind": Annotated[str, Tag], "n": Annotated[int, Sort]})
    things.add_many({"kind": "ab"[n % 2], "n": n} for n in range(400))
    server.client.delete(*server.client.keys("*:5:column:2"), *server.client.keys("*:codes"))
    things.add({"kind": "c", "n": 7})
    found = things.where().group_by("kind").aggregate(n=Sum("n"))
    assert found == [{"kind": "a", "n": 39_800}, {"kind": "b", "n": 40_000}, {"kind": "c", "n": 7}]


@pytest.mark.usefixtures("unfollowed")
def test_a_page_and_its_facets_take_one_script(db, server):
    things = db.collection("thing", {"kind": Annotated[str, Tag], "n": Annotated[int, Sort]})
    things.add_many({"kind": "abc"[n % 3], "n": n} for n in range(60))
    for _ in range(2):  # the first loads the script
        server.client.config_resetstat()
        page = things.where(n__gte=10).page(facets=["kind", Bucket("n", edges=[0, 50])], facet_limit=2)
    assert page.facets == {"kind": {"b": 17, "c": 17}, "n": {0: 40, 50: 10}}
    assert server.client.info("commandstats")["cmdstat_evalsha"]["calls"] == 1


@pytest.mark.parametrize(
    ("ask", "reason"),
    [
        (lambda q: q.group_by(Bucket("ratio", width=1e-9)).aggregate(), "more than 1,000,000"),
        (lambda q: q.group_by(Bucket("day", "day"), "id", max_groups=5).aggregate(), "more than 5 groups"),
        (lambda q: Bucket("at", "hour", tz="Mars/Olympus"), "not a time zone"),
        (lambda q: Bucket("at", "hour", tz="../etc"), "not a time zone"),
        (lambda q: Bucket("at", "fortnight"), "not one of the units"),
        (lambda q: Bucket("at", "day", width=3), "exactly one"),
        (lambda q: Bucket("ratio", width=math.nan), "above zero"),
        (lambda q: Bucket("whole", edges=range(10**12)), "10,000 edges"),
        (lambda q: q.facets(Bucket("whole", edges=[2, 1])), "above the one before"),
        (lambda q: q.facets(Bucket("whole", edges=["x"])), "not a number"),
        (lambda q: q.facets(Bucket("whole", width=0.5)), "whole numbers"),
        (lambda q: q.facets(Bucket("whole", "day")), "dates or times"),
        (lambda q: q.facets(Bucket("day", "hour")), "whole days"),
        (lambda q: q.facets(Bucket("local", "day", tz="UTC")), "no time zone"),
        (lambda q: q.facets(Bucket("at", edges=[datetime(2024, 1, 1)])), "no time zone"),
        (lambda q: q.aggregate(x=Sum("name")), "str, not a number"),
        (lambda q: q.aggregate(x=Percentile("sizes", 50)), "list of int, not a number"),
        (lambda q: q.aggregate(x=Max("text")), "no index serves"),
        (lambda q: Percentile("whole", 101), "from 0 to 100"),
        (lambda q: q.aggregate(), "at least one"),
        (lambda q: q.aggregate(x=Count), "must be an aggregate"),
        (lambda q: q.group_by(["kind"]), "by itself"),
        (lambda q: q.group_by("kind").aggregate(kind=Count()), "named twice"),
        (lambda q: q.group_by("kind").aggregate(total=Count(), order_by="totl"), "total"),
        (lambda q: q.group_by("kind").aggregate(limit=-1), "from 0"),
        (lambda q: q.page(facets="kind"), "is a list"),
    ],
)
def test_bad_input_is_refused_with_the_reason(db, ask, reason):
    things, rng = db.collection("thing", FIELDS), random.Random(1)
    things.add_many(record(id, rng) for id in range(1, 11))
    with pytest.raises(InvalidQuery, match=reason):
        ask(things.where())
