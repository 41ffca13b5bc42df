"""One collection over a cluster of three primaries.

Times are medians in ms, seen from Python; the client and all three primaries share this machine's cores.
"Merging" is the usual way to page across shards: fetch the first offset + size rows of each and merge them.
It is given the matches of each query in ready-made sorted sets, one on each primary, and fetches ids only.
"""

import heapq
from itertools import count, islice
from operator import itemgetter

from bench.harness import geomean, longest_command_ms, used_memory
from bench.harness.bench import SLOWLOG
from bench.harness.contest import fastest, time_pages
from bench.harness.data import held, products
from bench.harness.shapes import SHAPES, SIZE, cases
from bench.harness.subject import declare, load
from bench.peers.pipelines import write_rows
from tests.servers import Cluster

SIZES = (1_000_000,)
DEEP_SHARE = 0.1  # a query that matches less of the rows than this has no deep page to speak of


def run(bench):
    rows = held(products(bench.rows))
    cluster = bench.enter_context(Cluster(bench.program, replicas=0, cluster_node_timeout=60_000, **SLOWLOG))
    collection = declare(bench, cluster)
    measure_load(bench, cluster.servers, collection, rows)

    bench.say("pages")
    pages = cases(rows)
    times, work = {}, {}
    for case in pages:
        times[case.shape, case.depth] = time_pages(case, {"zpage": collection})["zpage"]
        work[case] = script_ms(cluster.servers, lambda case=case: case.page(collection))
    longest = max(map(longest_command_ms, cluster.servers))

    bench.say("merging")
    table = bench.table("Pages", "Query", "Matches", "Page", "zpage", "In scripts, all primaries", "Merging")
    leads = []
    for case in pages:
        ours = times[case.shape, case.depth]
        merging = time_merging(cluster, case, rows) if case.depth == "last" else None
        table.add(*case.cells(), ours, work[case], merging)
        if merging and case.total >= DEEP_SHARE * len(rows):
            leads.append(merging / ours)

    depth = [times[shape, "last"] / times[shape, "first"] for shape in SHAPES]
    bench.measure("Time of the last page against the first, worst query", max(depth))
    bench.measure("The same, geometric mean", geomean(depth))
    middle = max(times[shape, "middle"] / times[shape, "first"] for shape in SHAPES)
    bench.measure("Time of the middle page against the first, worst query", middle)
    bench.measure(f"Last page against merging, worst query that matches {DEEP_SHARE:.0%} or more", min(leads))
    bench.measure("Longest script", longest, "ms")


def measure_load(bench, servers, collection, rows):
    empty = list(map(used_memory, servers))
    seconds = load(collection, rows)
    longest = max(map(longest_command_ms, servers))
    sizes = [used_memory(server) - before for server, before in zip(servers, empty, strict=True)]
    table = bench.table("Primaries", "Primary", "Keys", "MB")
    for number, (server, size) in enumerate(zip(servers, sizes, strict=True), 1):
        table.add(number, server.client.dbsize(), size / 1e6)
    even = sum(sizes) / len(sizes)
    bench.measure("Memory of a primary, furthest from even", max(abs(size / even - 1) for size in sizes) * 100, "%")
    bench.measure("Partitions", collection.describe().partitions, "in all")
    bench.measure("Memory a row", sum(sizes) / len(rows), "B")
    bench.measure("Bulk load", len(rows) / seconds, "rows a second")
    bench.measure("Longest script of the load", longest, "ms")


def script_ms(servers, call, repeats=10):
    """What one call costs the servers together. It includes their waits for a core, so it errs high."""
    for server in servers:
        server.client.config_resetstat()
    for _ in range(repeats):
        call()
    commands = [item for server in servers for item in server.client.info("commandstats").items()]
    return sum(stats["usec"] for name, stats in commands if name.startswith("cmdstat_eval")) / 1000 / repeats


def time_merging(cluster, case, rows):
    matches = case.shape.select(rows)
    shards = {key_on(cluster, server): server.client for server in cluster.servers}
    for number, (key, client) in enumerate(shards.items()):
        client.delete(key)
        own = (row for row in matches if row["id"] % len(shards) == number)
        write_rows(client, own, lambda row, key=key: [("ZADD", key, row["created"], row["id"])])

    def merge():
        steps = cluster.client.pipeline()
        for key in shards:
            steps.zcard(key).zrevrange(key, 0, case.offset + SIZE - 1, withscores=True)
        replies = steps.execute()
        merged = heapq.merge(*replies[1::2], key=itemgetter(1), reverse=True)
        return sum(replies[::2]), [int(id) for id, _ in islice(merged, case.offset, case.offset + SIZE)]

    return fastest(case, (case.total, [row["id"] for row in case.rows]), {"merging": merge})


def key_on(cluster, server):
    keys = (f"shard{number}" for number in count())
    return next(key for key in keys if cluster.client.get_node_from_key(key).port == server.port)
