"""The columns that a client keeps: answers are of one instant, whatever happens to the log, the cache or the server."""

import os
import random
import sys
import threading
import tracemalloc
from collections import Counter
from contextlib import closing
from decimal import Decimal
from itertools import count
from typing import Annotated

import pytest
from hypothesis import given
from hypothesis import strategies as st

import zpage
from tests.proxy import Proxy
from tests.servers import Server, wait_until
from zpage import Count, Distance, Geo, Max, Point, Sort, Sum, Tag

FIELDS = {
    "id": int,
    "shop": Annotated[str | None, Tag],
    "n": Annotated[int, Sort],
    "price": Annotated[Decimal | None, Sort],
    "labels": Annotated[list[str], Tag],
}
pytestmark = pytest.mark.usefixtures("unfollowed")


def drawn(rng, id):
    return {
        "id": id,
        "shop": rng.choice([None, "a", "b", f"s{rng.randrange(40)}", "long" * 50]),
        "n": rng.choice([rng.randrange(-99, 99), rng.randrange(10**6)] * 20 + [10**17, -(10**30)]),
        "price": rng.choice([None, Decimal(rng.randrange(1000)).scaleb(-rng.randrange(4))]),
        "labels": rng.sample("wxyz", rng.randrange(3)),
    }


def by_shop(query):
    return query.group_by("shop").aggregate(count=Count(), n=Sum("n"), price=Sum("price"), top=Max("labels"))


def by_shop_of(records, least):
    shops = {}
    for record in (it for it in records.values() if it["n"] >= least):
        shops.setdefault(record["shop"], []).append(record)
    return [
        {"shop": shop, "count": len(some), "n": sum(it["n"] for it in some)}
        | {
            "price": sum(it["price"] or 0 for it in some),
            "top": max((x for it in some for x in it["labels"]), default=None),
        }
        for shop, some in sorted(shops.items(), key=lambda pair: (pair[0] is None, pair[0]))
    ]


@pytest.mark.parametrize("cache_bytes", [0, 6000, 2**20])
def test_an_answer_is_of_one_instant_while_others_write(server, small_leaves, cache_bytes):
    """With small leaves the log reaches back 320 rows, so the larger writes make the reader fall off it."""

    @given(st.integers(0, 2**32), st.sampled_from([3, 60, 500]))
    def check(seed, size):
        server.client.flushall()
        rng, records, instants = random.Random(seed), {}, []

        def write(most):
            ids = rng.sample(range(1, size + 1), min(size, rng.randint(1, most)))
            if rng.random() < 0.3:
                theirs.where(id__in=ids).delete()
                for id in ids:
                    records.pop(id, None)
            else:
                records.update((id, drawn(rng, id)) for id in ids)
                theirs.put_many(records[id] for id in ids)
            instants.append(dict(records))

        with closing(Proxy(server.port)) as proxy, zpage.connect(server.url) as writer:
            theirs = writer.collection("thing", FIELDS)
            records.update((id, drawn(rng, id)) for id in range(1, size + 1))
            theirs.put_many(records.values())
            with zpage.connect(proxy.url, cache_bytes=cache_bytes) as reader:
                ours = reader.collection("thing")
                for _ in range(6):
                    write(rng.choice([1, 5, 500]))
                    least, instants[:] = rng.choice([-(10**40), 0, 900_000]), instants[-1:]
                    proxy.before_request = lambda: rng.random() < 0.3 and write(rng.choice([1, 1, 4, 30]))
                    found = by_shop(ours.where(n__gte=least))
                    proxy.before_request = lambda: None
                    assert found in [by_shop_of(instant, least) for instant in instants]

    check()


def sums(things):
    return things.where().group_by("shop").aggregate(n=Sum("n"))


def warm(things):
    """Enough calls for the client to keep the columns."""
    return [sums(things) for _ in range(3)][-1]


def bytes_sent(server):
    return server.client.info("stats")["total_net_output_bytes"]


