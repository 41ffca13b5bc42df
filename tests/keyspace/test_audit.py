import itertools
import random
import string
import uuid

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.keyspace.conftest import fill, numbered
from zpage.keyspace import audit

random = random.Random(1)
WORDS = ["".join(letters) for letters in itertools.product(string.ascii_lowercase, repeat=3)]


def counts(result):
    return {family.name: family.keys for family in result.families}


def token(alphabet, length):
    return "".join(random.choices(alphabet, k=length))


def test_families_have_counts_memory_and_a_histogram(server, keyspace):
    client = server.client
    fill(client, numbered(b"session:%d", 30), value="x" * 500)
    for ttl in (50, 3000, 80_000, 600_000, 2_000_000, 9_000_000):
        fill(client, numbered(b"session:%d%%d" % ttl, 15), ttl=ttl)
    fill(client, numbered(b"user:%d:cart", 40))
    fill(client, numbered(b"cache:%d", 700), ttl=1000)

    result = keyspace.audit()
    sessions, carts, cache = result.families
    assert list(counts(result).items()) == [("session:*", 120), ("user:*:cart", 40), ("cache:*", 700)]
    assert sessions.ttls == {"never": 30} | dict.fromkeys(["<1m", "<1h", "<1d", "<7d", "<30d", ">=30d"], 15)
    assert (sessions.permanent_share, carts.permanent_share, cache.permanent_share) == (0.25, 1, 0)
    assert sessions.bytes == sum(map(client.memory_usage, client.keys("session:*")))
    assert sessions.leaked_bytes == sum(map(client.memory_usage, numbered(b"session:%d", 30)))
    assert client.ttl(sessions.example) == -1 and cache.example is None
    assert (result.keys, result.permanent, result.leaks) == (860, 70, 70)


@pytest.mark.parametrize(
    ("family", "make"),
    [
        ("session:*", lambda n: f"session:{token('0123456789abcdef', 8)}"),
        ("session:*", lambda n: f"session:{token(string.ascii_letters + string.digits + '-_', 12)}"),
        ("user:*:cart", lambda n: f"user:{WORDS[n]}:cart"),
        ("api:v2:mail:*", lambda n: f"api:v2:mail:{WORDS[n]}.x@example.com"),
        ("{user:*}:cart", lambda n: f"{{user:{n}}}:cart"),
        ("celery-task-meta-*", lambda n: f"celery-task-meta-{uuid.UUID(int=random.getrandbits(128))}"),
        ("*", lambda n: str(uuid.UUID(int=random.getrandbits(128)))),
        ("test*", lambda n: f"test{n}"),
        ("img/*/thumb", lambda n: f"img/{n}/thumb"),
        ("hits:*:*", lambda n: f"hits:2026-01-{n % 28:02}:10.0.0.{n}"),
        ("a:b:c:d:e:f:g:*", lambda n: f"a:b:c:d:e:f:g:h:i:{n}"),
    ],
)
def test_each_style_of_id_makes_one_family(server, db, family, make):
    fill(server.client, [*map(make, range(300)), "config", "user:count"])
    assert counts(db.keyspace.audit()) == {family: 300, "config": 1, "user:count": 1}


def test_many_kinds_under_one_prefix_stay_apart(server, db):
    fill(server.client, [f"app:{kind}:{number}" for kind in WORDS[:40] for number in range(10)])
    assert counts(db.keyspace.audit()) == {f"app:{kind}:*": 10 for kind in WORDS[:40]}


def test_merging_along_the_way_loses_no_key(server, db, monkeypatch):
    monkeypatch.setattr(audit, "MOST_TEMPLATES", 200)
    server.client.mset({f"user:{word}:{part}": 1 for word in WORDS[:2000] for part in ("cart", "mail")})
    server.client.mset({f"shop:{word}:order:{n}": 1 for word in WORDS[:200] for n in range(20)})
    expected = {"user:*:cart": 2000, "user:*:mail": 2000, "shop:*:order:*": 4000}
    assert counts(db.keyspace.audit()) == expected


def test_odd_names_are_shown_in_printed_form(server, db):
    fill(server.client, [b"", b"\xff\n:1", b"\xff\n:2", b"ends:"])
    assert counts(db.keyspace.audit()) == {"": 1, r"\xff\x0a:*": 2, "ends:": 1}


def test_allowed_keys_are_permanent_but_not_leaks(server, either_db):
    fill(server.client, ["config:1", "config:2", "配置", "stray"])
    result = either_db.keyspace.audit(allow=["config:*", "配*"])
    assert (result.permanent, result.leaks, result.families[0].example) == (4, 1, "stray")
    assert either_db.keyspace.audit(allow="config:*").leaks == 2


@settings(max_examples=200)
@given(st.text("ab*?[]^-!\\", min_size=1, max_size=7))
@example(r"\*a*")
@example("[^a]")
@example("[!a]")
@example("[b-a]?")
@example(r"[\]]")
def test_allow_takes_the_globs_that_scan_does(server, db, glob):
    names = ["".join(name) for size in (1, 2) for name in itertools.product("ab*[]^-!\\\n", repeat=size)]
    server.client.mset(dict.fromkeys(names, 1))
    assert db.keyspace.audit(glob, allow=glob).leaks == 0
    assert db.keyspace.audit(allow=glob).leaks == len(names) - len(server.client.keys(glob))


def test_databases_are_counted_apart(server, db):
    fill(server.client, numbered(b"k:%d", 3))
    server.client.move("k:0", 4)
    assert [(family.db, family.keys) for family in db.keyspace.audit(all_databases=True).families] == [
        (0, 2),
        (4, 1),
    ]


def test_progress_rises_to_the_total(server, db):
    fill(server.client, numbered(b"k:%d", 3500))
    calls = []
    db.keyspace.audit(progress=lambda done, total: calls.append((done, total)))
    assert len(calls) > 2 and calls == sorted(calls) and calls[-1] == (3500, 3500)


def test_a_key_deleted_after_scan_named_it_is_not_called_permanent(server, user, between_exchanges):
    fill(server.client, ["gone:1", "stays:1"], ttl=1000)
    url = user("~*", "+@read")
    with between_exchanges(url, b"TTL", lambda: server.client.delete("gone:1")) as db:
        result = db.keyspace.audit()
    assert (counts(result), result.permanent) == ({"stays:*": 1}, 0)
