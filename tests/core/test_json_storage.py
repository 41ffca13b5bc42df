"""Records as JSON strings, which other programs read and write too."""

import json
import math
import random
import re
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Annotated, Any

import pytest
from pydantic import BaseModel

import zpage
from zpage import Q, Sort, Stored, Tag, Text, Unique
from zpage.files import export_file, index_hashes


class Place(BaseModel):
    city: Annotated[str, Tag]


class Event(BaseModel):
    id: int | None = None
    name: Annotated[str, Text]
    seats: Annotated[int, Sort] = 0
    code: Annotated[int | None, Unique] = None
    tags: Annotated[list[str], Tag] = []
    place: Place | None = None
    note: str | None = None


#: Everything here is damaged by a round trip through cjson, or through a double.
FOREIGN = r'"big": 9007199254740993, "exact":0.1000000000000000000001,"none":null, "empty":[], "url":"a\/b\u00e9", '
FOREIGN += r'"deep":{"z":[[],{}],"a":"}]\"\\","seats":1E400}'


@pytest.fixture
def events(either_db, server):
    for id in (1, 2, 3):
        server.client.set(f"event:{id}", f' {{"name": "Gig {id}", {FOREIGN},\n "seats" : {id}0 }}\n', ex=1000 * id)
    return either_db.collection("event", Event, storage="json", adopt=True)


def test_adoption_changes_nothing_and_a_write_only_its_own_value(events, server):
    before = server.client.get("event:1").decode()
    assert [it.id for it in events.where(seats__gte=20).order_by("-seats")] == [3, 2]
    assert events.get(1) == Event(id=1, name="Gig 1", seats=10)
    assert events.increment(1, "seats", 5, only_if=Q(note__isnull=True)) == 15
    assert events.update(1, name='"Gig"\n\x00é', note=None).name == '"Gig"\n\x00é'
    changed = before.replace(": 10 }", ": 15 }").replace('"Gig 1"', r'"\"Gig\"\n\u0000é"')
    assert server.client.get("event:1").decode() == changed
    events.put(Event(id=1, name="Talk", tags=["a"]))
    assert FOREIGN in server.client.get("event:1").decode()
    assert 990 < server.client.ttl("event:1") <= 1000
    events.expire(1, None)
    assert server.client.ttl("event:1") == -1
    assert events.delete(2)
    assert (events.where(tags="a").count(), events.where().count(), events.check().problems) == (1, 2, [])


def test_values_have_the_types_of_json(db, server):
    values = {
        "text": "12",
        "whole": 2**64 + 1,
        "ratio": 0.1 + 0.2,
        "far": -math.inf,
        "price": Decimal("1.10"),
        "done": False,
        "day": date(2024, 5, 17),
        "at": datetime(2024, 5, 17, tzinfo=UTC),
    }
    fields = {name: Annotated[type(value), Sort] for name, value in values.items()}
    others = {"tags": [], "word": "true", "tree": {"a": [2**70, None, {}]}, "note": None}
    fields |= {"id": str, "tags": Annotated[list[str], Tag], "word": Any, "tree": Any, "note": str | None}
    things = db.collection("thing", fields, storage="json")
    things.add_many({"id": id, **values, **others} for id in "78")
    assert server.client.get("thing:7").decode() == (
        '{"id":"7","text":"12","whole":18446744073709551617,"ratio":0.30000000000000004,"far":-1e999,"price":1.10,'
        '"done":false,"day":"2024-05-17","at":"2024-05-17T00:00:00+00:00","tags":[],"word":"true",'
        '"tree":{"a":[1180591620717411303424,null,{}]},"note":null}'
    )
    assert things.check().problems == []
    assert things.get("7") == things.where(whole=2**64 + 1).first() == {"id": "7", **values, **others}


def test_a_number_that_is_stored_as_a_string_stays_one(db, server):
    server.client.set("event:1", '{"name":"a","seats":"9007199254740993"}')
    assert db.collection("event", Event, storage="json", adopt=True).increment(1, "seats") == 2**53 + 2
    assert server.client.get("event:1") == b'{"name":"a","seats":"9007199254740994"}'