@pytest.mark.parametrize(("cache_bytes", "is_kept"), [(2**20, True), (20_000, False), (0, False)])
def test_a_warm_client_fetches_only_what_has_changed(server, cache_bytes, is_kept):
    with zpage.connect(server.url, cache_bytes=cache_bytes) as db:
        things = db.collection("thing", FIELDS)
        things.add_many({"shop": "a", "n": 1, "labels": []} for _ in range(20_000))
        warm(things)
        things.update(7, n=1000)
        before = bytes_sent(server)
        assert sums(things) == [{"shop": "a", "n": 20_999}]
        assert (bytes_sent(server) - before < 10_000) == is_kept


def test_a_restore_that_lost_writes_is_noticed(program):
    with Server(program) as server, zpage.connect(server.url) as db:
        things = db.collection("thing", FIELDS)
        things.add_many({"shop": "a", "n": 1, "labels": []} for _ in range(100))
        server.client.save()
        things.update(1, n=50)
        assert warm(things) == [{"shop": "a", "n": 149}]
        server.kill(), server.start()
        things.update(2, n=7)  # as many rows have been written as before the restart
        assert sums(things) == [{"shop": "a", "n": 106}]


@pytest.mark.parametrize("step", [1, -1])
def test_an_index_can_take_the_place_of_one_that_a_restore_lost(program, step):
    def check_nearest():
        things = db.collection("thing", {"at": Annotated[Point, Geo]})
        assert things.where().order_by(Distance("at", Point(0, 0))).first()["n"] == 0

    def check_sum():
        assert db.collection("thing", {"n": Annotated[int, Sort]}).where().sum("n") == sum(range(1500))

    with Server(program) as server, zpage.connect(server.url) as db:
        db.collection("thing", {"at": Point, "n": int}).add_many({"at": Point(n / 20, 0), "n": n} for n in range(1500))
        server.client.save()
        for check in [check_nearest, check_sum][::step]:
            server.kill(), server.start()
            for _ in range(4):
                check()


@pytest.mark.parametrize("event", ["flush", "rebuild", "lost log", "emptied"])
def test_a_collection_that_starts_again_is_read_again(db, server, event):
    things = db.collection("thing", FIELDS)
    things.add_many({"shop": "a", "n": 1, "labels": []} for _ in range(100))
    warm(things)
    with zpage.connect(server.url) as other:
        if event == "flush":
            server.client.flushall()
        theirs = other.collection("thing", FIELDS)
        theirs.where(id__gt=0 if event == "emptied" else 2).delete()
        theirs.put_many({"id": id, "shop": "b", "n": 5, "labels": []} for id in (2, 1))
        if event in ("rebuild", "lost log"):
            server.client.delete(*server.client.keys("*:state" if event == "rebuild" else "*:log"))
            theirs.check(repair=True)
    assert sums(things) == [{"shop": "b", "n": 10}]


@pytest.mark.parametrize("left", [0, 3])
def test_a_collection_can_be_emptied_at_any_step_of_a_scan(db, server, small_leaves, left):
    def empty_in_time():
        if next(requests) == step:
            theirs.where().delete(all=True)
            theirs.add_many(records[:left])

    theirs, records = db.collection("thing", FIELDS), [{"shop": "a", "n": 1, "price": None, "labels": ["x"]}] * 600
    with closing(Proxy(server.port)) as proxy:
        for step in count():
            theirs.where().delete(all=True)
            theirs.add_many(records)
            with zpage.connect(proxy.url) as reader:
                ours, requests = reader.collection("thing"), count()
                proxy.before_request = empty_in_time
                found = by_shop(ours.where())
                proxy.before_request = lambda: None
            assert found in [by_shop_of(dict(enumerate(some)), 0) for some in (records, records[:left])]
            if next(requests) <= step:
                break


