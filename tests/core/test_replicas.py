"""``connect(replicas=...)``: spreading queries, falling back, and replicas that lag."""

import asyncio
import random
import select
import signal
import socket
import threading
import time
from collections import Counter
from contextlib import closing, contextmanager, suppress
from typing import Annotated

import pytest
import redis

import zpage
from tests.core.test_read_only import catch_up, replica_of
from tests.proxy import Proxy
from tests.servers import Server, free_port, wait_until
from zpage.wire import replicas as links

FIELDS = {
    "kind": Annotated[str, zpage.Tag],
    "price": Annotated[int, zpage.Sort],
    "name": Annotated[str, zpage.Search, zpage.Text],
}


class Valve(Proxy):
    """Holds back what the server sends, for as long as ``is_open`` is clear."""

    def __init__(self, port):
        self.is_open = threading.Event()
        self.is_open.set()
        super().__init__(port)

    def _relay(self, client):
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self.port)) as server:
            while data := (source := select.select([client, server], [], [])[0][0]).recv(1 << 20):
                self.is_open.wait()
                (server if source is client else client).sendall(data)


@pytest.fixture(scope="module")
def servers(program):
    with (
        Server(program, repl_diskless_sync="no", enable_debug_command="yes") as primary,
        closing(Valve(primary.port)) as one,
        closing(Valve(primary.port)) as two,
        Server(program, replicaof=f"127.0.0.1 {one.url.split(':')[2]}", enable_debug_command="yes") as first,
        Server(program, replicaof=f"127.0.0.1 {two.url.split(':')[2]}", enable_debug_command="yes") as second,
    ):
        first.valve, second.valve = one, two
        yield primary, first, second


@pytest.fixture
def primary(servers, unfollowed):
    servers[0].client.flushall()
    return servers[0]


@pytest.fixture
def replicas(servers):
    for replica in servers[1:]:
        replica.client.config_set("replica-read-only", "no")
    yield servers[1:]
    for replica in servers[1:]:
        replica.valve.is_open.set()


def drawn(seed, ids):
    draw = random.Random(seed)
    words = ["red fox", "red hen", "old fox", "wolf"]
    return [
        {"id": id, "kind": draw.choice("abc"), "price": draw.randrange(90), "name": draw.choice(words)} for id in ids
    ]


def scripts_run(*servers):
    """By each server, since the last call."""
    counts = []
    for server in servers:
        stats = server.client.info("commandstats")
        calls = [stats.get(f"cmdstat_{name}", {}) for name in ("evalsha", "evalsha_ro")]
        counts.append(sum(each.get("calls", 0) - each.get("failed_calls", 0) for each in calls))
        server.client.config_resetstat()
    return counts


def open_items(connect, primary, *replicas):
    return connect(primary.url, replicas=[replica.url for replica in replicas]).collection("item", FIELDS)


@pytest.mark.usefixtures("unfollowed")
def test_queries_take_turns_and_go_to_the_primary_when_they_must(primary, replicas, either_connect):
    items, rows = open_items(either_connect, primary, *replicas), drawn(1, range(1, 601))
    items.add_many(rows)
    replicas[1].client.config_set("replica-read-only", "yes")
    catch_up(primary, *replicas)
    scripts_run(primary, *replicas)
    assert [items.where().page(2, 5).items for _ in range(10)] == [rows[5:10]] * 10
    assert scripts_run(primary, *replicas) == [0, 5, 5]

    wanted = sum(row["kind"] == "a" and row["price"] > 30 for row in rows)
    assert [items.where(kind="a", price__gt=30).count() for _ in range(10)] == [wanted] * 10
    assert replicas[1].client.info("stats")["total_connections_received"] == 0
    assert scripts_run(primary, *replicas) == [5, 5, 0]


