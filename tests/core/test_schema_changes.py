"""Renaming, dropping and widening fields, and copying with a transform, beside readers and writers."""

import json
import threading
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

import zpage
from zpage import Index, Keep, Sort, Stored, Tag, Text, Unique


class Place(BaseModel):
    city: Annotated[str, Tag]


class Old(BaseModel):
    id: int | None = None
    nick: Annotated[str | None, Text, Unique] = None
    score: Annotated[int, Sort] = 0
    home: Place | None = None


class New(BaseModel):
    id: int | None = None
    handle: Annotated[str | None, Text, Unique] = None
    score: Annotated[int, Sort] = 0
    home: Place | None = None


class Killed(BaseException):
    pass


def kill(*_):
    raise Killed


@pytest.fixture(autouse=True)
def quick_gets(monkeypatch):
    monkeypatch.setattr("zpage.query.by_id.SCHEMA_SECONDS", 0.05)
    monkeypatch.setattr("zpage.storage.reading._KEYS_PER_STEP", 10)


@pytest.fixture(params=["hash", "json"])
def storage(request):
    return request.param


def players(db, storage, count=60, **options):
    found = db.collection("player", Old, storage=storage, **options)
    found.add_many(Old(nick=f"n{n}", score=n, home=Place(city=f"c{n % 2}")) for n in range(1, count + 1))
    return found


def stored(server, storage):
    """Each record's field names, by id."""
    read = server.client.hkeys if storage == "hash" else lambda key: map(str.encode, json.loads(server.client.get(key)))
    return {int(key[7:]): {name.decode() for name in read(key)} for key in server.client.keys("player:*")}


def test_a_rename_changes_every_record_and_no_index(either_db, server, storage):
    old = players(either_db, storage, order_by="-nick", indexes=[Index("score", "nick")])
    old.expire(1, 100)
    plain, indexes = either_db.collection("player"), server.client.keys("zpage:player:*:[0-9]*")
    either_db.rename_field("player", "nick", "handle")
    either_db.rename_field("player", "nick", "handle")
    either_db.rename_field("player", "home", "origin")
    assert all(names == {"id", "handle", "score", "origin"} for names in stored(server, storage).values())
    assert set(server.client.keys("zpage:player:*:[0-9]*")) == set(indexes)
    assert server.client.ttl("player:1") > 90
    assert plain.get(2) == {"id": 2, "handle": "n2", "score": 2, "origin": {"city": "c0"}}
    assert plain.where(origin__city="c1", handle__contains="n5").first()["handle"] == "n59"
    assert (plain.describe().order_by, plain.describe().indexes) == (("-handle",), (Index("score", "handle"),))
    assert plain.check().problems == []
    with pytest.raises(zpage.InvalidQuery, match="renamed to handle"):
        plain.where(nick="n1").count()


def test_an_older_model_goes_on_working_after_a_rename(db, server, storage):
    class Extended(Old):
        home: Place | None = None
        nick: Annotated[str | None, Text, Unique, Tag] = None

    running, idle = players(db, storage, 3), db.collection("player", Old)
    db.rename_field("player", "nick", "between")
    db.rename_field("player", "between", "handle")
    new, restarted = db.collection("player", New), db.collection("player", Extended, order_by="-nick")
    assert running.get(1).nick == "n1"
    assert idle.modify(1, lambda it: it.model_copy(update={"nick": it.nick.upper()})).nick == "N1"
    running.update(1, nick="a")
    restarted.add(Extended(nick="b"))
    with pytest.raises(zpage.Conflict):
        new.add(New(handle="b"))
    assert [it.handle for it in new.where()] == [it.nick for it in restarted.where()] == ["n3", "n2", "b", "a"]
    assert restarted.where().facets("nick")["a"] == 1
    assert [field.name for field in new.describe().fields] == ["id", "handle", "score", "home"]
    assert not any("nick" in names for names in stored(server, storage).values())
    assert new.check().problems == []
    with pytest.raises(zpage.SchemaError, match="Older models still know handle as nick"):
        db.collection("player", {"handle": str | None, "nick": str | None})
    assert running.get(1).nick == "a"
    db.collection("player", {"spare": int | None})
    db.rename_field("player", "spare", "nick")
    assert db.collection("player", {"handle": str | None, "nick": int | None}).get(1)["nick"] is None


