"""Keep deletes only what its rule says, whoever declares, reads or writes, and whatever their clocks say."""

import os
import random
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import BaseModel

import zpage
from tests.core.models import ids
from tests.servers import wait_until
from zpage import Keep, Sort, Tag

HOUR = timedelta(hours=1)
NUMBERED = {"n": Annotated[int, Sort], "at": Annotated[float, Sort]}
TIMED = {"at": Annotated[datetime, Sort]}


@contextmanager
def zone(name):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(os.environ, "TZ", name)
        time.tzset()
        yield
    time.tzset()


def naive_now(utc_offset_hours):
    return datetime.now(timezone(utc_offset_hours * HOUR)).replace(tzinfo=None)


@pytest.mark.parametrize(
    ("older", "newer"),
    [
        (Keep("n", count=10), Keep("n", count=500)),
        (Keep("n", count=10), Keep("n")),
        (Keep("id", count=10), Keep("n", count=500)),
        (Keep("at", age=60), Keep("at", age=7200)),
        (Keep("at", count=10), Keep("at", age=7200)),
        (Keep("at", count=10, age=7200), Keep("at", age=7200)),
    ],
)
def test_an_older_rule_deletes_nothing(db, caplog, older, newer):
    db.collection("feed", NUMBERED, keep=older)
    db.collection("feed", NUMBERED, keep=newer).add_many({"n": n, "at": time.time() - 3600} for n in range(200))
    feed = db.collection("feed", NUMBERED, keep=older)
    feed.add({"n": 200, "at": time.time()})
    assert feed.where().count() == 201
    assert "set_keep" in caplog.text


def test_a_stricter_rule_is_set_on_purpose(either_db, server):
    feed = either_db.collection("feed", NUMBERED, keep=Keep("n", count=500))
    feed.add_many({"n": n, "at": 0} for n in range(200))
    either_db.set_keep("feed", Keep("n", count=3))
    assert (len(server.client.keys("feed:*")), ids(feed.where())) == (3, [198, 199, 200])
    either_db.set_keep("feed", None)
    feed.add({"n": 0, "at": 0})
    assert either_db.collection("feed", NUMBERED, keep=Keep("n", count=3)).where().count() == 4


@pytest.mark.parametrize(("writer", "written_in"), [("UTC", 0), ("CST-8", 0), ("CST-8", 8), ("PST8", 0), ("PST8", -8)])
@pytest.mark.parametrize("other", ["UTC", "CST-8", "PST8"])
def test_no_clients_zone_deletes_a_fresh_record(db, server, writer, written_in, other):
    with zone(writer):
        feed = db.collection("feed", TIMED, keep=Keep("at", age=6 * HOUR))
        feed.add_many({"at": naive_now(written_in) - age * HOUR} for age in (15, 5.9, 0))
    with zone(other):
        for feed in (db.collection("feed"), db.collection("feed", TIMED, keep=Keep("at", age=6 * HOUR))):
            assert (ids(feed.where()), feed.get(2)["id"]) == ([2, 3], 2)
    assert len(server.client.keys("feed:*")) == 2


def test_a_rule_may_name_the_zone_of_naive_times(db):
    db.collection("feed", TIMED, keep=Keep("at", age=HOUR))
    db.collection("feed", TIMED, keep=Keep("at", age=HOUR, tz="Asia/Shanghai"))
    with zone("PST8"):
        feed = db.collection("feed", TIMED, keep=Keep("at", age=HOUR))
        feed.add_many({"at": naive_now(8) - age * HOUR} for age in (1.1, 0.9))
    assert ids(feed.where()) == [2]
    with pytest.raises(zpage.SchemaError, match="Asia/Nowhere"):
        Keep("at", age=HOUR, tz="Asia/Nowhere")


@pytest.mark.parametrize("wrong_by", [-86_400, 86_400])
def test_no_clients_clock_decides_what_is_too_old(db, server, monkeypatch, wrong_by):
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now + wrong_by)
    feed = db.collection("feed", NUMBERED, keep=Keep("at", age=3600))
    feed.add_many({"n": 0, "at": now - age} for age in (3700, 3500))
    assert (ids(feed.where()), feed.get(2)["id"], server.client.keys("feed:*")) == ([2], 2, [b"feed:2"])


@pytest.mark.parametrize("kind", [int, float, Decimal])
@pytest.mark.parametrize("per_second", [1, 10**3, 10**6, 10**9])
def test_unix_times_age_in_any_unit(db, kind, per_second):
    feed = db.collection("feed", {"at": Annotated[kind, Sort]}, keep=Keep("at", age=3600))
    feed.add_many({"at": int(time.time() - age) * per_second} for age in (10**8, 3610, 3590, -3600))
    feed.add({"at": 253_402_300_799})  # the year 9999, in seconds
    assert [record and record["id"] for record in feed.get_many(range(1, 6))] == [None, None, 3, 4, 5]
    assert ids(feed.where()) == [3, 4, 5]


