"""The follower when its process is frozen or replaced, when the database is flushed, and with many collections."""

import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from typing import Annotated

import pytest
import redis

import zpage
from tests.core.test_connecting import BASIC_RULE, FOLLOW_RULE
from tests.core.test_following import FIELDS, calls, fill, lease, trackers, within_a_second
from tests.servers import Cluster, Server, wait_until

USERS = {"n": Annotated[int, zpage.Sort], "email": Annotated[str | None, zpage.Unique]}

ASKING = """
import sys, zpage
things = zpage.connect(sys.argv[1]).collection("thing")
print(things.where().count(), flush=True)
for email in sys.stdin:
    try:
        things.add({"n": 0, "email": email.strip()})
        outcome = "accepted"
    except zpage.Conflict:
        outcome = "refused"
    print(outcome, things.where().count(), flush=True)
"""


@contextmanager
def frozen_follower(server, url=None):
    """A stopped process that follows ``thing``, and a function that lets it go on and add an email at once."""

    def thaw(email):
        process.stdin.write(email + "\n")
        process.send_signal(signal.SIGCONT)
        return process.stdout.readline().split()

    zpage.connect(server.url, follow=False).collection("thing", USERS, adopt=True)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen([sys.executable, "-c", ASKING, url or server.url], **pipes) as process:
        try:
            assert process.stdout.readline()
            process.send_signal(signal.SIGSTOP)
            yield thaw
        finally:
            process.kill()


def has_stopped_reporting(server):
    return all("b" not in each["flags"] for each in trackers(server.client))


@pytest.mark.parametrize("is_long", [False, True])
def test_a_call_after_a_freeze_waits_for_what_others_wrote(server, is_long):
    with frozen_follower(server) as thaw:
        if is_long:
            wait_until(lambda: has_stopped_reporting(server))
        for first in range(0, 20_000, 100):  # in many passes of the server's event loop
            add = "for n = ARGV[1] + 1, ARGV[1] + 100 do redis.call('HSET', 'thing:' .. n, 'n', n, 'email', n) end"
            server.client.eval(add, 0, first)
        time.sleep(1)
        assert thaw("20000") == ["refused", "20000"]


def test_a_freeze_in_which_nothing_was_written_needs_no_sweep(server):
    fill(server.client, 5)
    with zpage.connect(server.url) as db:
        db.collection("thing", USERS, adopt=True).where().count()
    with frozen_follower(server) as thaw:
        wait_until(lambda: has_stopped_reporting(server))
        scans = calls(server.client, "scan")
        assert (thaw("ada@example.com"), calls(server.client, "scan")) == (["accepted", "6"], scans)


@pytest.mark.parametrize("rule", ["+client|tracking", FOLLOW_RULE])
def test_a_frozen_follower_does_not_fill_the_server(program, rule):
    with Server(program) as server:
        server.client.execute_command(f"ACL SETUSER app {BASIC_RULE} ~thing:* {rule}")
        with frozen_follower(server, f"redis://app:password@127.0.0.1:{server.port}"):
            time.sleep(4)
            wait_until(lambda: has_stopped_reporting(server))
            churn = "for n = 1, 2000 do local key = ARGV[1] .. n redis.call('SET', key, 1) redis.call('DEL', key) end"
            for _ in range(10):  # 20 MB of keys' names
                server.client.eval(churn, 0, "thing:" + "x" * 1000)
            assert [int(each["omem"]) for each in trackers(server.client)] == [0]


def test_a_successor_disconnects_a_frozen_follower_and_waits_for_its_own_sweep(server):
    with frozen_follower(server), zpage.connect(server.url) as db:
        [frozen] = trackers(server.client)
        things = db.collection("thing")
        fill(server.client, 30_000)
        wait_until(lambda: frozen["id"] not in [each["id"] for each in trackers(server.client)])
        assert things.where().count() == 30_000


def test_a_follower_that_leaves_hands_over_with_no_gap_and_no_sweep(server, monkeypatch):
    monkeypatch.setattr("zpage.follower.election._HEIR_SECONDS", 10)  # for a busy machine
    fill(server.client, 5)
    with zpage.connect(server.url) as first, zpage.connect(server.url) as second:
        first.collection("thing", FIELDS, adopt=True)
        things = second.collection("thing")
        wait_until(lambda: lease(server.client)["is_wanted"])
        scans = calls(server.client, "scan")
        writing = "import redis, sys\nfor n in range(6, 3001): redis.from_url(sys.argv[1]).hset(f'thing:{n}', 'n', n)"
        with subprocess.Popen([sys.executable, "-c", writing, server.url]):
            wait_until(lambda: server.client.exists("thing:6"))
            first.close()
        within_a_second(lambda: things.where().count() == 3000)
        assert calls(server.client, "scan") == scans


@pytest.mark.parametrize("prefix", ["thing:", "moved:"])
@pytest.mark.parametrize("pause", [0, 0.6])
def test_an_open_collection_is_followed_after_a_flush_and_a_new_declaration(db, server, prefix, pause):
    things = db.collection("thing", FIELDS, adopt=True)
    server.client.flushdb()
    time.sleep(pause)
    with zpage.connect(server.url, follow=False) as elsewhere:
        others = elsewhere.collection("thing", FIELDS, prefix=prefix, adopt=True)
        fill(server.client, 3, prefix[:-1])
        within_a_second(lambda: others.where().count() == 3)
    assert things.where().count() == 3