def test_a_replica_that_lags_has_columns_of_its_own(program):
    with Server(program, repl_diskless_sync_delay=0) as primary, Server(program) as replica:
        replica.client.replicaof("127.0.0.1", primary.port)
        with zpage.connect(primary.url, replicas=[replica.url]) as db:
            things = db.collection("thing", FIELDS)
            things.add_many({"shop": "a", "n": 1, "labels": []} for _ in range(100))
            for total in (100, 101, 102):
                things.update(1, n=total - 99)
                wait_until(lambda: primary.client.wait(1, 100))
                assert warm(things) == [{"shop": "a", "n": total}]


def test_threads_that_share_the_columns_never_see_half_a_transfer(db, server):
    things = db.collection("thing", FIELDS)
    things.add_many({"shop": "ab"[id % 2], "n": 100, "labels": []} for id in range(8000))
    is_done, totals = threading.Event(), Counter()

    def read():
        while not is_done.is_set():
            totals[sum(group["n"] for group in sums(things))] += 1

    readers, rng = [threading.Thread(target=read) for _ in range(4)], random.Random(1)
    for reader in readers:
        reader.start()
    try:
        for _ in range(400):
            with db.transaction() as tx:
                tx.on(things).increment(rng.randint(1, 8000), "n", amount := rng.randrange(10**5))
                tx.on(things).increment(rng.randint(1, 8000), "n", -amount)
    finally:
        is_done.set()
        for reader in readers:
            reader.join()
    assert list(totals) == [800_000]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_and_its_parent_go_their_own_ways(db):
    things = db.collection("thing", FIELDS)
    things.add_many({"shop": "a", "n": 1, "labels": []} for _ in range(100))
    warm(things)
    if not (child := os.fork()):
        things.update(1, n=11)
        os._exit(warm(things) != [{"shop": "a", "n": 110}])
    assert (os.waitpid(child, 0)[1], sums(things)) == (0, [{"shop": "a", "n": 110}])


@pytest.mark.parametrize("is_warm", [False, True])
def test_long_numbers_count_against_the_limit(server, is_warm):
    """One small Decimal gives every number of its column as many digits."""
    with zpage.connect(server.url, cache_bytes=2**19) as db:
        things = db.collection("thing", FIELDS)
        things.add_many({"n": 0, "price": 1, "labels": []} for _ in range(2000))
        warm(things)
        for _ in range(3 * is_warm):
            things.where().sum("price")
        things.update(1, price=Decimal("1E-3000"))
        tracemalloc.start()
        try:
            assert all(int(things.where().sum("price")) == 1999 for _ in range(3))
            assert tracemalloc.get_traced_memory()[0] < 2**20
        finally:
            tracemalloc.stop()


def interrupted(call, returns):
    """The KeyboardInterrupt that comes when so many built-in functions have returned to a column, if that many do."""
    left = count(returns, -1)

    def profile(frame, event, _):
        if event == "c_return" and frame.f_globals["__name__"] == "zpage.query.scan.columns" and not next(left):
            raise KeyboardInterrupt

    sys.setprofile(profile)
    try:
        call()
    except KeyboardInterrupt as error:
        return error
    finally:
        sys.setprofile(None)


def test_an_interrupt_leaves_the_columns_sound(db):
    things = db.collection("thing", FIELDS)
    for turn in count():
        warm(things)
        earlier = interrupted(lambda: sums(things), 1)  # as a prompt does, this keeps the traceback and so the scan
        things.put_many({"id": id, "shop": f"s{turn}", "n": 1, "labels": []} for id in range(1, 251))
        latest = interrupted(lambda: sums(things), turn)
        assert sums(things) == [{"shop": f"s{turn}", "n": 250}]
        if earlier and not latest:
            break


def test_the_log_stays_short(db, server, small_leaves):
    things = db.collection("thing", FIELDS)
    things.add({"n": 0, "labels": []})
    for n in range(1000):
        things.update(1, n=n + 1)
    assert server.client.xlen(*server.client.keys("*:log")) < 500


@pytest.mark.parametrize("size", [-1, 1.5, "256", True])
def test_a_size_that_is_no_count_of_bytes_is_refused(server, size):
    with pytest.raises(zpage.InvalidSetting, match="cache_bytes"):
        zpage.connect(server.url, cache_bytes=size)