def random_json(rng, depth):
    text = "".join(rng.choices('"\\/{}[],: \né😀u', k=rng.randint(0, 4)))
    match rng.randint(0, 5 if depth else 3):
        case 0 | 1:
            return text
        case 2:
            return rng.choice([None, True, -(2**70), 1e-7, 0])
        case 3:
            return rng.choice([[], {}])
        case 4:
            return [random_json(rng, depth - 1) for _ in range(3)]
    return {text + key: random_json(rng, depth - 1) for key in ("", "v", "k")}


def test_any_object_is_read_and_edited_as_python_would(db, server):
    rng, objects = random.Random(1), {}
    for id in range(300):
        members = [(f"{random_json(rng, 0)}{n}", random_json(rng, 3)) for n in range(rng.randint(0, 4))]
        members += [("v", random_json(rng, 3)), ('k"é', str(random_json(rng, 0)))][: rng.randint(0, 2)]
        objects[id] = dict(rng.sample(members, len(members)))
        style = rng.choice([{"indent": "\t"}, {"separators": (",", ":")}, {"ensure_ascii": False}])
        server.client.set(f"doc:{id}", json.dumps(objects[id], **style))
    docs = db.collection("doc", {"v": Any, 'k"é': Annotated[str | None, Sort]}, storage="json", adopt=True)
    assert list(docs.where()) == [{"id": id, "v": it.get("v"), 'k"é': it.get('k"é')} for id, it in objects.items()]
    for id, stored in objects.items():
        stored["v"] = [random_json(rng, 2)]
        docs.update(id, v=stored["v"])
        assert list(json.loads(server.client.get(f"doc:{id}")).items()) == list(stored.items())


def test_other_programs_writes_are_found_and_repaired(events, server):
    server.client.set("event:1", '{"name":"Old","name":"New","place":{"city":"Oslo","zip":"0150"},"code":7}')
    server.client.set("event:2", "not a record")
    assert events.where(seats__gte=10).page(1).items == [Event(id=3, name="Gig 3", seats=30)]
    assert events.check(repair=True).problems == []
    assert events.where(place__city="Oslo").first().name == "New"
    with pytest.raises(zpage.Conflict, match="unique"):
        events.update(3, code=7)
    events.update(1, place=Place(city="Bergen"))
    assert json.loads(server.client.get("event:1"))["place"] == {"city": "Bergen", "zip": "0150"}
    for call in (lambda: events.get(2), lambda: events.put(Event(id=2, name="a"))):
        with pytest.raises(zpage.Conflict, match="event:2 holds a string, not a record"):
            call()


def test_broken_json_is_reported_and_other_strings_are_not(db, server):
    server.client.mset({"event:1": '{"name":"a"}', "event:2": '{"name":"b', "event:next": "3", "event:1:lock": "x"})
    with pytest.raises(zpage.UnfitRecords, match="not valid JSON") as caught:
        db.collection("event", Event, storage="json", adopt=True)
    assert [problem.key for problem in caught.value.problems] == ["event:2"]
    events = db.collection("event", Event)
    with pytest.raises(zpage.InvalidValue, match="Replace it with put"):
        events.update(2, seats=1)
    assert server.client.get("event:2") == b'{"name":"b'
    events.put(Event(id=2, name="b"))
    assert (events.where().count(), events.check().problems) == (2, [])


def test_a_record_behind_a_byte_order_mark_is_reported(db, server):
    marked = b'\xef\xbb\xbf{"name":"b"}'
    server.client.mset({"event:1": '{"name":"a"}', "event:2": marked})
    with pytest.raises(zpage.UnfitRecords, match="byte order mark") as caught:
        db.collection("event", Event, storage="json", adopt=True)
    assert [problem.key for problem in caught.value.problems] == ["event:2"]
    assert server.client.get("event:2") == marked
    events = db.collection("event", Event)
    events.put(Event(id=2, name="b"))
    assert (events.where().count(), events.check().problems) == (2, [])


