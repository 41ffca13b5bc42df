"""Reading where nothing can be written: on a replica, as a read-only user, and after a failed snapshot."""

import json
import random
import shutil
import threading
import time
from contextlib import contextmanager
from typing import Annotated

import pytest
from pydantic import BaseModel

import zpage
from tests.servers import Server, wait_until
from zpage.files import export_lines


class Item(BaseModel):
    id: int | None = None
    kind: Annotated[str, zpage.Tag] = "a"
    price: Annotated[int, zpage.Sort] = 0
    rank: Annotated[float | None, zpage.Sort] = None
    name: Annotated[str, zpage.Search] = "plain thing"


_random = random.Random(1)
ITEMS = [
    Item(id=id, kind="ab"[id % 2], price=_random.randrange(100), rank=_random.choice([None, 1.5, -2.0]))
    for id in range(1, 601)
]
BY_PRICE = sorted(ITEMS, key=lambda item: (item.price, item.id))
#: The rule of docs/running.md.
READER = "+@read -@dangerous +evalsha_ro +script|load +select +time +info"
SCRATCH = "(~zpage:* +evalsha)", "(~zpage:*:scratch:* %R~zpage:* +del +set +copy +bitop +bitfield +setbit)"


def catch_up(primary, *replicas):
    primary.client.set("mark", mark := str(time.monotonic()).encode())
    wait_until(lambda: all(replica.client.get("mark") == mark for replica in replicas))


def replica_of(primary, **settings):
    return Server(primary.program, replicaof=f"127.0.0.1 {primary.port}", enable_debug_command="yes", **settings)


@pytest.fixture(scope="module")
def pair(program):
    with (
        Server(program, enable_debug_command="yes", repl_diskless_sync="no") as primary,
        replica_of(primary) as replica,
    ):
        yield primary, replica


@pytest.fixture
def items(pair, unfollowed):
    pair[0].client.flushall()
    with zpage.connect(pair[0].url) as db:
        items = db.collection("item", Item)
        items.add_many(ITEMS)
        yield items


@pytest.fixture(params=["replica", "user", "keys", "disk"])
def place(request, pair):
    """Gives a URL at which the primary's data can only be read, and the error that says so."""
    primary, replica = pair

    @contextmanager
    def without_writes():
        if request.param == "replica":
            catch_up(primary, replica)
            yield replica.url, zpage.Unsupported, "read-only replica"
        elif request.param == "disk":
            primary.client.config_set("save", "3600 1000000")
            dump = primary.folder / "dump.rdb"
            dump.unlink(missing_ok=True)
            (dump / "in the way").mkdir(parents=True)
            primary.client.bgsave()
            wait_until(lambda: primary.client.info("persistence")["rdb_last_bgsave_status"] == "err")
            try:
                yield primary.url, zpage.Unavailable, "cannot save to its disk"
            finally:
                shutil.rmtree(dump)
                primary.client.config_set("save", "")
                wait_until(lambda: not primary.client.info("persistence")["rdb_bgsave_in_progress"])
                primary.client.save()
        else:
            rule = f"~* {READER}" if request.param == "user" else "%R~* +@all"
            primary.client.execute_command(f"ACL SETUSER reader reset on >pw {rule}")
            yield primary.url.replace("//", "//reader:pw@"), zpage.AccessDenied, "for this user"

    return without_writes


def exported(query):
    return [Item(**json.loads(line)) for line in export_lines(query, "jsonl")]


def test_whatever_needs_no_scratch_bitmap_works(items, place, either_connect, monkeypatch):
    with place() as (url, error, reason):
        monkeypatch.setenv("ZPAGE_FOLLOW", "1")
        db = either_connect(url)
        assert db.collection("item").get(7) == ITEMS[6].model_dump()
        there = db.collection("item", Item)
        assert there.get_many([3, 999]) == [ITEMS[2], None]
        assert there.within(kind="a").get_many([2, 3]) == [ITEMS[1], None]
        assert there.where().order_by("price").page(9, 20).items == BY_PRICE[160:180]
        assert list(there.where(price__gte=50).order_by("price")) == [it for it in BY_PRICE if it.price >= 50]
        assert there.where(kind="b").page(3, 5).items == ITEMS[::2][10:15]
        few, wanted = there.where(price__gt=94).order_by("rank"), [it for it in ITEMS if it.price > 94]
        wanted.sort(key=lambda it: (it.rank is None, it.rank, it.id))
        for size in range(1, len(wanted), 4):
            assert few.after(few.after(None, size).next_cursor, 3).items == wanted[size : size + 3]
        assert (there.where().facets("kind"), there.where().max("price")) == ({"a": 300, "b": 300}, 99)
        assert there.where().sum("price") == sum(item.price for item in ITEMS)
        assert (there.search("thing").count(), there.stats().rows) == (600, 600)

        started = time.monotonic()
        with pytest.raises(error, match=f"needs a scratch bitmap.*{reason}"):
            there.where(kind="a", price__gt=30).page()
        with pytest.raises(zpage.ServerError):
            there.add(Item())
        assert time.monotonic() - started < 0.9
    assert items.where().count() == 600


