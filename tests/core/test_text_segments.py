"""How a text index is flushed, merged and verified, while clients die, race and run out of memory."""

import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import zpage
from tests.core.models import ids
from tests.servers import Server, wait_until
from zpage.indexes.segments import upkeep
from zpage.indexes.segments.buckets import pack_gaps, unpack_gaps
from zpage.indexes.text import inversion, terms
from zpage.storage.handle import View

FIELDS = {"name": Annotated[str | None, zpage.Text]}
WORDS = ["red", "green", "blue", "分页", "查询", "a", *(f"w{number}" for number in range(60))]


class Mirror:
    """A collection, and the texts that it should hold."""

    def __init__(self, db, seed=0):
        self.things, self.texts, self.rng = db.collection("thing", FIELDS), {}, random.Random(seed)

    def put(self, *ids):
        for id in ids:
            self.texts[id] = " ".join(self.rng.choices(WORDS[: self.rng.choice([6, 66])], k=3))
        self.things.put_many([{"id": id, "name": self.texts[id]} for id in ids])

    def change_one(self, most=60):
        id = self.rng.randint(1, most)
        if self.rng.random() < 0.3:
            self.texts.pop(id, None)
            self.things.delete(id)
        else:
            self.put(id)

    def expect_exact(self):
        texts = sorted(self.texts.items())
        for needle in ("e", "d g", "red blue", "页", "w1", "1", "2 "):
            assert ids(self.things.where(name__contains=needle)) == [id for id, text in texts if needle in text]
        for word in ("red", "w1"):
            assert self.things.where(name__words=word).count() == sum(word in text.split() for _, text in texts)


def manifest(server):
    [key] = server.client.keys("*:manifest")
    return msgpack.unpackb(server.client.get(key))


@pytest.fixture
def before_steps(monkeypatch):
    """Takes a function to call before each step of upkeep. If it returns True, the step is sent twice."""
    ask, hooks = View.ask, []

    def asking(view, partition, script, request):
        if script.name.startswith("indexes.segments.") and hooks:
            hook = hooks.pop()  # whatever it writes is not hooked
            is_repeated = hook(request)
            hooks.append(hook)
            if is_repeated:
                yield from ask(view, partition, script, request)
        return (yield from ask(view, partition, script, request))

    monkeypatch.setattr(View, "ask", asking)
    return hooks.append


@given(lists=st.lists(st.sets(st.integers(0, 300) | st.integers(0, 2**32 - 2), min_size=1).map(sorted)))
def test_lists_come_back_from_their_gaps(lists):
    numbers = [number for each in lists for number in each]
    counts = np.array([len(each) for each in lists], np.int64)
    packed, sizes = pack_gaps(np.array(numbers, np.uint32), counts)
    unpacked, their_counts = unpack_gaps(packed.tobytes(), sizes)
    assert (unpacked.tolist(), their_counts.tolist()) == (numbers, counts.tolist())


def test_a_batch_with_too_many_characters_for_one_integer():
    characters = "".join(map(chr, range(0x20000, 0x35000)))
    texts = [*["abc"] * 2**14, f"{characters}abc"]
    postings = inversion.invert(texts, range(len(texts)))
    owners = np.repeat(postings.ids, postings.sizes)
    assert postings.listed[owners == terms.gram_id("abc")].tolist() == list(range(len(texts)))
    assert postings.listed[owners == terms.gram_id(characters[-1] + "ab")].tolist() == [len(texts) - 1]


def test_a_load_ends_with_few_segments_and_little_pending(db, server, monkeypatch):
    monkeypatch.setattr("zpage.indexes.segments.upkeep.BATCH_ROWS", 100)
    db.collection("thing", FIELDS).add_many({"name": f"name {number}"} for number in range(4000))
    state = manifest(server)
    assert len(state["segments"]) <= 2
    assert (state["pending"] < 64, state["drafts"], state["garbage"]) == (True, [], [])