def test_an_older_model_stores_the_first_time_of_a_renamed_field(db):
    old = db.collection("log", {"at": Annotated[datetime | None, Sort]})
    db.rename_field("log", "at", "when")
    assert old.add({"at": datetime(2024, 5, 17, tzinfo=UTC)})["at"] == db.collection("log").get(1)["when"]


def foreign(server, storage, id, **values):
    key, client = f"player:{id}", server.client
    if storage == "hash":
        client.hset(key, mapping=values)
    else:
        client.set(key, json.dumps(json.loads(client.get(key)) | values))


def test_a_rename_overwrites_nothing_that_another_program_wrote(db, server, storage):
    players(db, storage)
    foreign(server, storage, 1, theirs="kept")
    with pytest.raises(zpage.UnfitRecords, match="player:1: It has another value under theirs"):
        db.rename_field("player", "nick", "theirs")
    with pytest.raises(Killed):
        db.rename_field("player", "nick", "handle", kill)
    early, cleared = [id for id, names in stored(server, storage).items() if "nick" in names][:2]
    late = next(id for id, names in stored(server, storage).items() if "handle" in names)
    foreign(server, storage, early, handle="switched")
    foreign(server, storage, cleared, handle="gone")
    foreign(server, storage, late, nick="unswitched")
    new = db.collection("player", New)
    assert new.update(early, score=0).handle == "switched"
    assert new.update(cleared, handle=None).handle is None
    with pytest.raises(zpage.UnfitRecords, match="nick is renamed, but 2 of") as caught:
        db.rename_field("player", "nick", "handle")
    both = {f"player:{early}", f"player:{late}"}
    assert {key for key, _ in caught.value.problems} == both
    assert [it.handle for it in new.get_many([early, cleared, late])] == ["switched", None, f"n{late}"]
    assert dict(db.hashes("player:", storage))[b"player:%d" % late][b"nick"] == b"unswitched"
    foreign(server, storage, cleared, nick="later")
    for each in (new, db.collection("player", Old)):
        problems = dict(each.check(repair=True).problems)
        assert problems.keys() == {*both, f"player:{cleared}"}
        assert "nick, which was renamed to handle" in problems[f"player:{late}"]


@pytest.mark.usefixtures("unfollowed")
@pytest.mark.parametrize("new", ["b", None])
def test_the_index_forgets_an_old_name_that_was_written_behind_the_pass(db, server, monkeypatch, new):
    monkeypatch.setattr("zpage.storage.reading._KEYS_PER_STEP", 1000)  # or a later step might meet the new record
    server.client.hset("thing:1", "a", 1)
    things = db.collection("thing", {"a": Annotated[int | None, Sort]}, adopt=True)

    def write(*_):
        server.client.hset("thing:2", "a", 2)
        db.collection("thing").sync()

    if new:
        db.rename_field("thing", "a", new, write)
        assert things.where(a__gt=0).count() == 1
    else:
        db.drop_field("thing", "a", write)
    assert not any("entry differs" in reason for _, reason in db.collection("thing").check().problems)


def test_a_dropped_field_that_is_declared_again_goes_by_its_alias(db, server, caplog):
    class Account(BaseModel):
        id: int | None = None
        first_name: str | None = Field(None, alias="firstName")

    server.client.hset("account:1", "firstName", "Ada")
    db.collection("account", Account, adopt=True)
    db.drop_field("account", "first_name")
    server.client.hset("account:1", "firstName", "Bo")
    assert db.collection("account", Account, adopt=True).get(1).first_name == "Bo"
    assert "first_name was dropped from account" in caplog.text