def test_each_answer_comes_from_one_moment_however_the_replicas_lag(primary, replicas, small_leaves, either_connect):
    items, moments = open_items(either_connect, primary, *replicas), []
    for number in range(3):  # each has other records in the same rows
        items.where().delete(all=True)
        moments.append(drawn(number, range(1000 * number + 1, 1000 * number + 301)))
        items.add_many(moments[-1])
        catch_up(primary, *replicas[number:])
        if replicas[number:]:
            replicas[number].valve.is_open.clear()

    def cheap(rows):
        return sorted((row for row in rows if row["price"] < 70), key=lambda row: (row["price"], row["id"]))

    by_price = items.where(price__lt=70).order_by("price")
    long = by_price.where(zpage.Q(name__contains="d fo") | zpage.Q(price__in=list(range(0, 900, 2))))
    assert "worked out in steps" in str(long.explain())
    for ask, oracle in [
        (lambda: long.page(2, 30).items, lambda rows: [
            row for row in cheap(rows) if "d fo" in row["name"] or row["price"] % 2 == 0
        ][30:60]),
        (lambda: list(by_price), cheap),
        (lambda: by_price.facets("kind"), lambda rows: Counter(row["kind"] for row in cheap(rows))),
        (lambda: {it["kind"]: it["n"] for it in by_price.group_by("kind").aggregate(n=zpage.Count())},
         lambda rows: Counter(row["kind"] for row in cheap(rows))),
        (lambda: by_price.sum("price"), lambda rows: sum(row["price"] for row in cheap(rows))),
        (lambda: by_price.search("fox").page(1, 50).items, lambda rows: [
            row for row in cheap(rows) if "fox" in row["name"]
        ][:50]),
    ]:  # fmt: skip
        answers, wanted = [ask(), ask()], list(map(oracle, moments[:2]))
        assert answers in (wanted, wanted[::-1])

    # What reads by id, or reads in order to write, never lags.
    assert items.get(2001) == items.within(price__gte=0).get(2001) == moments[2][0]
    assert by_price.update(kind="z") == by_price.delete() == len(cheap(moments[2]))


@pytest.mark.usefixtures("unfollowed")
def test_a_schema_that_a_replica_lacks_and_a_repair_are_left_to_the_primary(primary, replicas):
    items, rows = open_items(zpage.connect, primary, *replicas), drawn(1, range(1, 31))
    items.add_many(rows)
    primary.client.hset("item:1", "price", 500)
    catch_up(primary, *replicas)
    for replica in replicas:
        replica.valve.is_open.clear()
    before = [replica.client.execute_command("DEBUG", "DIGEST") for replica in replicas]
    assert [items.where().first()["price"] for _ in replicas] == [500, 500]
    wider = zpage.connect(primary.url, replicas=[replicas[0].url]).collection(
        "item", FIELDS | {"size": Annotated[int | None, zpage.Sort]}
    )
    wider.update(2, size=1)
    assert wider.where(size=1).count() == 1
    with pytest.raises(zpage.InvalidQuery, match="no field 'colour'"):
        wider.where(colour=1).count()
    assert [replica.client.execute_command("DEBUG", "DIGEST") for replica in replicas] == before


@pytest.mark.usefixtures("unfollowed")
def test_a_loop_moves_to_the_primary_when_its_replica_dies(primary, caplog, monkeypatch):
    monkeypatch.setattr(links, "REST_SECONDS", 0.05)
    with replica_of(primary) as replica:
        items, rows = open_items(zpage.connect, primary, replica), drawn(1, range(1, 6001))
        items.add_many(rows)
        catch_up(primary, replica)
        scripts_run(primary, replica)
        loop = iter(items.where().order_by("price"))
        seen = [next(loop) for _ in range(2000)]
        assert scripts_run(replica)[0] > 2
        replica.kill()
        assert [*seen, *loop] == sorted(rows, key=lambda row: (row["price"], row["id"]))
        assert items.where().count() == 6000
        assert caplog.text.count("Queries avoid the replica") == 1

        replica.start()
        catch_up(primary, replica)
        wait_until(lambda: items.where().count() and scripts_run(replica)[0], seconds=5)


def test_queries_on_replicas_keep_the_collection_followed(primary, replicas):
    db = zpage.connect(primary.url, replicas=[replicas[0].url], follow=True)
    with db:
        items = db.collection("item", FIELDS, adopt=True)
    with db:  # closing stopped the follower, and only queries can start it again
        primary.client.hset("item:1", mapping=drawn(1, [1])[0])
        catch_up(primary, *replicas)
        wait_until(lambda: items.where().count() == 1, seconds=5)