@pytest.mark.usefixtures("unfollowed")
def test_an_export_has_every_record_whatever_the_index_says(items, pair, place):
    client = pair[0].client
    items.expire(1, 0.001)
    client.delete("item:2")
    client.hset("item:3", "price", 1000)
    client.hset("item:700", mapping={"kind": "c", "price": 5, "name": "new"})
    wait_until(lambda: not client.exists("item:1"))
    wanted = [ITEMS[2].model_copy(update={"price": 1000}), *ITEMS[3:], Item(id=700, kind="c", price=5, name="new")]
    with place() as (url, _, _), zpage.connect(url) as db:
        everything = db.collection("item").where()
        assert everything.count() == 599  # the index knows only of the expiry
        assert exported(everything) == wanted
        wanted.sort(key=lambda item: (item.rank is None, item.rank, -item.price, -item.id))
        assert exported(everything.order_by("rank", "-price")) == wanted


def test_pages_leave_out_the_expired_records_that_await_reclaiming(items, pair, place):
    with zpage.connect(pair[0].url) as db:
        db.collection("item", Item, indexes=[zpage.Index("kind", "price")])
    gone = {*range(1, 200), *random.Random(2).sample(range(200, 601), 100), 600}
    items.put_many((it for it in ITEMS if it.id in gone), ttl=0.3)
    wait_until(lambda: not pair[0].client.exists("item:600"))
    by_id, by_price = ([it for it in order if it.id not in gone] for order in (ITEMS, BY_PRICE))
    with place() as (url, _, _), zpage.connect(url) as db:
        there = db.collection("item", Item)
        for query, wanted in [
            (there.where(), by_id),
            (there.where().order_by("-price"), by_price[::-1]),
            (there.where(price__gte=20).order_by("price"), [it for it in by_price if it.price >= 20]),
            (there.where(price__lt=20).order_by("-id"), [it for it in by_id[::-1] if it.price < 20]),
            (there.where(kind="a").order_by("price"), [it for it in by_price if it.kind == "a"]),
            (there.where(id__in=[1, 2, *(it.id for it in by_id[:3])]), by_id[:3]),
        ]:
            for number in (1, 2, 4, 8, 9):
                page = query.page(number, 37)
                assert (page.items, page.total) == (wanted[37 * (number - 1) : 37 * number], len(wanted))
            assert list(query) == wanted
            if cursor := query.after(None, 37).next_cursor:
                assert query.after(cursor, 5).items == wanted[37:42]
        assert there.where(kind="b").count() == sum(it.kind == "b" for it in by_id)
        connections = pair[1].client.info()["total_connections_received"]
        assert [there.where().first() for _ in range(3)] == [by_id[0]] * 3
        assert pair[1].client.info()["total_connections_received"] == connections


def test_adopted_json_is_read_without_waiting_to_follow_it(items, pair, place):
    pair[0].client.mset({f"event:{id}": json.dumps({"size": -id, "other": "x"}) for id in (1, 2, 3)})
    declared = {"model": {"size": Annotated[int, zpage.Sort]}, "storage": "json", "adopt": True}
    zpage.connect(pair[0].url).collection("event", **declared)
    with place() as (url, _, _), zpage.connect(url, follow=True) as db:
        started, events = time.monotonic(), db.collection("event", **declared)
        assert (events.get(2), events.where().order_by("size").first()["id"]) == ({"id": 2, "size": -2}, 3)
        lines = export_lines(events.where().order_by("size"), "jsonl")
        assert list(map(json.loads, lines)) == [{"id": id, "size": -id, "other": "x"} for id in (3, 2, 1)]
        assert time.monotonic() - started < 0.9