def test_a_rename_that_is_killed_leaves_right_answers_and_resumes(db, server, storage):
    old = players(db, storage)
    with pytest.raises(Killed):
        db.rename_field("player", "nick", "handle", kill)
    waiting = [id for id, names in stored(server, storage).items() if "nick" in names]
    assert 3 < len(waiting) < 60
    new, expected = db.collection("player", New), {id: f"n{id}" for id in range(1, 61)}
    new.update(waiting[0], handle=None)
    old.update(waiting[1], nick="changed")
    new.increment(waiting[2], "score", only_if=zpage.Q(handle=f"n{waiting[2]}"))
    expected |= {waiting[0]: None, waiting[1]: "changed"}
    copy = db.collection("copy", New)
    new.copy_to(copy)
    assert server.client.hget(f"copy:{waiting[3]}", "nick") is None
    assert ["zpage rename-field player nick handle" in reason for _, reason in new.check().problems] == [True]
    for _ in ("before", "after"):
        assert {it.id: it.handle for it in new.where()} == {it.id: it.nick for it in old.get_many(expected)} == expected
        assert list(copy.where()) == list(new.where())
        db.rename_field("player", "nick", "handle")
    assert not any("nick" in names for names in stored(server, storage).values())
    assert new.check().problems == []


def test_no_write_is_lost_and_no_read_is_wrong_meanwhile(db, server, storage):
    players(db, storage, 200)
    stop, counts, failures = threading.Event(), [], []

    def work(offset):
        with zpage.connect(server.url) as own:
            old, count = own.collection("player", Old), 0
            try:
                while not stop.is_set() or count < 20:
                    id, count = 1 + offset + count % 50 * 2, count + 1
                    assert old.get(id).nick.startswith(f"n{id}")
                    old.update(id, nick=f"n{id}-{count}")
                    old.increment(200, "score")
                    assert old.where(nick=f"n{id}-{count}").first().id == id
            except Exception as error:
                failures.append(error)
            counts.append(count)

    threads = [threading.Thread(target=work, args=(offset,)) for offset in (0, 1)]
    for thread in threads:
        thread.start()
    try:
        db.rename_field("player", "nick", "handle")
        db.rename_field("player", "score", "points")
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    assert failures == []
    assert db.collection("player").get(200)["points"] == 200 + sum(counts)
    assert db.collection("player").check().problems == []


def test_a_drop_removes_values_and_indexes_and_resumes(db, server, storage):
    old = players(db, storage, indexes=[Index("score", "nick")])
    with pytest.raises(Killed):
        db.drop_field("player", "nick", kill)
    assert any("nick" in names for names in stored(server, storage).values())
    with pytest.raises(zpage.SchemaError, match="nick has been dropped"):
        old.update(1, nick="lost")
    with pytest.raises(zpage.SchemaError, match="zpage drop-field player nick"):
        db.collection("player", Old)
    plain = db.collection("player")
    plain.put_many({"id": id, "score": -id} for id in range(1, 61, 2))
    assert plain.where().order_by("score").first() == {"id": 59, "score": -59, "home": None}
    assert len(plain.check().problems) == 1
    db.drop_field("player", "home")  # which first finishes the other
    db.drop_field("player", "nick")
    assert all(names == {"id", "score"} for names in stored(server, storage).values())
    assert (plain.check().problems, plain.describe().indexes, plain.describe().paths) == ([], (), ())
    [entries] = server.client.keys("zpage:player:*:entries")
    assert not any(b"n42" in entry for entry in server.client.hvals(entries))
    plain.put_many({"id": id, "score": id} for id in (1, 2))
    assert plain.check().problems == []
    again = db.collection("player", {"nick": Annotated[int | None, Sort]})
    again.update(1, nick=5)
    assert (again.where(nick__isnull=True).count(), again.check().problems) == (59, [])


