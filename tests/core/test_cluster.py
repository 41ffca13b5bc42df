"""Redis Cluster and Sentinel, on loopback."""

import asyncio
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from typing import Annotated

import pytest
import redis
import redis.asyncio

import zpage
from tests.core import oracle
from tests.core.models import Article, ids
from tests.servers import Cluster, Server, wait_until
from zpage import Keep, Q, Sort, Tag, Text
from zpage.query.filter.evaluation import Evaluation
from zpage.values.types import INT

FIELDS = {"n": Annotated[int, Sort], "group": Annotated[int, Tag], "name": str | None}


def fill(things, rows, **options):
    things.add_many(({"n": n * 7919 % rows, "group": n % 2} for n in range(1, rows + 1)), **options)


def test_a_collection_spreads_over_the_primaries(cluster):
    things = zpage.connect(cluster.servers[-1].url).collection("thing", FIELDS)
    fill(things, 12_000)
    assert all(3600 < len(primary.client.keys("thing:{p*}:*")) < 4400 for primary in cluster.primaries())
    expected = sorted(range(1, 12_001, 2), key=lambda n: -(n * 7919 % 12_000))
    for number in (1, 20, 150, 290, 300):
        page = things.where(group=1).order_by("-n").page(number)
        assert (page.total, ids(page.items)) == (6000, expected[20 * number - 20 : 20 * number])
    things.put({"id": 50_000, "n": 0, "group": 0})
    assert things.add({"n": 0, "group": 0})["id"] == 50_001