def test_an_export_from_a_replica_names_the_records_that_do_not_fit(items, pair):
    pair[0].client.hset("item:9", "price", "much")
    catch_up(*pair)
    with zpage.connect(pair[1].url) as db, pytest.raises(zpage.UnfitRecords, match=r"1 of the.*\n  item:9"):
        exported(db.collection("item").where())


@pytest.mark.usefixtures("unfollowed")
def test_a_changed_record_is_never_served_from_its_old_place(items, pair, monkeypatch):
    pair[0].client.hset(f"item:{BY_PRICE[0].id}", "price", 1000)
    catch_up(*pair)
    with zpage.connect(pair[1].url) as db:
        cheapest = db.collection("item", Item).where().order_by("price")
        with monkeypatch.context() as patch, pytest.raises(zpage.Unsupported, match="cannot be repaired from here"):
            patch.setattr("zpage.query.filter.evaluation._PAUSES_FOR_OTHERS", [0.001])
            cheapest.first()
        (repair := threading.Timer(0.03, items.sync)).start()
        assert cheapest.first() == BY_PRICE[1]
        repair.join()


def test_a_user_who_may_write_only_scratch_keys_can_run_every_query(items, pair):
    client = pair[0].client
    client.execute_command(f"ACL SETUSER reader reset on >pw %R~* {READER}")
    there = zpage.connect(pair[0].url.replace("//", "//reader:pw@")).collection("item", Item)
    query = there.where(~zpage.Q(kind="b"), price__gt=30).search("thing")
    with pytest.raises(zpage.AccessDenied, match="scratch bitmap"):
        query.page()
    client.execute_command("ACL", "SETUSER", "reader", *SCRATCH)
    assert query.page(2, 50).items == [it for it in ITEMS if it.kind == "a" and it.price > 30][50:100]
    with pytest.raises(zpage.AccessDenied):
        there.delete(1)
    assert items.check().problems == []


@pytest.mark.usefixtures("unfollowed")
def test_a_reader_looks_for_evicted_records_only_once(items, pair):
    client = pair[0].client
    items.expire(1, 1000)
    client.execute_command(f"ACL SETUSER reader reset on >pw ~* {READER}")
    client.execute_command("DEBUG", "CHANGE-REPL-ID")  # as after a restart, when the count of evictions is lost
    query = zpage.connect(pair[0].url.replace("//", "//reader:pw@")).collection("item").where()
    looks = []
    for _ in range(2):
        client.config_resetstat()
        assert query.count() == 600
        looks.append(client.info("commandstats").get("cmdstat_bitpos", {}).get("calls", 0))
    assert looks[0] > looks[1] == 0


def test_a_reader_opens_a_collection_that_somebody_else_is_extending(items, pair):
    class Stop(Exception):
        pass

    class Wider(Item):
        name: Annotated[str, zpage.Search, zpage.Tag] = "plain thing"

    def stop(*_):
        raise Stop

    with zpage.connect(pair[0].url) as db, pytest.raises(Stop):
        db.collection("item", Wider, progress=stop)
    catch_up(*pair)
    with zpage.connect(pair[1].url) as db:
        assert db.collection("item", Item).where().count() == 600
        with pytest.raises(zpage.Unsupported, match="Connect to its primary"):
            db.collection("item", Wider)


@pytest.mark.usefixtures("unfollowed")
def test_nothing_is_written_to_a_replica_that_would_allow_it(items, pair, either_connect, monkeypatch):
    primary, replica = pair
    primary.client.hset("item:5", "price", 1000)
    catch_up(primary, replica)
    before = replica.client.execute_command("DEBUG", "DIGEST")
    replica.client.config_set("replica-read-only", "no")
    try:
        monkeypatch.setenv("ZPAGE_FOLLOW", "1")
        db = either_connect(replica.url)
        there = db.collection("item", Item)
        assert there.where(kind="a", price__gt=30).count() == sum(it.kind == "a" and it.price > 30 for it in ITEMS)
        for write in [
            lambda: there.add(Item()),
            lambda: there.add_many([Item()] * 500),
            lambda: there.delete(1),
            lambda: there.where(kind="a").delete(),
            lambda: there.sync(),
            lambda: db.collection("other", Item),
            lambda: db.drop("item"),
            lambda: db.drop_index("item", "price"),
            lambda: db.keyspace.delete("mark"),
        ]:
            with pytest.raises(zpage.Unsupported, match="replica"):
                write()
        assert replica.client.execute_command("DEBUG", "DIGEST") == before
    finally:
        replica.client.config_set("replica-read-only", "yes")
