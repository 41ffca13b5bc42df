"""Every feature through every interface.

Times are medians in ms of warm calls, seen from Python. One of over 200 ms is timed once, and a dash is a feature the
interface lacks. The catalogue gains a Text field of six letters. The filter is two tags, which 2% of the rows match,
and a page is 20 whole records, oldest first, with the total. A CLI time is a whole process. HTTP is `http.client` on
one connection to `zpage serve`. OnceDB is redis-py through `zpage oncedb`, on OnceDB's own indexes over the same
hashes. Cluster is the sync API on three primaries, which share this machine's cores. Every answer, and what every
write leaves behind, is checked against plain Python.
"""

import asyncio
import random
import statistics
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import itemgetter
from typing import Annotated

import redis

import zpage
from bench import clients
from bench.clients import ORDER
from bench.harness import agree
from bench.harness.contest import answer_of
from bench.harness.data import SEED, Product, held, products
from bench.harness.shapes import SIZE, page_numbers
from bench.harness.subject import declare
from bench.oncedb import start_front
from bench.web import start_service
from tests.servers import Cluster

SIZES = (1_000, 100_000, 1_000_000)
FILTER = {"status": "active", "category": "category07"}
SYLLABLES = [consonant + vowel for consonant in "bdklmnrs" for vowel in "aeiou"]
NEEDLE = "kal"
WRITES = 100
LOADED = 5_000


class Named(Product):
    name: Annotated[str, zpage.Text]


def run(bench):
    draw = random.Random(SEED)
    rows = held(row | {"name": "".join(draw.choices(SYLLABLES, k=3))} for row in products(bench.rows + LOADED))
    rows, new = rows[: bench.rows], rows[bench.rows :]
    questions = reads(rows)
    columns = {}
    for name, (client, collection) in connect(bench, rows).items():
        bench.say(name)
        columns[name] = time_reads(name, client, collection, questions) | time_writes(name, client, collection, new)
    table = bench.table("Milliseconds", "Feature", *columns)
    for feature in columns["sync"]:
        table.add(feature, *(column.get(feature) for column in columns.values()))


def connect(bench, rows):
    """``{interface: (client, the collection behind it)}``, with the rows stored."""
    bench.say("loading")
    server = bench.server()
    cluster = bench.enter_context(Cluster(bench.program, replicas=0, cluster_node_timeout=60_000))
    single, spread = declare(bench, server, Named), declare(bench, cluster, Named)
    with ThreadPoolExecutor() as pool:  # this load is not timed, and is most of the run
        loads = [pool.submit(collection.add_many, rows) for collection in (single, spread)]
        index_for_oncedb(server.client, rows)
        agree("rows stored", {"the data": [len(rows)] * 2, "add_many": [load.result() for load in loads]})

    runner = bench.enter_context(asyncio.Runner())
    database = zpage.asyncio.connect(server.url)
    bench.callback(lambda: runner.run(database.close()))
    http = clients.Http(start_service(bench, server))
    bench.callback(http.close)
    front = redis.Redis.from_url(start_front(bench, server), protocol=2, socket_timeout=None, decode_responses=True)
    return {
        "sync": (clients.Library(single), single),
        "async": (clients.AsyncLibrary(runner.run(database.collection(single.name, Named)), runner), single),
        "CLI": (clients.CommandLine(server.url, bench.folder), single),
        "HTTP": (http, single),
        # After the others on this server, because the collection's index does not learn of OnceDB's writes.
        "OnceDB": (clients.OnceDB(bench.enter_context(front), Named.model_fields), single),
        "Cluster": (clients.Library(spread), spread),
    }


def index_for_oncedb(client, rows, step=5_000):
    for start in range(0, len(rows), step):
        indexes = defaultdict(dict)
        for row in rows[start : start + step]:
            groups = [f"*product.{field}:{row[field]}" for field in FILTER]
            for key in ("*product", f"*product.{ORDER}", *groups):
                indexes[key][row["id"]] = row[ORDER]
        pipeline = client.pipeline(transaction=False)
        for key, scores in indexes.items():
            pipeline.zadd(key, scores)
        pipeline.execute()


def reads(rows):
    """``{feature: (the client's method, its arguments, the right answer)}``"""

    def select(test):
        return sorted(filter(test, rows), key=itemgetter(ORDER))

    def page(matches, number=1):
        return len(matches), matches[(number - 1) * SIZE : number * SIZE]

    matches = select(lambda row: FILTER.items() <= row.items())
    middle, halfway = page_numbers(len(matches))["middle"], len(matches) // 2
    containing, starting = select(lambda row: NEEDLE in row["name"]), select(lambda row: row["name"].startswith(NEEDLE))
    return {
        "get": ("get", [matches[0]["id"]], matches[0]),
        "first page": ("page", [FILTER, 1], page(matches)),
        "middle page": ("page", [FILTER, middle], page(matches, middle)),
        "cursor, halfway": ("after", [FILTER], (len(matches), matches[halfway : halfway + SIZE])),
        "count": ("count", [FILTER], len(matches)),
        "rank": ("rank", [FILTER, matches[halfway]["id"]], halfway + 1),
        "contains": ("contains", [{"name__contains": NEEDLE}, 1], page(containing)),
        "startswith": ("startswith", [{"name__startswith": NEEDLE}, 1], page(starting)),
        "facets of 40 values": ("facets", [FILTER, "brand"], Counter(row["brand"] for row in matches)),
        "sum": ("sum", [FILTER, "price"], sum(row["price"] for row in matches)),
        f"iterate or export {len(matches):,}": ("export", [FILTER], matches),
    }


def time_reads(name, client, collection, questions):
    matches = collection.where(**FILTER).order_by(ORDER)
    cursor = matches.page(matches.count() // 2, size=1).next_cursor
    times = {}
    for feature, (method, arguments, expected) in questions.items():
        if hasattr(client, method):
            call = partial(getattr(client, method), *arguments, *([cursor] if method == "after" else []))
            times[feature], result = client.timed(call)
            agree(feature, {"plain Python": expected, name: plain(result)})
    return times


def time_writes(name, client, collection, new):
    """Each write goes to records of its own, beside the full collection."""
    added = new[:WRITES]
    updated = [row | {"status": "sold", ORDER: row[ORDER] + 1} for row in added]
    writes = {
        "add": ("add", [[row] for row in added], added),
        "update": ("update", [[row["id"], {key: row[key] for key in ("status", ORDER)}] for row in updated], updated),
        "increment": (
            "increment",
            [[row["id"], "price"] for row in added],
            [row | {"price": row["price"] + 1} for row in updated],
        ),
        "delete": ("delete", [[row["id"]] for row in added], [None] * WRITES),
        f"load or import {LOADED:,}": ("load", [[new]], new),
    }
    times = {}
    for feature, (method, calls, expected) in writes.items():
        if hasattr(client, method):
            times[feature] = statistics.median(
                client.once(partial(getattr(client, method), *call)).ms for call in calls
            )
            stored = collection.get_many(row["id"] for row in new[: len(expected)])
            agree(feature, {"plain Python": expected, name: plain(stored)})
    collection.where(id__gte=new[0]["id"]).delete()
    return times


def plain(result):
    """An answer in plain Python's form. CSV and OnceDB give numbers as text, which the model reads."""
    match result:
        case zpage.Page():
            return answer_of(result)
        case list() | tuple():
            return type(result)(map(plain, result))
        case Named() | {"id": _}:
            return dict(Named.model_validate(result))
        case _:
            return result
