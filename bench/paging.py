"""A page of 20 with its total.

Seven query shapes, sorted newest first, at their first, middle and last page. Times are medians in ms, seen
from Python. zpage returns model instances; the peers return raw rows, each in the best of its ways.
Only redis-om and SQLAlchemy return models too, from RediSearch and from PostgreSQL before it is tailored.
PostgreSQL and SQLite are timed twice: with an index on every column, which serves any filter and sort as zpage's
indexes do, and then *tailored* to these very queries, with composite and covering indexes and rewritten SQL.
So is zpage: with its markers alone, and then with a compound index for each shape that one can serve.
"""

import asyncio
from typing import Annotated

from pydantic import BaseModel

import zpage
from bench.harness import agree, geomean, longest_command_ms, once, timed, used_memory
from bench.harness.contest import answer_of, fastest, leads, time_pages, time_peer
from bench.harness.data import Product, held, products
from bench.harness.shapes import SHAPES, cases
from bench.harness.subject import declare, load, tailor
from bench.peers.models import RedisOm, SqlAlchemy
from bench.peers.recipes import Recipes
from bench.peers.redisearch import RediSearch
from bench.peers.sql import Postgres, Sqlite
from bench.peers.sql_catalogue import SqlCatalogue

SIZES = (1_000_000,)
SQL = ["PostgreSQL", "SQLite"]
PEERS = ["RediSearch", *SQL]
TAILORED = [f"{name}, tailored" for name in SQL]
VIEWS = {
    "an index on every column": ("zpage", PEERS),
    "SQL tailored to each query": ("zpage", [*PEERS, *TAILORED]),
    "each side tailored": ("zpage, tailored", [*PEERS, *TAILORED]),
}
AWAITS_PER_TIMING = 10  # so that entering the event loop is not charged to one page


class Narrow(BaseModel):
    """What the memory figure is measured on: an id, two Sort and two Tag fields."""

    id: int | None = None
    status: Annotated[str, zpage.Tag]
    category: Annotated[str, zpage.Tag]
    price: Annotated[int, zpage.Sort]
    created: Annotated[int, zpage.Sort]


def run(bench):
    rows = held(products(bench.rows))
    pages = cases(rows)
    server = bench.server()
    collection = declare(bench, server)
    peers = measure_loads(bench, server, collection, rows)

    times = {case: {} for case in pages}
    for kind in Postgres, Sqlite:
        with bench.peer(kind.name):
            peer = peers[f"{kind.name}, tailored"] = SqlCatalogue(sql := kind(bench), rows)
            for case in pages:
                times[case][peer.name] = time_peer(peer, case)
            if kind is Postgres:
                time_models(bench, times, SqlAlchemy, sql)
            peer.tailor()
    time_models(bench, times, RedisOm, peers.get("RediSearch"))

    bench.say("pages")
    runner = bench.enter_context(asyncio.Runner())
    database = zpage.asyncio.connect(server.url)
    bench.callback(lambda: runner.run(database.close()))
    awaited = runner.run(database.collection(collection.name, Product))
    for case in pages:
        times[case] |= time_pages(case, {"zpage": collection})
        times[case]["zpage async"] = time_async(runner, awaited, case)
        times[case] |= {name: time_peer(peer, case) for name, peer in peers.items()}
    longest = longest_command_ms(server)
    tailored = tailor(bench, server, SHAPES, len(rows))
    for case in pages:
        times[case] |= time_pages(case, {"zpage, tailored": tailored})
    report_pages(bench, times)
    bench.measure("Longest script of the queries", max(longest, longest_command_ms(server)), "ms")
    report_by_score(bench, peers["recipes"], pages[2])


def measure_loads(bench, server, collection, rows):
    """Loads zpage and the peers that live in Redis, and returns those peers by name."""
    table = bench.table("Bulk load", "Store", "Rows a second", "Bytes a row")

    def record(name, server, empty, seconds):
        longest, size = longest_command_ms(server), (used_memory(server) - empty) / len(rows)
        table.add(name, len(rows) / seconds, size)
        return longest, size

    bench.say("zpage")
    with bench.server() as other:
        empty = used_memory(other)
        seconds = load(declare(bench, other, Narrow), rows, Narrow)
        _, narrow_size = record("zpage, without the third Tag field", other, empty, seconds)
    empty = used_memory(server)
    seconds = {"zpage": load(collection, rows)}
    longest, _ = record("zpage", server, empty, seconds["zpage"])

    peers = {}
    for kind in RediSearch, Recipes:
        with bench.peer(kind.name):
            peer = peers[kind.name] = kind(bench)
            empty = used_memory(peer.server)
            seconds[peer.name] = once(lambda peer=peer: peer.load(rows)).ms / 1000
            record(peer.name, peer.server, empty, seconds[peer.name])

    ratio = seconds["RediSearch"] / seconds["zpage"] if "RediSearch" in peers else None
    bench.measure("Bulk load, against RediSearch through redis-py", ratio)
    bench.measure("Memory a row, with an id, two Sort and two Tag fields", narrow_size, "B")
    bench.measure("Longest script of the load", longest, "ms")
    return peers


def time_models(bench, times, kind, store):
    with bench.peer(kind.name):
        peer = kind(bench, store)
        for case, ms in times.items():
            ms[peer.name] = time_peer(peer, case)


def time_async(runner, collection, case):
    async def pages():
        return [await case.page(collection) for _ in range(AWAITS_PER_TIMING)]

    ms, results = timed(lambda: runner.run(pages()))
    agree(case, {"the oracle": case.answer, "zpage async": answer_of(results[-1])})
    return ms / AWAITS_PER_TIMING


def report_pages(bench, times):
    columns = ["zpage", "zpage async", "zpage, tailored", *PEERS, *TAILORED, "recipes", RedisOm.name, SqlAlchemy.name]
    table = bench.table("Pages", "Query", "Matches", "Page", *columns)
    for case, ms in times.items():
        table.add(*case.cells(), *map(ms.get, columns))

    every = times.values()
    for view, (side, names) in VIEWS.items():
        sided = [ms | {"zpage": ms[side]} for ms in every]
        servers = leads(sided, [name for name in names if not name.startswith("SQLite")])
        bench.measure(f"With {view}: against the best peer (geometric mean)", geomean(leads(sided, names)))
        bench.measure(f"With {view}: against the best server (geometric mean)", geomean(servers))
        bench.measure(f"With {view}: worst query against the best server", min(servers, default=None))
    for name in columns[3:]:
        bench.measure(f"Against {name} (geometric mean)", geomean(leads(every, [name])))
    ours = {(case.shape, case.depth): ms["zpage"] for case, ms in times.items()}
    gap = max(ours[shape, "last"] - ours[shape, "first"] for shape in SHAPES)
    bench.measure("Last page less first page, worst query", gap, "ms")
    bench.measure("Time of async against sync (geometric mean)", geomean(leads(every, ["zpage async"])))


def report_by_score(bench, recipes, case):
    ms = fastest(case, case.answer, {"by score": lambda: recipes.by_score(case.offset)}, recipes.answer)
    bench.measure(f"ZRANGEBYSCORE with LIMIT: {case}", ms, "ms")