def test_adopted_records_keep_all_else(db, server):
    server.client.mset({"a:1": '{ "x" : 1.50 , "y":[] }', "a:2": '{"x":0,"y":{},"x":2}', "a:3": '{"x":3}', "a:4": "x"})
    db.collection("a", {"x": Annotated[Decimal, Sort]}, storage="json", adopt=True)
    with pytest.raises(zpage.UnfitRecords, match="2 of the records of a have a y already"):
        db.rename_field("a", "x", "y")
    db.rename_field("a", "x", "z")
    assert server.client.mget("a:1", "a:2") == [b'{ "z" : 1.50 , "y":[] }', b'{"y":{},"z":2}']
    db.drop_field("a", "z")
    assert server.client.mget("a:1", "a:2", "a:3", "a:4") == [b'{ "y":[] }', b'{"y":{}}', b"{}", b"x"]

    server.client.hset("b:1", "x", 1)
    things = db.collection("b", {"x": Annotated[int, Sort]}, adopt=True)
    db.drop_field("b", "x")
    assert (things.get(1), things.check().problems) == ({"id": 1}, [])


def test_other_programs_hashes_under_the_prefix_are_left_alone(db, server):
    db.collection("post", {"id": str, "views": int}).add({"id": "a", "views": 1})
    server.client.hset("post:a:stats", "views", 2)
    db.rename_field("post", "views", "reads")
    assert (server.client.hget("post:a", "reads"), server.client.hget("post:a:stats", "views")) == (b"1", b"2")


def test_a_field_with_a_stored_name_is_renamed_in_the_schema_alone(db, server):
    things = db.collection("thing", {"a": Annotated[int, Sort, Stored("theirs")]})
    things.add({"a": 1})
    db.rename_field("thing", "a", "b")
    assert db.collection("thing").where(b=1).first() == {"id": 1, "b": 1}
    assert (things.get(1), server.client.hget("thing:1", "theirs")) == ({"id": 1, "a": 1}, b"1")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda db: db.rename_field("player", "id", "key"), "id cannot"),
        (lambda db: db.rename_field("player", "nick", "score"), "already has a field score"),
        (lambda db: db.rename_field("player", "nick", None), "cannot name a field"),
        (lambda db: db.rename_field("player", "nick", ""), "cannot name a field"),
        (lambda db: db.rename_field("player", "nik", "a"), "no field 'nik'.*nick"),
        (lambda db: db.drop_field("player", "home.city"), "inside home"),
        (lambda db: db.drop_field("player", "nick"), "order_by"),
        (lambda db: db.drop_field("player", "score"), "set_keep"),
        (lambda db: db.collection("player", {"score": str}), "transform=.*rename_field"),
        (lambda db: db.collection("player", {"id": Decimal}), "id"),
    ],
)
def test_a_change_that_cannot_be_made_changes_nothing(db, server, change, message):
    players(db, "hash", 1, order_by="nick", keep=Keep("score", count=5))
    before = server.client.hget("zpage:catalog", "player")
    with pytest.raises(zpage.SchemaError, match=message):
        change(db)
    assert server.client.hget("zpage:catalog", "player") == before


@pytest.mark.parametrize("wide", [float, Decimal])
def test_whole_numbers_widen(db, storage, wide):
    old = players(db, storage, 20, indexes=[Index("nick", "score")])
    fields, cursor = {"score": Annotated[wide, Sort]}, old.where().order_by("score").page(1, 5).next_cursor
    with pytest.raises(Killed):
        db.collection("player", fields, progress=kill)
    assert old.increment(9, "score") == 10
    with pytest.raises(zpage.NotReady):
        old.where(score=10).count()
    new = db.collection("player", fields)
    assert new.increment(10, "score", 0.5) == wide("10.5")
    assert [it["id"] for it in new.where(score__gte=10, score__lt=12).order_by("-score")] == [11, 10, 9]
    assert type(new.get(1)["score"]) is wide
    restarted = db.collection("player", Old)
    assert [(it.score, type(it.score)) for it in restarted.where(nick="n3", score__gt=2)] == [(3, int)]
    with pytest.raises(zpage.InvalidValue, match="Cannot read player:10"):
        restarted.get(10)
    with pytest.raises(zpage.InvalidQuery, match="not a cursor"):
        restarted.where().order_by("score").after(cursor)
    assert (new.get(10)["score"], new.check().problems) == (wide("10.5"), [])