def test_a_server_that_follows_no_primary_is_not_asked(primary, either_connect):
    with replica_of(primary) as detached:
        zpage.connect(primary.url).collection("item", FIELDS).add_many(drawn(1, [1]))
        catch_up(primary, detached)
        detached.client.replicaof("NO", "ONE")
        urls = [detached.url, f"redis://127.0.0.1:{free_port()}"]
        items = either_connect(primary.url, replicas=urls).collection("item", FIELDS)
        items.add_many(drawn(1, [2]))
        assert [items.where().count() for _ in range(4)] == [2] * 4


@pytest.mark.usefixtures("unfollowed")
def test_the_primary_takes_a_share_if_it_is_listed(primary, replicas):
    clients = [redis.Redis("127.0.0.1", server.port) for server in (primary, replicas[0])]
    items = zpage.connect(primary.url, replicas=clients).collection("item", FIELDS)
    catch_up(primary, *replicas)
    scripts_run(replicas[0])
    assert [items.where().count() for _ in range(6)] == [0] * 6
    assert scripts_run(replicas[0]) == [3]


def test_replicas_that_cannot_be_used_are_refused(server, cluster, tmp_path):
    for wrong, reason in [
        (server.url, "a list"),
        ([str(tmp_path)], "by its URL"),
        ([f"{server.url}/2"], "same database"),
    ]:
        with pytest.raises(zpage.InvalidSetting, match=reason):
            zpage.connect(server.url, replicas=wrong)
    with pytest.raises(zpage.Unsupported, match="Leave out `replicas`"):
        zpage.connect(cluster.url, replicas=[server.url])


def test_a_replica_answers_for_an_adopted_collection_while_the_primary_hangs(primary, replicas):
    with closing(Valve(primary.port)) as valve, zpage.connect(valve.url, replicas=[replicas[0].url], follow=True) as db:
        items = db.collection("item", FIELDS, adopt=True)
        items.add_many(drawn(1, range(1, 4)))
        catch_up(primary, *replicas)
        valve.is_open.clear()
        (rescue := threading.Timer(10, valve.is_open.set)).start()
        wait_until(lambda: db._following._watches["item"].fresh_until < time.monotonic())
        assert (items.where().count(), valve.is_open.is_set()) == (3, False)
        valve.is_open.set(), rescue.cancel()


@contextmanager
def hanging(server):
    server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


def seconds_taken(call):
    started = time.monotonic()
    call()
    return time.monotonic() - started


def test_only_the_first_query_waits_for_a_hung_replica(primary, replicas, either_connect, monkeypatch):
    monkeypatch.setattr(links, "REST_SECONDS", 0.1)
    items = open_items(either_connect, primary, replicas[0])
    items.add_many(drawn(1, range(1, 4)))
    catch_up(primary, *replicas)
    assert items.where().count() == 3
    with hanging(replicas[0]):
        assert seconds_taken(items.where().count) < 4
        until, later = time.monotonic() + 1.5, []
        while time.monotonic() < until:
            later.append(seconds_taken(items.where().count))
        assert max(later) < 0.9
        assert items.where().count() == 3
    scripts_run(replicas[0])
    wait_until(lambda: [items.where().count() for _ in range(5)] and scripts_run(replicas[0]) == [5])


def test_tasks_do_not_queue_behind_a_hung_replica(primary, replicas):
    async def main():
        async with zpage.asyncio.connect(primary.url, replicas=[replicas[0].url]) as db:
            items = await db.collection("item", FIELDS)
            catch_up(primary, *replicas)
            await items.where().count()
            with hanging(replicas[0]):
                async with asyncio.timeout(6):
                    counts = asyncio.gather(*(items.where(price=-1).count() for _ in range(400)))
                    await asyncio.sleep(0)
                    async with asyncio.timeout(0.9):
                        await items.add(drawn(1, [1])[0])
                    assert await counts == [0] * 400

    asyncio.run(main())