def test_the_wrong_storage_is_refused(db, server):
    server.client.set("event:1", '{"name":"a"}')
    server.client.hset("other:1", "name", "a")
    with pytest.raises(zpage.SchemaError, match=r'JSON strings, such as event:1.*storage="json"'):
        db.collection("event", Event, adopt=True)
    with pytest.raises(zpage.SchemaError, match=r'hashes, such as other:1.*storage="hash"'):
        db.collection("other", Event, adopt=True, storage="json")
    with pytest.raises(zpage.SchemaError, match="JSON strings under 'event:' already"):
        db.collection("event", Event, storage="json")
    with pytest.raises(zpage.SchemaError, match="holds bytes"):
        db.collection("blob", {"data": bytes}, storage="json")
    with pytest.raises(zpage.SchemaError, match='"hash" or "json"'):
        db.collection("blob", Event, storage="JSON")
    assert db.collections() == []
    db.collection("event", Event, storage="json", adopt=True)
    with pytest.raises(zpage.SchemaError, match="copy_to"):
        db.collection("event", Event, storage="hash")


def test_a_transaction_that_fails_leaves_every_byte(db, server):
    server.client.set("event:1", text := f'{{"name":"a",{FOREIGN}}}', ex=100)
    events = db.collection("event", Event, storage="json", adopt=True)

    def book(seats):
        with db.transaction() as tx:
            tx.on(events).increment(1, "seats", seats)
            tx.on(events).add(Event(id=2, name="b"))
            tx.on(events).update(1, note="full", only_if=Q(seats__gte=5))

    with pytest.raises(zpage.Conflict):
        book(1)
    assert (server.client.get("event:1").decode(), server.client.exists("event:2")) == (text, 0)
    book(5)
    assert (events.get(1).note, events.where().count(), events.check().problems) == ("full", 2, [])
    assert server.client.ttl("event:1") > 90


def test_a_copy_keeps_unknown_keys_and_lifetimes_in_either_storage(events, either_db, server):
    same, plain = either_db.collection("same", Event, storage="json"), either_db.collection("plain", Event)
    back = either_db.collection("back", Event, storage="json")
    for source, target in ((events, same), (events, plain), (plain, back)):
        assert source.copy_to(getattr(target, "_target", target)) == 3
    assert list(events.where()) == list(same.where()) == list(plain.where()) == list(back.where())
    assert FOREIGN.replace(" ", "") in server.client.get("same:1").decode()
    assert server.client.hmget("plain:1", "big", "url", "none") == [b"9007199254740993", "a/bé".encode(), None]
    assert json.loads(server.client.get("back:1"))["url"] == "a/bé"
    assert all(1990 < server.client.ttl(f"{name}:2") <= 2000 for name in ("same", "plain", "back"))


@pytest.mark.parametrize("id", [1, "a"])
def test_a_drop_takes_only_its_own_records(db, server, id):
    db.collection("thing", {"id": type(id)}, storage="json").add({"id": id})
    server.client.mset(foreign := {"thing:2": "lock", "thing:a:stats": "{}"})
    db.drop("thing")
    assert sorted(server.client.keys("thing:*")) == [key.encode() for key in foreign]


def test_other_programs_spellings(db, server):
    server.client.set("user:1", '{"createdAt":1715904000000,"roles":"a,b","age":""}')
    fields = {
        "created": Annotated[datetime, Sort, Stored("createdAt", codec="epoch_ms")],
        "roles": Annotated[list[str], Tag, Stored(separator=",")],
        "age": Annotated[int | None, Sort],
    }
    users = db.collection("user", fields, storage="json", adopt=True)
    user = users.where(roles="b", age__isnull=True).first()
    assert user == {"id": 1, "created": datetime(2024, 5, 17, tzinfo=UTC), "roles": ["a", "b"], "age": None}
    users.add(user | {"id": 2, "roles": ["7"]})
    assert server.client.get("user:2") == b'{"id":2,"createdAt":1715904000000,"roles":"7","age":null}'


