"""Search, groups, places, paths and transactions through every interface.

The interfaces and the timing are those of the suite `interfaces`. The seeded shops have a chain and a nested city of
very unequal sizes, eight words of unequal frequency, a place, a turnover and a time. A compound index serves the page
of a chain. Every answer is checked against plain Python; of a ranked search, its total and that its records match.
"""

import asyncio
import math
import random
import statistics
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import accumulate, product
from operator import itemgetter
from typing import Annotated

from pydantic import BaseModel

import zpage
from bench import clients
from bench.clients import ORDER
from bench.harness import agree
from bench.harness.data import SEED, held
from bench.harness.shapes import SIZE
from bench.web import start_service
from tests.servers import Cluster

SIZES = (1_000, 100_000, 1_000_000)
#: Of one length and short, so that none is a completion or a typo of another.
WORDS = ["".join(letters) for letters in product("bdgklmnrst", "aeiou", "bdgklmnrst", "aeiou")]
HERE, METRES = (50.0, 10.0), 30_000
WRITES = 100


class Address(BaseModel):
    city: Annotated[str, zpage.Tag]


class Shop(BaseModel):
    id: int | None = None
    chain: Annotated[str, zpage.Tag]
    address: Address
    about: Annotated[str, zpage.Search(language=None)]
    place: Annotated[zpage.Point, zpage.Geo]
    turnover: Annotated[int, zpage.Sort]
    created: Annotated[int, zpage.Sort]


def shops(count):
    draw, weights = random.Random(SEED), list(accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))
    for id, created in enumerate(draw.sample(range(100 * count), count), 1):
        yield {
            "id": id,
            "chain": f"chain{int(draw.expovariate(0.1))}",
            "address": {"city": f"city{int(draw.expovariate(0.02))}"},
            "about": " ".join(draw.choices(WORDS, cum_weights=weights, k=8)),
            "place": {"lat": draw.gauss(HERE[0], 3), "lon": draw.gauss(HERE[1], 5)},
            "turnover": int(draw.lognormvariate(10, 1)),
            "created": created,
        }


def run(bench):
    rows = held(shops(bench.rows))
    server = bench.server()
    cluster = bench.enter_context(Cluster(bench.program, replicas=0, cluster_node_timeout=60_000))
    databases = [bench.enter_context(zpage.connect(it.url)) for it in (server, cluster)]
    single, spread = (db.collection("shop", Shop, indexes=[zpage.Index("chain", ORDER)]) for db in databases)
    bench.say("loading")
    with ThreadPoolExecutor() as pool:
        stored = list(pool.map(lambda it: it.add_many(rows), [single, spread]))
    agree("rows stored", {"the data": [len(rows)] * 2, "add_many": stored})

    runner, awaited = bench.enter_context(asyncio.Runner()), zpage.asyncio.connect(server.url)
    bench.callback(lambda: runner.run(awaited.close()))
    http = clients.Http(start_service(bench, server), "shop")
    bench.callback(http.close)
    interfaces = {
        "sync": clients.Library(single),
        "async": clients.AsyncLibrary(runner.run(awaited.collection("shop", Shop)), runner),
        "CLI": clients.CommandLine(server.url, bench.folder, "shop"),
        "HTTP": http,
        "Cluster": clients.Library(spread),
    }
    table = bench.table("Milliseconds", "Feature", *interfaces)
    for feature, (method, arguments, answer, expected) in reads(rows).items():
        times = {}
        for name, client in interfaces.items():
            if hasattr(client, method):
                times[name], result = client.timed(partial(getattr(client, method), *arguments))
                agree(feature, {"plain Python": expected, name: answer(result)})
        table.add(feature, *map(times.get, interfaces))
    time_writes(table, interfaces, databases[0], awaited, rows)


def reads(rows):
    """``{feature: (the client's method, its arguments, what to make of its result, the right answer)}``"""

    def first_page(matches, key=itemgetter(ORDER)):
        return len(matches), [row["id"] for row in sorted(matches, key=key)[:SIZE]]

    def ids(page):
        total, records = (page.total, map(dict, page.items)) if isinstance(page, zpage.Page) else page
        return total, [record["id"] for record in records]

    chain, city, words = {"chain": "chain3"}, {"address__city": "city9"}, {WORDS[2], WORDS[11]}
    of_chain = [row for row in rows if row["chain"] == "chain3"]
    of_city = [row for row in rows if row["address"]["city"] == "city9"]
    found = {row["id"] for row in rows if words.issubset(row["about"].split())}
    near, point = [row for row in rows if distance(row) <= METRES], ",".join(map(str, HERE))
    sums = Counter()
    for row in rows:
        sums[row["chain"]] += row["turnover"]
    return {
        "page by a compound index": ("sorted_page", [chain, ORDER], ids, first_page(of_chain)),
        "page by a nested path": ("sorted_page", [city, ORDER], ids, first_page(of_city)),
        "page with facets": (
            "page_with_facets",
            [city, "chain"],
            lambda page: (ids(page), page.facets["chain"]),
            (first_page(of_city), Counter(row["chain"] for row in of_city)),
        ),
        "ranked search": (
            "search",
            [" ".join(sorted(words))],
            lambda page: (ids(page)[0], len(found.intersection(ids(page)[1]))),
            (len(found), min(SIZE, len(found))),
        ),
        "nearest within 30 km": (
            "sorted_page",
            [{"place__near": f"{point},{METRES}"}, f"place@{point}"],
            ids,
            first_page(near, distance),
        ),
        "sums of all rows by chain": (
            "groups",
            [{}, "chain", "turnover"],
            lambda groups: {group["chain"]: group["sum"] for group in groups},
            sums,
        ),
        "Arrow table of 1.7% of the rows": (
            "to_arrow",
            [city],
            lambda table: table["about"].to_pylist(),
            [row["about"] for row in sorted(of_city, key=itemgetter(ORDER))],
        ),
    }


def distance(row):
    (lat, lon), (our_lat, our_lon) = map(math.radians, row["place"].values()), map(math.radians, HERE)
    chord = math.sin((lat - our_lat) / 2) ** 2 + math.cos(lat) * math.cos(our_lat) * math.sin((lon - our_lon) / 2) ** 2
    return 2 * 6_371_008.8 * math.asin(math.sqrt(chord))


def time_writes(table, interfaces, database, awaited, rows):
    """Each call adds 1 to the turnover of its own record. A transaction takes 1 from the last record too."""

    def raise_turnover(shop):
        return shop.model_copy(update={"turnover": shop.turnover + 1})

    def queue(on_shops, id):
        on_shops.increment(id, "turnover", 1)
        on_shops.increment(len(rows), "turnover", -1)

    def transfer(shops, id):
        with database.transaction() as tx:
            queue(tx.on(shops), id)

    async def transfer_async(shops, id):
        async with awaited.transaction() as tx:
            queue(tx.on(shops), id)

    writes = {
        "modify": dict.fromkeys(["sync", "async", "Cluster"], lambda shops, id: shops.modify(id, raise_turnover)),
        "transaction of two writes": {"sync": transfer, "async": transfer_async},
    }
    for feature, calls in writes.items():
        times, ids = {}, range(1, WRITES + 1)
        for name, call in calls.items():
            client, shops = interfaces[name], interfaces["Cluster" if name == "Cluster" else "sync"].collection
            expected = [shop.turnover + 1 for shop in shops.get_many(ids)]
            times[name] = statistics.median(client.once(partial(call, client.collection, id)).ms for id in ids)
            agree(feature, {"plain Python": expected, name: [shop.turnover for shop in shops.get_many(ids)]})
        table.add(feature, *map(times.get, interfaces))