@pytest.mark.parametrize("lock_ms", [5000, 0], ids=["held", "taken over"])
def test_rows_change_between_any_two_steps(db, small_leaves, monkeypatch, before_steps, lock_ms):
    monkeypatch.setattr(upkeep, "LOCK_MS", lock_ms)
    mirror, steps = Mirror(db), set()

    def interfere(request):
        steps.add(request["step"])
        if mirror.rng.random() < 0.15:
            mirror.change_one()
            mirror.expect_exact()
        return mirror.rng.random() < 0.02

    before_steps(interfere)
    for _ in range(40):
        mirror.put(*mirror.rng.sample(range(1, 61), 4))
        mirror.expect_exact()
    assert steps >= {"take", "store", "open", "values", "rows", "collect"}
    assert mirror.things.check().problems == []


def test_a_search_sees_a_change_to_a_row_that_a_flush_left_pending(db, before_steps):
    things = db.collection("thing", {"name": Annotated[str, zpage.Search]})
    before_steps(lambda request: request["step"] == "store" and not things.put({"id": 999, "name": "hat"}))
    things.add_many([{"name": "red"}] * 100)
    assert things.search("hat").count() == 1
    things.update(999, name="cap")
    assert [things.search(word).count() for word in ("hat", "cap")] == [0, 1]


class Killed(BaseException):
    pass


@pytest.mark.parametrize("fatal_step", ["begin", "take", "store", "open", "values", "collect", "release"])
def test_a_client_dies_before_a_step(db, server, small_leaves, monkeypatch, before_steps, fatal_step):
    monkeypatch.setattr(upkeep, "LOCK_MS", 0)
    mirror = Mirror(db)
    mirror.put(*range(1, 21))

    def die(request):
        if request["step"] == fatal_step:
            raise Killed

    before_steps(die)
    with pytest.raises(Killed):
        mirror.put(*range(15, 45))
    mirror.expect_exact()
    assert mirror.things.check().problems == []

    mirror.put(*range(45, 50))
    mirror.expect_exact()
    state = manifest(server)
    assert (state["pending"], state["drafts"], state["garbage"]) == (0, [], [])
    mirror.things.where().delete(all=True)
    assert server.client.keys("zpage:thing:*:5:*") == []


def test_queries_are_exact_when_too_much_is_pending_for_one_script(db, server, small_leaves, monkeypatch):
    mirror = Mirror(db)
    mirror.put(*range(1, 101))
    monkeypatch.setattr(upkeep.Upkeep, "run", lambda *_, **__: iter(()))
    mirror.put(*range(90, 700))
    assert manifest(server)["pending"] >= 610
    mirror.expect_exact()


def test_pending_rows_change_again(db, server):
    mirror = Mirror(db)
    for _ in range(80):
        mirror.change_one(25)
        mirror.expect_exact()
    assert (manifest(server)["segments"], mirror.things.check().problems) == ([], [])


def test_racing_writers(db, server, small_leaves):
    def write(seed):
        mirror = Mirror(db, seed)
        for _ in range(60):
            mirror.change_one()

    mirror = Mirror(db)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(4)))
    mirror.texts = {thing["id"]: thing["name"] for thing in mirror.things.where()}
    mirror.expect_exact()
    assert mirror.things.check().problems == []


def test_one_write_does_only_a_part_of_a_large_merge(db, server, small_leaves):
    mirror = Mirror(db)
    mirror.put(*range(1, 601))
    for id in mirror.rng.sample(range(1, 601), 600):
        del mirror.texts[id]
        mirror.things.delete(id)
        if manifest(server)["drafts"]:
            break
    [draft] = manifest(server)["drafts"]
    assert 0 < draft["done"] < draft["parts"]
    mirror.expect_exact()
    mirror.put(*range(700, 740))
    assert manifest(server)["drafts"] == []
    mirror.expect_exact()


def test_churn_leaves_no_old_terms(db, server):
    things, rng, sizes = db.collection("thing", FIELDS), random.Random(0), []
    for _ in range(12):
        for first in (1, 101, 201):
            things.put_many({"id": id, "name": rng.randbytes(20).hex()} for id in range(first, first + 100))
        sizes.append(sum(segment["size"] for segment in manifest(server)["segments"]))
    assert max(sizes[6:]) < 1.1 * max(sizes[:6])
    assert len(server.client.keys("*:terms")) == len(manifest(server)["segments"])