@pytest.mark.usefixtures("unfollowed")
def test_large_records_are_shared_among_scripts_although_little_of_them_is_read(db, server):
    server.client.mset({f"doc:{n}": json.dumps({"n": n, "rest": "x" * 200_000}) for n in range(40)})
    docs = db.collection("doc", {"n": Annotated[int, Sort]}, storage="json", adopt=True)
    rows = [{"id": n, "n": n} for n in range(40)]

    def scripts():
        return sum(it["calls"] for name, it in server.client.info("commandstats").items() if "evalsha" in name)

    for call in (lambda: docs.where().page(1, 40).items, lambda: list(docs.where())):
        before = scripts()
        assert call() == rows
        assert scripts() - before >= 4  # of 2 MB each
    before = scripts()
    assert docs.put_many(row | {"n": -row["n"]} for row in rows) == 40
    assert scripts() - before >= 5
    assert (docs.where(n__lt=0).count(), docs.check().problems) == (39, [])


def test_a_record_that_is_too_long_is_refused_and_left_alone(db, server):
    docs = db.collection("doc", {"n": Annotated[int, Sort], "a": str | None, "b": str | None}, storage="json")
    docs.add({"n": 1, "a": "x" * 500_000})
    before, theirs = server.client.get("doc:1"), json.dumps({"id": 2, "n": 2, "rest": "x" * 600_000})
    hashes = db.collection("plain", {"n": int})
    hashes.add({"id": 3, "n": 3})
    server.client.hset("plain:3", "rest", "x" * 600_000)
    server.client.set("doc:2", theirs)
    for write in (
        lambda: docs.add({"n": 5, "a": "\x01" * 100_000}),
        lambda: docs.update(1, n=5, b="x" * 30_000),
        lambda: docs.put({"id": 2, "n": 5}),
        lambda: docs.get(2),
        lambda: hashes.copy_to(docs),
    ):
        with pytest.raises(zpage.InvalidValue, match=r"524,288 bytes|512 KiB"):
            write()
    assert server.client.mget("doc:1", "doc:2", "doc:3") == [before, theirs.encode(), None]
    assert docs.check(repair=True).problems == [("doc:2", "The record is over the limit of 512 KiB for JSON.")]
    assert docs.update(1, a="y" * 510_000)["n"] == docs.where().order_by("-n").first()["n"] == 1
    docs.delete(2)
    assert (server.client.exists("doc:2"), docs.check().problems) == (0, [])


class Caption(BaseModel):
    text: Annotated[str, Text]
    likes: int = 0


class Post(BaseModel):
    id: int | None = None
    title: Annotated[str, Text, Sort]
    tags: Annotated[list[str], Tag]
    caption: Caption
    views: int = 0


@pytest.mark.parametrize("text", ["party \ud83c", "\udf89 party 🎉 \\ud83c \\\ud83c🎉"])
def test_half_an_emoji_is_read_and_stays_through_a_write(db, server, tmp_path, text):
    theirs = {"id": 1, "title": text, "tags": [text], "caption": {"text": text, "likes": 0}, "views": 0, "more": text}
    server.client.set("post:1", json.dumps(theirs))
    posts, shown = db.collection("post", Post, storage="json", adopt=True), re.sub("[\ud800-\udfff]", "\ufffd", text)
    post = posts.where(title__contains="party", tags=shown, caption__text__contains="party").first()
    assert (post.title, post.tags, post.caption.text) == (shown, [shown], shown)
    posts.put(post.model_copy(update={"views": 1}))
    posts.update(1, caption=Caption(text=shown, likes=2))
    assert json.loads(server.client.get("post:1")) == theirs | {"views": 1, "caption": {"text": text, "likes": 2}}
    assert posts.check().problems == []
    export_file(posts.where(), tmp_path / "posts.jsonl")
    assert json.loads((tmp_path / "posts.jsonl").read_text())["more"] == shown
    assert posts.copy_to(db.collection("copy", Post)) == 1
    db.drop("post")
    assert index_hashes(db, "post").collection.where(more__contains="party").first()["title"] == shown
