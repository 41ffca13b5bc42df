"""OnceDB's commands

The catalogue is stored in OnceDB's layout, with group indexes on status, category and brand and a sort index
on price. ``zpage oncedb`` runs as a process of its own. Every contender but the collection uses redis-py, and
those that work by hand go straight to the server and pipeline their commands. The answers are compared. Last,
the same hashes are adopted as a collection, and the same pages are asked of that.
"""

import csv
import re
import statistics
import subprocess
import sys
from collections import defaultdict
from functools import partial
from itertools import islice
from urllib.parse import urlsplit

import redis

import zpage
from bench.harness import agree, find_program, geomean, longest_command_ms, once, race
from bench.harness.data import RARE_BRAND, Product, products

SIZES = (1_000_000,)

GROUPS = ("status", "category", "brand")
PAGE = 20
FLOOD_FROM_ROWS = 100_000


def run(bench):
    server = bench.server()
    front = start_front(bench, server)
    client = bench.enter_context(redis.Redis.from_url(front, protocol=2, socket_timeout=None))
    db = bench.enter_context(zpage.connect(server.url))
    passing_through(bench, server, front, client)
    writing(bench, server, client)
    bench.say("loading")
    load(server.client, products(bench.rows))
    scanning(bench, server, client, db)
    finding(bench, server, client, db)
    moving(bench, client, db)


def start_front(bench, server):
    command = [sys.executable, "-m", "zpage", "oncedb", "--url", server.url, "--port", "0"]
    process = bench.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
    bench.callback(process.terminate)
    return re.search(r"redis://[\d.]+:\d+", process.stderr.readline())[0]


def load(client, records):
    while batch := list(islice(records, 10_000)):
        pipeline, indexes = client.pipeline(transaction=False), defaultdict(dict)
        for record in batch:
            id, written = record["id"], record["created"] * 1000
            pipeline.hset(f"product:{id}", mapping=record)
            indexes["*product"][id], indexes["*product.price"][id] = written, record["price"]
            for field in GROUPS:
                indexes[f"*product.{field}:{record[field]}"][id] = written
        for key, scores in indexes.items():
            pipeline.zadd(key, scores)
        pipeline.execute()


def passing_through(bench, server, front, client):
    bench.say("passing through")
    table = bench.table("SET and GET, commands a second", "Client", "Direct", "Through the front", "Share")

    def pipelined(target):
        pipeline = target.pipeline(transaction=False)
        for number in range(500):
            pipeline.set(f"key:{number}", number).get(f"key:{number}")
        return pipeline.execute()

    times = race({"direct": lambda: pipelined(server.client), "front": lambda: pipelined(client)}, 0.5)
    agree("a pipeline", {name: timing.result for name, timing in times.items()})
    direct, through = (round(1e6 / timing.ms) for timing in times.values())
    table.add("redis-py, pipelines of 1,000", direct, through, through / direct)
    bench.measure("pass-through, redis-py pipelines, share of direct", through / direct)

    if bench.rows < FLOOD_FROM_ROWS:
        bench.note(f"redis-benchmark takes no account of the rows, and runs only from {FLOOD_FROM_ROWS:,} up.")
        return
    with bench.peer("redis-benchmark"):
        program = find_program("redis-benchmark")
        for depth in (1, 16, 100, 1000):
            count = min(1_000_000, 30_000 * depth)
            rounds = [[flood(program, url, depth, count) for url in (server.url, front)] for _ in range(3)]
            direct, through = (round(statistics.median(rates)) for rates in zip(*rounds, strict=True))
            table.add(f"redis-benchmark, 50 clients, {depth} at a time", direct, through, through / direct)
            if depth > 1:
                name = f"pass-through, redis-benchmark pipelines of {depth}, share of direct"
                bench.measure(name, through / direct)


def flood(program, url, depth, count):
    options = f"-p {urlsplit(url).port} -t set,get -r 100000 -P {depth} -n {count} --csv"
    printed = subprocess.run([program, *options.split()], capture_output=True, text=True, check=True).stdout
    return statistics.harmonic_mean(float(row["rps"]) for row in csv.DictReader(printed.splitlines()))


def writing(bench, server, client):
    bench.say("writing")
    records = list(products(min(bench.rows, 2000)))

    def upserts():
        pipeline = client.pipeline(transaction=False)
        for record in records:
            operators = {"id": "@", "price": "/"} | dict.fromkeys(GROUPS, "?")
            words = [(field, operators.get(field, "="), value) for field, value in record.items()]
            pipeline.execute_command("upsert", "product", *(word for triple in words for word in triple))
        pipeline.execute()

    def by_hand():
        pipeline = server.client.pipeline()
        for record in records:
            id, written = record["id"], record["created"] * 1000
            pipeline.hset(f"product:{id}", mapping=record)
            pipeline.zadd("*product", {id: written}).zadd("*product.price", {id: record["price"]})
            for field in GROUPS:
                pipeline.zadd(f"*product.{field}:{record[field]}", {id: written})
        pipeline.execute()

    def written(write):
        server.client.flushall()
        write()
        indexes = {key: set(server.client.zrange(key, 0, -1)) for key in server.client.keys(r"\**")}
        return indexes, server.client.hgetall("product:1"), server.client.dbsize()

    contenders = {"UPSERT": upserts, "HSET and ZADD by hand": by_hand}
    agree("the keys written", {name: written(write) for name, write in contenders.items()})
    table = bench.table("Pipelined writes with four indexes", "Way", "Records a second")
    for name, timing in race(contenders).items():
        table.add(name, round(len(records) / timing.ms * 1000))
    server.client.flushall()


