"""Queries a second on the primary alone, and with one replica.

Four client processes ask for the first, middle and last pages of the seven queries in turn, and check every answer.
With the replica, the primary is listed in `replicas` too, so that each takes a share. The clients and both servers
share this machine's cores, so a replica cannot add to the measured rate unless a core is free for it. The last column
is the rate at which the busier server would use a whole core, worked out from its CPU time.
"""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle

import zpage
from bench.harness import agree, cpu_ms
from bench.harness.data import Product, held, products
from bench.harness.shapes import cases
from bench.harness.subject import declare, load
from tests.servers import wait_until

SIZES = (1_000_000,)
CLIENTS, SECONDS = 4, 5


def run(bench):
    rows, primary = held(products(bench.rows)), bench.server(repl_diskless_sync_delay=0)
    load(declare(bench, primary), rows)
    pages = cases(rows)
    replica = bench.server(replicaof=f"127.0.0.1 {primary.port}")
    wait_until(lambda: replica.client.info("replication")["master_link_status"] == "up", seconds=300)
    pool = bench.enter_context(ProcessPoolExecutor(CLIENTS, multiprocessing.get_context("spawn")))

    columns = "Queries a second", "Primary, µs a query", "Replica, µs a query", "The servers' limit, a second"
    table, results = bench.table("Throughput", "Servers", *columns), {}
    both = [primary.url, replica.url]
    for name, urls, read_only in [
        ("primary alone", [], "yes"),
        ("with a read-only replica", both, "yes"),
        ("with a writable replica", both, "no"),
    ]:
        bench.say(name)
        replica.client.config_set("replica-read-only", read_only)
        for seconds in (SECONDS / 5, SECONDS):  # the first round starts the clients and loads the scripts
            before = [cpu_ms(primary.client), cpu_ms(replica.client)]
            asking = [pool.submit(ask, primary.url, urls, pages, seconds) for _ in range(CLIENTS)]
            asked = sum(each.result() for each in asking)
        used = [(cpu_ms(it.client) - earlier) / 1000 for it, earlier in zip((primary, replica), before, strict=True)]
        results[name] = asked / SECONDS, asked / max(used)
        table.add(name, results[name][0], *(1e6 * each / asked for each in used), results[name][1])

    alone, spread = results["primary alone"], results["with a writable replica"]
    bench.measure("Queries a second, primary alone", alone[0], "a second")
    bench.measure("Queries a second, with one writable replica", spread[0], "a second")
    bench.measure("The servers' limit with one writable replica, against the primary alone", spread[1] / alone[1])


def ask(url, replicas, pages, seconds):
    """How many pages one client reads in this time."""
    with zpage.connect(url, replicas=replicas) as db:
        collection, deadline = db.collection("product", Product), time.monotonic() + seconds
        for asked, case in enumerate(cycle(pages), 1):
            page = case.page(collection)
            agree(case, {"the oracle": case.answer, "zpage": (page.total, list(map(vars, page.items)))})
            if time.monotonic() > deadline:
                return asked
    return 0