def test_a_flush_of_another_database_starts_no_sweep(db, server):
    things = db.collection("thing", FIELDS, adopt=True)
    scans = calls(server.client, "scan")
    redis.Redis(port=server.port, db=3).flushdb()
    fill(server.client, 3)
    within_a_second(lambda: things.where().count() == 3)
    assert calls(server.client, "scan") == scans


def test_many_collections_share_a_connection_and_a_poll(program):
    with Server(program, maxclients=12) as server, ExitStack() as stack:
        follower, standby = (stack.enter_context(zpage.connect(server.url)) for _ in range(2))
        opened = [follower.collection(f"thing{n}", FIELDS, adopt=True) for n in range(35)]
        for each in opened:
            standby.collection(each.name)
            fill(server.client, 2, each.name)
        within_a_second(lambda: all(each.where().count() == 2 for each in opened))
        assert len(trackers(server.client)) == 1

        def scripts_in_a_second():
            before, began = calls(server.client, "evalsha"), time.monotonic()
            time.sleep(1)
            return (calls(server.client, "evalsha") - before) / (time.monotonic() - began)

        wait_until(lambda: scripts_in_a_second() < 15, 6)


def test_an_idle_follower_learns_of_a_new_rule_for_what_to_keep(db, server):
    things = db.collection("thing", FIELDS)
    things.add({"n": time.time_ns() - 98 * 10**9})
    time.sleep(1.3)  # until the follower has nothing left to do
    with zpage.connect(server.url, follow=False) as other:
        other.set_keep("thing", zpage.Keep("n", age=100))
    wait_until(lambda: not server.client.exists("thing:1"))


def test_a_drop_leaves_no_lease(db, server):
    db.collection("thing", FIELDS).add({"n": 1})
    db.drop("thing")
    wait_until(lambda: not trackers(server.client))
    assert server.client.keys() == []


def test_a_collection_that_an_earlier_version_declares_anew_is_followed(db, server):
    """Such a version changes the catalog and knows nothing of the leases, like the copy from another database here."""
    db.collection("thing", FIELDS, adopt=True)
    elsewhere = redis.Redis(port=server.port, db=3)
    with zpage.connect(elsewhere, follow=False) as other:
        other.collection("thing", FIELDS, prefix="moved:", adopt=True)
    with elsewhere.pipeline() as transaction:
        for key in elsewhere.scan_iter():
            transaction.copy(key, key, destination_db=0, replace=True)
        transaction.execute()
    fill(server.client, 3, "moved")
    with zpage.connect(server.url, follow=False) as reader:
        wait_until(lambda: reader.collection("thing").where().count() == 3, 10)


def test_tracking_resumes_soon_after_a_hash_slot_has_moved():
    with Cluster(replicas=0) as cluster, zpage.connect(cluster.url) as db:
        db.collection("thing", FIELDS)
        target, _, source = cluster.servers
        slot = cluster.client.keyslot("{0}")  # the follower's connection to the source waits on a key in it
        target.client.execute_command("CLUSTER", "SETSLOT", slot, "IMPORTING", source.id)
        source.client.execute_command("CLUSTER", "SETSLOT", slot, "MIGRATING", target.id)
        wait_until(lambda: not trackers(source.client))
        time.sleep(0.5)  # for an attempt to track again, which the server refuses
        for server in cluster.servers:
            server.client.execute_command("CLUSTER", "SETSLOT", slot, "NODE", target.id)
        wait_until(lambda: all(trackers(server.client) for server in cluster.servers), 15)


def test_a_query_on_a_hung_server_waits_for_only_one_attempt_of_the_follower(program):
    with Server(program) as server, zpage.connect(f"{server.url}?socket_timeout=2") as db:
        things = db.collection("thing", FIELDS, adopt=True)
        server.process.send_signal(signal.SIGSTOP)
        time.sleep(1.5)
        began = time.monotonic()
        with pytest.raises(zpage.Unavailable):
            things.where().count()
        assert time.monotonic() - began < 9  # an attempt takes 4 seconds, and the query makes one of its own


def test_what_a_long_script_wrote_counts_a_second_after_it(program):
    with Server(program, busy_reply_threshold=50) as server, zpage.connect(server.url) as db:
        things = db.collection("thing", FIELDS, adopt=True)
        stall = "local function now() local t = redis.call('TIME') return t[1] + t[2] / 1e6 end local began = now()"
        server.client.eval(f"{stall} repeat until now() > began + 4.4 redis.call('HSET', 'thing:1', 'n', 1)", 0)
        time.sleep(1.5)
        assert things.where().count() == 1


def test_a_sweep_on_a_full_server_forgets_what_was_deleted(program):
    with Server(program) as server:
        fill(server.client, 3)
        zpage.connect(server.url, follow=False).collection("thing", FIELDS, adopt=True)
        server.client.config_set("maxmemory", 1)
        server.client.delete("thing:1")
        with zpage.connect(server.url) as db:
            assert db.collection("thing").where().count() == 2