def scanning(bench, server, client, db):
    bench.say("scanning")
    words = ("hsearch", "product:*", "price", "<", 2000, "status", "=", "active")

    def by_hand():
        reply, cursor = [], None
        while cursor != 0:
            cursor, keys = server.client.scan(cursor or 0, "product:*", 1000, "hash")
            pipeline = server.client.pipeline(transaction=False)
            for key in keys:
                pipeline.hmget(key, "price", "status")
            for key, (price, status) in zip(keys, pipeline.execute(), strict=True):
                if status == b"active" and int(price) < 2000:
                    reply += key, price, status
        return reply

    contenders = {
        "SCAN and pipelined HMGET": by_hand,
        "HSEARCH through the front": lambda: client.execute_command(*words),
        "HSEARCH from Python": lambda: db.oncedb.execute(*words),
    }
    table = bench.table("A scan that keeps 1% of the hashes", "Way", "ms", "Longest command, ms")
    times, answers = {}, {}
    for name, call in contenders.items():
        longest_command_ms(server)
        times[name], reply = min(once(call), once(call))
        answers[name] = sorted(zip(*[iter(reply)] * 3, strict=True))
        table.add(name, times[name], longest_command_ms(server))
    agree("the scan", answers)
    hand, through, _ = times.values()
    bench.measure("hsearch against a pipelined client-side scan", hand / through)


def finding(bench, server, client, db):
    bench.say("finding")
    columns = ("Groups", "Rows", "Matches", "By hand, ms", "Front, ms", "Python, ms", "By hand / front")
    table = bench.table("FIND on two indexes, against ZINTERSTORE and HMGET", *columns, "Longest script, ms")
    ratios, longest = [], []

    def by_hand(groups, start, stop):
        weights = {index_key(*group): int(not at) for at, group in enumerate(groups.items())}
        pipeline = server.client.pipeline(transaction=False)
        total, ids, _ = pipeline.zinterstore("tmp", weights).zrange("tmp", start, stop).unlink("tmp").execute()
        keys = [b"product:" + id for id in ids]
        for key in keys:
            pipeline.hmget(key, list(groups))
        rows = zip(keys, pipeline.execute(), strict=True)
        return [total, *(item for key, values in rows for item in (key, *values))]

    for groups in (
        {"status": "active", "category": "category03"},
        {"category": "category03", "brand": "brand07"},
        {"status": "active", "brand": RARE_BRAND},
        {"price": None, "status": "active"},
    ):
        total = by_hand(groups, 0, 0)[0]
        windows = {
            "first page": (0, PAGE - 1),
            "middle page": (total // 2, total // 2 + PAGE - 1),
            "all": (0, -1),
        }
        if "price" in groups:
            del windows["all"]  # half of the catalogue
        for label, window in windows.items():
            words = ["find", "product", *window, *group_words(groups)]
            times = race(
                {
                    "by hand": partial(by_hand, groups, *window),
                    "front": partial(client.execute_command, *words),
                    "Python": partial(db.oncedb.execute, *words),
                }
            )
            agree(f"find {groups} {window}", {name: timing.result for name, timing in times.items()})
            longest_command_ms(server)
            client.execute_command(*words)
            longest.append(longest_command_ms(server))
            ratio = times["by hand"].ms / times["front"].ms
            if "price" not in groups:
                ratios.append(ratio)
            name = " and ".join(value or field for field, value in groups.items())
            table.add(name, label, total, *(t.ms for t in times.values()), ratio, longest[-1])
    bench.measure("longest script of a find", max(longest), "ms")
    bench.measure("two-group find against ZINTERSTORE and HMGET, geometric mean", geomean(ratios))
    bench.measure("two-group find against ZINTERSTORE and HMGET, worst case", min(ratios))


def moving(bench, client, db):
    bench.say("adopting")
    adopted = once(lambda: db.collection("product", Product, adopt=True))
    bench.measure("time to adopt the hashes as a collection", adopted.ms / 1000, "s")
    columns = ("Groups", "Page", "FIND, ms", "Collection, ms", "Gain")
    table, gains = bench.table("A page by price with its total, before and after the move", *columns), []

    def find(groups, number):
        window = (number - 1) * PAGE, number * PAGE - 1
        total, *items = client.execute_command("find", "product", *window, *group_words(groups), "price", "/+", "*")
        width = len(groups) + 2
        return total, [int(price) for price in items[width - 1 :: width]]

    def page(groups, number):
        found = adopted.result.where(**groups).order_by("price").page(number, PAGE)
        return found.total, [product.price for product in found.items]

    for groups in (
        {},
        {"status": "active"},
        {"status": "active", "category": "category03"},
        {"category": "category03", "brand": "brand07"},
        {"brand": RARE_BRAND},
    ):
        for label, number in {"first": 1, "middle": page(groups, 1)[0] // PAGE // 2 + 1}.items():
            times = race({way.__name__: partial(way, groups, number) for way in (find, page)})
            # The two break ties in price differently, so it is the prices that must agree.
            agree(f"page {number} of {groups}", {name: timing.result for name, timing in times.items()})
            gains.append(times["find"].ms / times["page"].ms)
            table.add(" and ".join(groups.values()) or "none", label, *(t.ms for t in times.values()), gains[-1])
    bench.measure("a collection against find, geometric mean", geomean(gains))


def index_key(field, value):
    """A value of None names the field's sort index."""
    return f"*product.{field}:{value}" if value else f"*product.{field}"


def group_words(groups):
    return [word for field, value in groups.items() for word in ((field, "?", value) if value else (field, "/", "*"))]