def test_a_date_is_kept_until_its_whole_day_is_too_old(db):
    today = datetime.now(UTC).date()
    feed = db.collection("feed", {"on": Annotated[type(today), Sort]}, keep=Keep("on", age=48 * HOUR, tz="UTC"))
    feed.add_many({"on": today - timedelta(days)} for days in (3, 2, 0))
    assert ids(feed.where()) == [2, 3]


class Address(BaseModel):
    city: str


class FullAddress(Address):
    zip: str = ""


class First(BaseModel):
    id: int | None = None
    n: Annotated[int, Sort]
    plan: Annotated[str, Tag] = "free"
    address: Address


class Second(BaseModel):
    id: int | None = None
    n: Annotated[int, Sort, Tag]
    plan: Annotated[str | None, Tag] = "free"
    address: FullAddress
    score: Annotated[int, Sort] = 7


@pytest.mark.parametrize("seed", range(4))
def test_two_versions_take_turns_and_lose_nothing(db, seed):
    draw, rules = random.Random(seed), {First: Keep("n", count=20), Second: Keep("n", count=1000)}
    db.collection("user", {"n": int, "address": Address}).add_many([{"n": 0, "address": {"city": "Oslo"}}] * 10)
    stored = {id: {"n": 0, "plan": "free", "address": {"city": "Oslo", "zip": ""}, "score": 7} for id in range(1, 11)}
    opened = {model: db.collection("user", model, keep=rule) for model, rule in rules.items()}
    for turn in range(80):
        model, id = draw.choice([First, Second]), draw.choice(list(stored))
        users, action = opened[model], draw.choice(["declare", "add", "add", "put", "update"])
        if action == "declare":
            opened[model] = db.collection("user", model, keep=rules[model])
        elif action == "add":
            values = {"n": turn, "plan": "free", "address": {"city": "Lima", "zip": ""}, "score": 7}
            if model is Second:
                values |= {"plan": draw.choice([None, "pro"]), "address": {"city": "Lima", "zip": "1"}, "score": turn}
            stored[users.add(model(**values)).id] = values
        else:
            users.put(users.get(id).model_copy(update={"n": turn})) if action == "put" else users.update(id, n=turn)
            stored[id]["n"] = turn
    users = db.collection("user", Second, keep=rules[Second])
    assert {user.id: user.model_dump(exclude={"id"}) for user in users.where()} == stored
    assert ids(users.where(plan="free")) == [id for id, values in stored.items() if values["plan"] == "free"]
    assert users.check().problems == []


class Moment(BaseModel):
    at: Annotated[float, Sort] = 0


class Event(Moment):
    id: int | None = None
    body: Annotated[str, Tag] = ""


class NestedEvent(BaseModel):
    id: int | None = None
    body: Annotated[str, Tag] = ""
    when: Moment = Moment()


@pytest.mark.parametrize("rule", [{"age": 3600}, {"count": 1}])
@pytest.mark.parametrize("is_rule_first", [True, False])
@pytest.mark.parametrize(
    ("model", "field", "lacking"),
    [
        (Event, "at", {}),
        (Event, "at", {"at": ""}),
        (NestedEvent, "when.at", {}),
        (NestedEvent, "when.at", {"when": "{}"}),
    ],
)
def test_only_a_stored_value_deletes_a_record(db, server, model, field, lacking, rule, is_rule_first):
    def stored(at):
        return {"at": at} if model is Event else {"when": f'{{"at":{at}}}'}

    events = db.collection("event", model, adopt=True, keep=Keep(field, **rule) if is_rule_first else None)
    server.client.hset("event:1", mapping=stored(0))
    server.client.hset("event:2", mapping=stored(time.time()))
    server.client.hset("event:7", mapping={"body": "hello"} | lacking)
    events.sync()
    db.set_keep("event", Keep(field, **rule))
    assert (events.where(body="hello").count(), events.get(7).body, events.get(1)) == (1, "hello", None)
    wait_until(lambda: sorted(server.client.keys("event:*")) == [b"event:2", b"event:7"])
    assert [(key, "Keep" in reason) for key, reason in events.check().problems] == [("event:7", True)]

    server.client.hset("event:7", mapping=stored(time.time() + 1))
    events.sync()
    assert (events.where().order_by(f"-{field}").first().id, events.check().problems) == (7, [])


def test_a_record_with_no_value_reads_as_its_default_again_once_the_rule_is_lifted(db, server):
    events = db.collection("event", Event, adopt=True, keep=Keep("at", age=3600))
    server.client.hset("event:7", "body", "hello")
    events.sync()
    assert events.where(at=0).page().left_out == 1
    db.set_keep("event", None)
    assert ids(events.where(at=0)) == [7]
