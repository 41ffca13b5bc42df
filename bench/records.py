"""Single records, and pages against the mappers that need no module.

Times are medians in ms, seen from Python. rom and walrus have every field indexed. A change starts from an
id, so rom reads the record and then saves it. Neither mapper has a call for a page with its total, so each
gets the quickest one that its parts allow.
"""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import zpage
from bench.harness import agree, geomean, race
from bench.harness.contest import time_pages, time_peer
from bench.harness.data import PRICES, STATUSES, Product, held, products
from bench.harness.shapes import cases
from bench.harness.subject import declare, load
from bench.harness.timing import once
from bench.peers.mappers import Rom, Walrus

SIZES = (1_000, 1_000_000)
THREADS, TASKS, ADDS = 16, 64, 12_800
STRIDE = 7919  # a prime: stepping by it visits records all over the collection


def run(bench):
    rows = held(products(bench.rows))
    server = bench.server()
    collection = declare(bench, server)
    load(collection, rows)
    mappers = {}
    for kind in Rom, Walrus:
        with bench.peer(kind.name):
            mapper = mappers[kind.name] = kind(bench)
            mapper.load(rows)
    bench.say("timing")
    measure_get(bench, collection, server.client, rows)
    measure_pages(bench, collection, mappers, rows)
    if "rom" in mappers:
        measure_writes(bench, collection, mappers["rom"], rows)
    measure_many_writers(bench, server, collection, rows)


def stepping(call, rows):
    """Each call gets the next of one fixed run of rows, so contenders that take turns do the same work."""
    turns = count(1)
    return lambda: call(rows[(turn := next(turns)) * STRIDE % len(rows)], turn)


def measure_get(bench, collection, client, rows):
    def bare(row, _):
        fields = client.hgetall(f"product:{row['id']}")
        return Product.model_validate({name.decode(): value for name, value in fields.items()})

    timings = race({"zpage": stepping(lambda row, _: collection.get(row["id"]), rows), "bare": stepping(bare, rows)}, 1)
    agree("get", {name: timing.result for name, timing in timings.items()})
    ours, theirs = timings["zpage"].ms, timings["bare"].ms
    bench.table("Reading one record", "zpage", "HGETALL and validation").add(ours, theirs)
    bench.measure("Time of get, against HGETALL and validation", ours / theirs)


def measure_pages(bench, collection, mappers, rows):
    table = bench.table("A page of 20 with its total", "Query", "Matches", "Page", "zpage", "rom", "walrus", "Lead")
    leads = []
    for case in cases(rows):
        if case.depth != "middle":  # the mappers take seconds for any page, and as long for one as for another
            continue
        ours = time_pages(case, {"zpage": collection})["zpage"]
        theirs = {name: time_peer(mapper, case) for name, mapper in mappers.items()}
        lead = min((ms / ours for ms in theirs.values() if ms), default=None)
        table.add(*case.cells(), ours, theirs.get("rom"), theirs.get("walrus"), lead)
        leads += [lead] if lead else []
    name = "Pages, against the better of rom and walrus (geometric mean)"
    bench.measure(name, geomean(leads))
    bench.note("rom cannot express `not`, nor `or` across fields.")


def measure_writes(bench, collection, rom, rows):
    def new(row):
        return {name: value for name, value in row.items() if name != "id"}

    def changes(row, turn):
        """Values that differ on each visit to a row, because rom skips a save that changes nothing."""
        return {"price": (row["price"] + turn) % PRICES, "status": list(STATUSES)[turn % 3]}

    def rom_update(row, turn):
        entity = rom.model.get(row["id"])
        entity.update(**changes(row, turn)).save()
        return entity

    def rom_increment(row, _):
        entity = rom.model.get(row["id"])
        entity.price += 1
        entity.save()
        return entity.price

    contests = {
        "update": (lambda row, turn: collection.update(row["id"], **changes(row, turn)), rom_update),
        "increment": (lambda row, _: collection.increment(row["id"], "price"), rom_increment),
        "add": (lambda row, _: collection.add(Product(**new(row))), lambda row, _: rom.add(new(row))),
    }
    table = bench.table("Writing one record", "Write", "zpage", "rom")
    for write, (ours, theirs) in contests.items():
        timings = race({"zpage": stepping(ours, rows), "rom": stepping(theirs, rows)}, 0.5)
        mine, other = timings["zpage"].result, timings["rom"].result
        agree(write, {"zpage": mine, "rom": other if write == "increment" else Product(**rom.as_row(other))})
        table.add(write, timings["zpage"].ms, timings["rom"].ms)
        bench.measure(f"Single {write}, against rom", timings["rom"].ms / timings["zpage"].ms)


def measure_many_writers(bench, server, collection, rows):
    """Each thread or task adds records one at a time."""
    records = [Product(**rows[turn * STRIDE % len(rows)] | {"id": None}) for turn in range(ADDS)]

    def in_threads():
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(lambda first: list(map(collection.add, records[first::THREADS])), range(THREADS)))

    async def in_tasks():
        async def add_each(first):
            for record in records[first::TASKS]:
                await remote.add(record)

        async with zpage.asyncio.connect(server.url) as db:
            remote = await db.collection(collection.name, Product)
            await asyncio.gather(*map(add_each, range(TASKS)))

    for name, add_all in {f"{THREADS} threads": in_threads, f"{TASKS} tasks": lambda: asyncio.run(in_tasks())}.items():
        before = collection.where().count()
        ms, _ = once(add_all)
        agree(name, {"added": ADDS, "counted": collection.where().count() - before})
        bench.measure(f"Single adds from {name}", 1000 * ADDS / ms, "rows a second")
