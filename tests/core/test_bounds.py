"""Work stays in proportion to the job, and is cut into short scripts. It is counted here, never timed."""

from contextlib import contextmanager
from typing import Annotated

import pytest

import zpage
from tests.core.models import ids
from zpage import Q, Sort, Tag, Text
from zpage.write.commit import commit

LISTS = {f"list{n}": Annotated[list[str], Tag] for n in range(20)}


def tagged(word, count=2000):
    return {name: [f"{word}{n}" for n in range(count)] for name in LISTS}


def received(server):
    return server.client.info("stats")["total_net_input_bytes"]


@contextmanager
def busiest_script(server):
    """Gives a list that ends up holding the most command arguments that one script used, and the most bytes sent."""
    found = []
    server.client.config_set("slowlog-max-len", 1_000_000, "slowlog-log-slower-than", 0)
    server.client.slowlog_reset()
    try:
        yield found
    finally:
        server.client.config_set("slowlog-log-slower-than", 10_000)
    most = arguments = 0
    for entry in reversed(server.client.slowlog_get(1_000_000)):
        words = entry["command"].split(b" ")
        if words[0].upper().startswith(b"EVAL"):
            most, arguments = max(most, arguments), 0
        else:
            arguments += 31 + int(words[-3][1:]) if words[-1] == b"arguments)" else len(words)
    server.client.config_set("slowlog-max-len", 128)
    found.append(most)


def test_long_lists_are_written_and_checked_in_short_scripts(db, server):
    things = db.collection("thing", LISTS)
    with busiest_script(server) as most:
        things.add({"id": 1, **tagged("a")})
        things.put({"id": 1, **tagged("b")})
        things.expire(1, 1000)
        assert [things.where(list19=tag).count() for tag in ("a7", "b7")] == [0, 1]
        assert things.delete(1)
    assert 0 < most[0] < 15_000
    assert server.client.keys("*heads") == []


@pytest.mark.parametrize("count", [5, 300])
def test_tags_are_exact_while_the_backlog_waits(db, server, small_leaves, monkeypatch, count):
    things = db.collection("thing", LISTS)
    things.add_many({"id": id, **tagged("a", count)} for id in (1, 2, 3))
    with monkeypatch.context() as patch:
        patch.setattr("zpage.write.commit.finish_write", lambda *_, **__: iter(()))
        things.put({"id": 1, **tagged("b", 300)})
        things.delete(2)
        things.add({"id": 4, **tagged("a", 1)})  # in the row that is still being emptied
    assert server.client.keys("*backlog")
    for _ in ("waiting", "worked off"):
        assert [ids(things.where(list19=tag)) for tag in ("a0", "a1", "b1")] == [[3, 4], [3], [1]]
        assert ids(things.where(list19__in=["a1", "b2", *map(str, range(5000))])) == [1, 3]
        assert ids(things.where().exclude(list19__all=["b1", "b299"])) == [3, 4]
        facets = things.where().facets("list19", limit=None)
        assert (len(facets), facets["a0"], facets["a1"], facets["b1"]) == (count + 300, 2, 1, 1)
        assert things.check().problems == []
        things.expire(3, None)
        assert not server.client.keys("*backlog")


@pytest.mark.thorough
@pytest.mark.parametrize("marker", [Tag, Sort])
@pytest.mark.parametrize("job", ["delete", "iterate", "change", "facets", "within"])
def test_a_long_filter_is_sent_about_once(db, server, marker, job):
    things, rows = db.collection("thing", {"x": Annotated[int, marker], "y": Annotated[int, Sort]}), 8000
    things.add_many({"x": n, "y": n} for n in range(rows))
    values, before = range(1, 40_000), received(server)
    query = things.where(x__in=values)
    if job == "delete":
        done = query.delete()
    elif job == "iterate":
        done = len(list(query))
    elif job == "change":
        done = 1 + sum(bool(it["x"] % 500 or things.update(rows, x=-it["x"])) for it in query)
    elif job == "facets":
        done = len(query.facets("y", limit=None))
    else:
        done = len(list(filter(None, things.within(x__in=values).get_many(range(1, rows + 1)))))
    assert done == rows - 1
    assert received(server) - before < 1_500_000  # the values take 270,000


def test_a_row_that_stops_matching_a_long_filter_is_not_deleted(db, monkeypatch):
    things = db.collection("thing", {"x": Annotated[int, Tag]})
    things.add_many({"x": n} for n in range(3000))
    changed = []

    def meanwhile(*arguments):
        changed.append(changed or (things.update(900, x=10_000), things.update(2900, x=10_001)))
        return commit(*arguments)

    monkeypatch.setattr("zpage.write.commit.commit", meanwhile)
    assert things.where(~Q(x__in=range(5000, 20_000))).delete() == 2998
    assert ids(things.where()) == [900, 2900]


def test_a_long_text_is_checked_in_short_scripts(db, server):
    things = db.collection("thing", {"body": Annotated[str, Text]})
    things.add({"body": "".join(chr(0x4E00 + n * n % 20_011) for n in range(9000))})
    with busiest_script(server) as most:
        assert things.check().problems == []
    assert 0 < most[0] < 15_000


def test_a_record_with_too_much_to_index_is_refused_but_one_that_is_stored_stays(db, server, monkeypatch):
    things = db.collection("thing", {"a": Annotated[str, Text], "b": Annotated[str, Text], "c": Annotated[str, Text]})
    before = received(server)
    with pytest.raises(zpage.InvalidValue, match="the limit is 2,097,152"):
        things.add(dict.fromkeys("abc", "x" * 200_000))
    assert received(server) - before < 1000
    things.add(dict.fromkeys("abc", "x" * 1000))
    monkeypatch.setattr("zpage.values.limits.INDEXED_RECORD_BYTES", 1000)
    assert (things.check(repair=True).problems, ids(things.where(c__contains="x")), things.delete(1)) == ([], [1], True)


@pytest.mark.parametrize("length", [5, 500])
def test_values_stay_unique_while_the_backlog_waits(db, small_leaves, monkeypatch, length):
    things = db.collection("thing", {**LISTS, "code": Annotated[str, zpage.Unique]})
    old, new = "a" * length, "b" * length
    things.add({"id": 1, "code": old, **tagged("a", 300)})
    monkeypatch.setattr("zpage.write.commit.finish_write", lambda *_, **__: iter(()))
    things.update(1, **tagged("b", 300))
    things.update(1, code=new)
    with pytest.raises(zpage.Conflict):
        things.add({"id": 2, "code": new, **tagged("a", 0)})
    things.add({"id": 3, "code": old, **tagged("a", 0)})
    assert [ids(things.where(code=code)) for code in (old, new)] == [[3], [1]]
    assert things.check().problems == []


def test_the_backlog_of_a_dropped_index_is_emptied(db, server, small_leaves, monkeypatch):
    things = db.collection("thing", {"tags": Annotated[list[int], Tag]})
    with monkeypatch.context() as patch:
        patch.setattr("zpage.write.commit.finish_write", lambda *_, **__: iter(()))
        things.add({"tags": list(range(2000))})
    db.drop_index("thing", "tags")
    db.collection("thing").add({"tags": []})
    assert server.client.keys("*backlog") == []