def test_the_field_that_ages_are_kept_by_does_not_widen(db):
    db.collection("log", {"at": Annotated[int, Sort]}, keep=Keep("at", age=60))
    with pytest.raises(zpage.SchemaError, match="set_keep"):
        db.collection("log", {"at": float})


def test_a_float_is_refused_where_it_would_round(db):
    things = db.collection("thing", {"n": int})
    things.add_many([{"n": 2**60}, {"n": 2**53 + 1}])
    with pytest.raises(zpage.UnfitRecords, match=r"1 of the records.*Decimal") as caught:
        db.collection("thing", {"n": float})
    assert caught.value.problems[0].key == "thing:2"
    assert db.collection("thing", {"n": Decimal}).get(2)["n"] == 2**53 + 1


class Member(BaseModel):
    id: int | None = None
    label: Annotated[str, Tag]
    score: Annotated[str, Sort]


def test_a_copy_transforms_and_can_be_run_again(db, server, storage):
    source, target = players(db, "hash", 10), db.collection("member", Member, storage=storage)
    source.expire(2, 100)
    server.client.hset("player:2", "extra", "kept")

    def convert(old):
        return Member(label=old.nick.upper(), score=f"{old.score}p") if old.id % 2 == 0 else None

    with pytest.raises(Killed):
        source.copy_to(target, kill, transform=convert)
    source.update(4, nick="later")
    assert source.copy_to(target, transform=convert) == 5
    assert [(it.id, it.label) for it in target.where()] == [(2, "N2"), (4, "LATER"), (6, "N6"), (8, "N8"), (10, "N10")]
    assert server.client.ttl("member:2") > 90
    assert dict(db.hashes("member:", storage))[b"member:2"] == {
        b"id": b"2", b"label": b"N2", b"score": b"2p", b"extra": b"kept",
    }  # fmt: skip
    with pytest.raises(ZeroDivisionError) as caught:
        source.copy_to(target, transform=lambda old: 1 / (old.id - 3) and None)
    assert caught.value.__notes__ == ["The copy stopped at player 3."]
    with pytest.raises(zpage.InvalidValue, match="label"):
        source.copy_to(target, transform=lambda old: {"score": "1"})
    with pytest.raises(zpage.InvalidQuery, match="modify"):
        source.copy_to(db.collection("player"), transform=lambda old: old)


def test_a_copy_that_was_cut_short_is_done_again_whole(either_db):
    source, target = players(either_db, "hash", 12), either_db.collection("member", Member)
    units, unwrapped = ["p"], vars(target).get("_target", target)

    def convert(old):
        return Member(label=old.nick, score=f"{old.score}{units[0]}")

    with pytest.raises(Killed):
        source.copy_to(unwrapped, kill, transform=convert)
    units[0] = "q"
    source.add(Old(nick="late", score=13))
    assert source.copy_to(unwrapped, transform=convert) == 13
    assert [it.score for it in target.where()] == [f"{n}q" for n in range(1, 14)]


JSON_BYTES = 512 * 1024


def pad(server, key, size, **values):
    """Writes a JSON record of exactly this size."""
    spare = size - len(json.dumps(values | {"body": ""}))
    server.client.set(key, json.dumps(values | {"body": "x" * spare}))


def test_a_rename_that_would_make_a_record_too_long_changes_nothing(db, server):
    notes = db.collection("note", {"a": Annotated[int, Sort], "body": str}, storage="json")
    pad(server, "note:1", JSON_BYTES - 2, id=1, a=1)
    notes.sync()
    with pytest.raises(zpage.UnfitRecords, match=r"(?s)a was not renamed.*note:1"):
        db.rename_field("note", "a", "abcd")
    assert db.collection("note").get(1)["a"] == 1
    db.rename_field("note", "a", "abc")
    assert (db.collection("note").where(abc=1).first()["id"], server.client.strlen("note:1")) == (1, JSON_BYTES)