@pytest.mark.parametrize("pattern", ["*:manifest", "*:pending", "*:recent", "*:terms", "*:rows", "*:5:*:[1-9]"])
def test_a_lost_key_is_damage(db, server, pattern):
    things = db.collection("thing", FIELDS)
    things.add_many([{"name": "ab"}] * 300)
    things.update(1, name="abc")
    assert server.client.delete(*server.client.keys(pattern))
    with pytest.raises(zpage.IndexDamaged):
        things.where(name__contains="ab").count()
    assert things.check().problems
    things.check(repair=True)
    assert (things.where(name__contains="ab").count(), things.check().problems) == (300, [])


@pytest.mark.parametrize("harm", ["bit", "bucket", "garbled", "word", "row"])
def test_check_finds_changed_postings(db, server, harm):
    things, client = db.collection("thing", FIELDS), server.client
    things.add_many({"name": f"ab w{number}"} for number in range(300))
    [key] = client.keys("*:terms")
    if harm == "bit":
        client.setbit(key.replace(b":terms", b":1"), 7, 0 if client.getbit(key.replace(b":terms", b":1"), 7) else 1)
    elif harm == "row":
        client.setbit(key.replace(b":terms", b":rows"), 7, 0)
    else:
        changed = {"bucket": client.hget(key, 1), "garbled": b"x", "word": client.hget(key, 0).replace(b" w", b" v")}
        client.hset(key, 0, changed[harm])
    assert "damaged" in things.check().problems[0].reason


def test_a_garbled_segment_fails_no_write(db, server):
    mirror = Mirror(db)
    mirror.put(*range(1, 101))
    server.client.hset(*server.client.keys("*:terms"), 0, "x")
    mirror.put(*range(101, 201))
    assert (mirror.things.where().count(), len(manifest(server)["drafts"])) == (200, 1)


def test_a_full_server_takes_deletes_and_no_segments(program, small_leaves):
    with Server(program) as server, zpage.connect(server.url) as db:
        mirror = Mirror(db)
        mirror.put(*range(1, 101))
        names = set(server.client.keys("*:terms"))
        server.client.config_set("maxmemory", 1)
        for id in range(1, 61):
            del mirror.texts[id]
            assert mirror.things.delete(id)
        mirror.expect_exact()
        assert set(server.client.keys("*:terms")) <= names


def test_a_replica_gets_the_index_and_nothing_from_queries(program, small_leaves):
    with Server(program, appendonly="yes", repl_diskless_sync_delay=0) as primary, Server(program) as replica:
        replica.client.replicaof("127.0.0.1", primary.port)
        wait_until(lambda: replica.client.info("replication")["master_link_status"] == "up")
        with zpage.connect(primary.url) as db:
            mirror = Mirror(db)
            for _ in range(150):
                mirror.change_one()
            logged = primary.client.info("persistence")["aof_current_size"]
            mirror.expect_exact()
            assert primary.client.info("persistence")["aof_current_size"] == logged
        primary.client.set("end", 1)
        wait_until(lambda: replica.client.exists("end"))
        replica.client.replicaof("NO", "ONE")
        with zpage.connect(replica.url) as db:
            mirror.things = db.collection("thing")
            mirror.expect_exact()
            assert mirror.things.check().problems == []


def test_a_cluster(cluster, small_leaves):
    with zpage.connect(cluster.url) as db:
        mirror = Mirror(db)
        mirror.put(*range(1, 301))
        for _ in range(60):
            mirror.change_one(300)
        mirror.expect_exact()
        assert mirror.things.check().problems == []


def test_reading_and_a_few_writes_need_no_numpy(db, server):
    Mirror(db).put(*range(1, 201))
    code = (
        "import sys, zpage; things = zpage.connect(sys.argv[1]).collection('thing'); things.add({'name': 'red'}); "
        "assert things.where(name__words='red').page().total and 'numpy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, server.url], check=True)