@pytest.mark.parametrize("order", ["n", "-n", "group"])
def test_pages_are_right_when_the_partitions_are_no_fair_samples(db, order):
    things = db.collection("thing", {"n": Annotated[int | None, Sort], "group": Annotated[int, Sort]}, partitions=3)
    records = [{"id": id, "n": id % 7 or None, "group": zlib.crc32(INT.key(id)) % 3} for id in range(1, 6001)]
    things.add_many(records)
    for tree in ("and",), ("group", 1), ("or", ("group", 2), ("id__lt", 50)):
        expected, query = oracle.select(records, tree, [order]), things.where(oracle.to_q(tree)).order_by(order)
        for size in 97, 1500:
            for number in range(1, len(expected) // size + 3):
                assert query.page(number, size).items == expected[(number - 1) * size : number * size]


@pytest.mark.thorough
@pytest.mark.parametrize("doomed", [Q(), Q(n__lt=1490), Q(n__lt=2500), Q(n__gt=1400)])
@pytest.mark.parametrize("round", [1, 2])
@pytest.mark.parametrize("number", [72, 80, 145])
def test_a_page_ends_in_order_when_rows_go_between_its_rounds(db, server, monkeypatch, doomed, round, number):
    things = db.collection("thing", FIELDS, partitions=3)
    fill(things, 3000)
    rounds, ask_all = count(1), Evaluation.ask_all

    def ask_then_delete(search, script, requests):
        results = yield from ask_all(search, script, requests)
        if next(rounds) == round:
            zpage.connect(server.url).collection("thing").where(doomed).delete(all=True)
        return results

    monkeypatch.setattr(Evaluation, "ask_all", ask_then_delete)
    values = [it["n"] for it in things.where().order_by("n").page(number).items]
    assert values == list(range(min(values, default=0), max(values, default=-1) + 1))


@pytest.mark.parametrize(("name", "scripts"), [("short", 3), ("long" * 10_000, 6)], ids=["small", "large"])
@pytest.mark.usefixtures("unfollowed")
def test_a_first_page_takes_one_round_unless_its_records_are_large(db, server, name, scripts):
    things = db.collection("thing", FIELDS, partitions=3)
    things.add_many({"n": -n, "group": 0, "name": name} for n in range(200))
    things.where().first()
    server.client.config_resetstat()
    page = things.where().order_by("n").page()
    assert [(it["id"], it["name"]) for it in page.items] == [(id, name) for id in range(200, 180, -1)]
    assert server.client.info("commandstats")["cmdstat_evalsha"]["calls"] == scripts


def test_cluster_clients_work_too(cluster):
    fill(zpage.connect(cluster.client).collection("thing", FIELDS), 100)

    async def total():
        client = redis.asyncio.RedisCluster("127.0.0.1", cluster.servers[1].port, decode_responses=True)
        async with zpage.asyncio.connect(client) as db:
            return await (await db.collection("thing")).where().sum("n")

    assert asyncio.run(total()) == 4950


def test_upkeep_works_across_partitions(cluster):
    db = zpage.connect(cluster.url)
    things = db.collection("thing", FIELDS)
    fill(things, 300)
    fill(things, 100, ttl=0.05)
    wait_until(lambda: things.where().count() == 300)
    things = db.collection("thing", {"name": Annotated[str | None, Text]})
    reports = things.follow()
    next(reports)
    [key] = cluster.client.keys("thing:*:7", target_nodes="primaries")
    cluster.client.hset(key, "name", "分页")
    assert (next(reports).mended, ids(things.where(name__contains="页"))) == (1, [7])
    cluster.client.delete(cluster.client.keys("zpage:thing:*:live", target_nodes="primaries")[0])
    assert things.check().problems != [] == things.check(repair=True).problems
    assert things.where(group=1).count() == 150
    db.drop("thing")
    assert cluster.client.keys(target_nodes="primaries") == []


def test_what_needs_one_partition_gets_one(cluster):
    db = zpage.connect(cluster.url)
    articles, feed = db.collection("article", Article), db.collection("feed", FIELDS, keep=Keep("n", count=10))
    fill(feed, 100)
    assert (articles.describe().partitions, feed.where().min("n")) == (1, 90)
    with pytest.raises(zpage.SchemaError, match="cannot be adopted on a cluster"):
        db.collection("old", FIELDS, adopt=True)


def test_a_collection_is_copied_from_one_server(db, cluster):
    source = db.collection("thing", FIELDS)
    fill(source, 1500)
    source.expire(7, 1000)
    target = zpage.connect(cluster.url).collection("thing", FIELDS)
    source.delete(1500)
    assert source.copy_to(target) == 1499
    assert list(target.where().order_by("n")) == list(source.where().order_by("n"))
    assert 900 < cluster.client.ttl(*cluster.client.keys("thing:*:7", target_nodes="primaries")) <= 1000
    assert target.add({"n": 0, "group": 0})["id"] == 1501


@contextmanager
def writing(things):
    """Writers and a reader run for the length of the block. Gives the ids that were acknowledged."""
    acknowledged, is_over = [], threading.Event()

    def write():
        while not is_over.is_set():
            id = things.add({"n": 0, "group": 7})["id"]
            assert things.increment(id, "n") == 1
            acknowledged.append(id)

    def read():
        while not is_over.wait(0.02):
            assert things.where(group__in=[0, 1]).count() == 2000

    def wait_for_more():
        before = len(acknowledged)
        wait_until(lambda: len(acknowledged) > before + 100 or any(worker.done() for worker in workers), 60)

    with ThreadPoolExecutor() as pool:
        workers = [pool.submit(work) for work in (write, write, read)]
        try:
            wait_for_more()
            yield acknowledged
            wait_for_more()
        finally:
            is_over.set()
        for worker in workers:
            worker.result()


def move_slot(cluster, slot, source, target):
    """What redis-cli --cluster reshard does, a few keys at a time."""
    target.client.execute_command("CLUSTER", "SETSLOT", slot, "IMPORTING", source.id)
    source.client.execute_command("CLUSTER", "SETSLOT", slot, "MIGRATING", target.id)
    while keys := source.client.execute_command("CLUSTER", "GETKEYSINSLOT", slot, 3):
        source.client.migrate("127.0.0.1", target.port, keys, 0, 5000)
    for server in (target, source, *cluster.primaries()):
        server.client.execute_command("CLUSTER", "SETSLOT", slot, "NODE", target.id)


def test_resharding_and_a_failover_under_writes(program):
    with Cluster(program) as cluster:
        things = zpage.connect(cluster.url).collection("thing", FIELDS)
        fill(things, 2000)
        first, second, _ = cluster.primaries()
        with writing(things) as acknowledged:
            for key in first.client.keys("zpage:thing:*:state")[:1]:
                move_slot(cluster, cluster.client.keyslot(key), first, second)
                second.client.script_flush()
        assert ids(things.where(group=7, n=1)) == sorted(acknowledged)
        assert things.check().problems == []

        with writing(things):
            # Replication is asynchronous, so let the replica catch up: what it lacks would be lost.
            first.client.client_pause(10_000, all=False)
            offset = first.client.info("replication")["master_repl_offset"]
            wait_until(lambda: cluster.servers[3].client.info("replication")["master_repl_offset"] >= offset)
            first.kill()
        assert (things.where(group=7).exclude(n=1).count(), things.check().problems) == (0, [])


def test_a_node_that_stays_down_is_an_error_and_no_partial_total(monkeypatch):
    with Cluster(replicas=0, cluster_require_full_coverage="no") as cluster:
        things = zpage.connect(cluster.url).collection("thing", FIELDS)
        fill(things, 100)
        monkeypatch.setattr("zpage.wire.link.FAILOVER_SECONDS", 0.3)
        cluster.servers[2].kill()
        with pytest.raises(zpage.Unavailable, match=str(cluster.servers[2].port)):
            things.where().count()


def test_sentinel_failover(program, tmp_path):
    with (
        Server(program, repl_diskless_sync_delay=0) as primary,
        Server(program, replicaof=f"127.0.0.1 {primary.port}") as replica,
    ):
        wait_until(lambda: replica.client.info("replication")["master_link_status"] == "up")
        settings = tmp_path / "sentinel.conf"
        settings.write_text(
            f"sentinel monitor main 127.0.0.1 {primary.port} 1\nsentinel down-after-milliseconds main 500\n"
        )
        with Server(program, str(settings), "--sentinel") as sentinel:
            wait_until(
                lambda: [it for it in sentinel.client.sentinel_slaves("main") if it.get("master-link-status") == "ok"]
            )
            url = f"redis+sentinel://127.0.0.1:{sentinel.port}/main"
            things = zpage.connect(url).collection("thing", FIELDS)
            by_client = zpage.connect(redis.Sentinel([("127.0.0.1", sentinel.port)]).master_for("main"))
            fill(things, 100)
            wait_until(lambda: replica.client.exists("thing:100"))
            primary.kill()
            assert things.add({"n": 0, "group": 1})["id"] == 101
            assert by_client.collection("thing").where(group=1).count() == 51

            async def check():
                async with zpage.asyncio.connect(url) as db:
                    return await (await db.collection("thing")).check()

            assert asyncio.run(check()).problems == []