@pytest.mark.parametrize("adopt", [True, False])
@pytest.mark.parametrize("new", ["b", None])
def test_a_record_that_cannot_be_edited_stops_a_rename_or_a_drop(db, server, adopt, new):
    db.collection("note", {"a": int | None, "body": str}, storage="json", adopt=adopt)
    change = partial(db.rename_field, "note", "a", new) if new else partial(db.drop_field, "note", "a")
    pad(server, "note:1", JSON_BYTES + 1, id=1, a=1)
    server.client.set("note:2", '\ufeff{"id": 2, "a": 2}')
    pad(server, "note:3", JSON_BYTES + 1, id=3)
    with pytest.raises(zpage.UnfitRecords) as caught:
        change()
    assert [it.key for it in caught.value.problems] == ["note:1", "note:2"]
    pad(server, "note:1", JSON_BYTES, id=1, a=1)
    server.client.delete("note:2")
    change()
    assert json.loads(server.client.get("note:1")).keys() == {"id", "body", new or "id"}


def test_a_record_that_fills_up_during_a_rename_stays_whole(db, server):
    notes = db.collection("note", {"a": Annotated[int, Sort], "n": int, "body": str}, storage="json")
    notes.add({"a": 1, "n": 1, "body": ""})
    with pytest.raises(Killed):
        db.rename_field("note", "a", "longer", kill)
    pad(server, "note:1", JSON_BYTES, id=1, a=1, n=1)
    with pytest.raises(zpage.UnfitRecords, match=r"(?s)unfinished.*note:1"):
        db.rename_field("note", "a", "longer")
    notes.update(1, n=2)
    notes.update(1, a=3)
    with pytest.raises(zpage.InvalidValue, match="bytes of JSON"):
        notes.update(1, a=30)
    assert (notes.where(a=3).first()["n"], server.client.strlen("note:1")) == (2, JSON_BYTES)
    notes.update(1, body="short", a=4)
    db.rename_field("note", "a", "longer")
    assert json.loads(server.client.get("note:1")) == {"id": 1, "longer": 4, "n": 2, "body": "short"}
    assert notes.check().problems == []


def test_no_default_makes_a_record_too_long(db, server):
    older = db.collection("note", {"body": str}, storage="json")
    older.add({"body": "x" * (JSON_BYTES - 30)})
    db.collection("note", {"label": Annotated[str, Field(default="y" * 50)]})
    with pytest.raises(zpage.InvalidValue, match="bytes of JSON"):
        older.add({"body": "x" * (JSON_BYTES - 30)})
    with pytest.raises(zpage.InvalidValue, match=r"note:1 .* bytes of JSON"):
        db.collection("note", {"label": str | None})
    assert [it["label"] for it in db.collection("note").where()] == ["y" * 50]


def test_a_copy_measures_the_fields_that_it_does_not_know(db, server):
    fields = {"body": str}
    source, target = (db.collection(name, fields, storage="json", adopt=True) for name in ("note", "copy"))
    pad(server, "note:1", JSON_BYTES, id=1, other="z" * 300_000)
    assert [source.copy_to(target), source.copy_to(target)] == [1, 1]
    server.client.hset("hash:2", mapping={"body": "x" * (JSON_BYTES - 200), '"' * 150: "v"})
    with pytest.raises(zpage.InvalidValue, match="bytes of JSON"):
        db.collection("hash", fields, adopt=True).copy_to(target)
    assert server.client.keys("copy:*") == [b"copy:1"]


def test_on_a_cluster(cluster, storage):
    with zpage.connect(cluster.url) as db:
        fields = {"a": Annotated[int, Sort], "b": Annotated[str, Tag]}
        db.collection("thing", fields, storage=storage).add_many({"a": n, "b": "x"} for n in range(40))
        with pytest.raises(Killed):
            db.rename_field("thing", "a", "c", kill)
        db.drop_field("thing", "b")
        things, copy = db.collection("thing", {"c": Annotated[float, Sort]}), db.collection("copy", {"d": float})
        assert things.copy_to(copy, transform=lambda it: {"d": it["c"] / 2}) == 40
        assert (things.where(c__gt=9.5).count(), copy.get(4), things.check().problems) == (30, {"id": 4, "d": 1.5}, [])
        assert {frozenset(record) for _, record in db.hashes("thing:", storage)} == {frozenset({b"id", b"c"})}
