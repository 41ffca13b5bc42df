"""The record calls."""

import asyncio
import enum
import uuid
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, ConfigDict, Field, SecretStr, field_validator, model_validator

import zpage
from tests.core.models import Article, contents, ids
from zpage import Q, Sort, Tag, Unique

pytestmark = pytest.mark.each_server


@pytest.fixture
def articles(either_db):
    return either_db.collection("article", Article)


def test_a_record_is_a_plain_hash(articles, server):
    moment = datetime(2024, 5, 17, 9, 30, tzinfo=UTC)
    added = articles.add(Article(title="分页", tags=["redis", "缓存"], visits=7, published=moment))
    assert added.id == 1
    assert articles.get(1) == added
    assert {name.decode(): value.decode() for name, value in server.client.hgetall("article:1").items()} == {
        "id": "1",
        "title": "分页",
        "tags": '["redis","缓存"]',
        "visits": "7",
        "published": "2024-05-17T09:30:00+00:00",
        "body": "",
    }
    assert [key for key in server.client.scan_iter() if not key.startswith(b"zpage:")] == [b"article:1"]


def test_each_call(articles):
    assert articles.add_many(Article(slug=f"s{n}") for n in range(3)) == 3
    assert articles.put(Article(id=2, title="new")).slug is None
    assert articles.update(id=1, title="changed", visits="5") == Article(id=1, slug="s0", title="changed", visits=5)
    assert articles.increment(1, "visits", 2) == 7
    assert (articles.delete(3), articles.delete(3)) == (True, False)
    assert articles.get_many([3, 2, "2"]) == [None, Article(id=2, title="new"), Article(id=2, title="new")]
    for call in (lambda: articles.update(9, visits=1), lambda: articles.increment(9, "visits")):
        with pytest.raises(zpage.NotFound, match="no article 9"):
            call()


def test_automatic_ids_rise_above_explicit_ones_and_are_never_reused(articles):
    articles.add(Article(id=41))
    assert articles.add(Article()).id == 42
    articles.where().delete(all=True)
    assert articles.add(Article()).id == 43
    articles.put(Article(id=10**18 - 1))
    assert articles.add(Article()).id == 10**18


def test_a_conflict_changes_nothing(articles, server):
    articles.add_many([Article(slug="a"), Article(slug="b")])
    before = contents(server.client)
    with pytest.raises(zpage.Conflict, match="already article 1"):
        articles.add(Article(id=1))
    for write in (
        lambda: articles.add(Article(slug="a", tags=["x"])),
        lambda: articles.put(Article(id=2, slug="a")),
        lambda: articles.update(2, slug="a", visits=3),
    ):
        with pytest.raises(zpage.Conflict, match="slug is unique, and article 1"):
            write()
    assert contents(server.client) == before


def test_a_unique_value_can_move_within_a_batch(articles):
    articles.add_many([Article(slug="a"), Article(slug="b")])
    articles.put_many([Article(id=1, slug="c"), Article(id=2, slug="a"), Article(id=1, slug="b")])
    assert [article.slug for article in articles.where()] == ["b", "a"]


def test_other_programs_keys_are_never_overwritten(articles, server):
    server.client.set("article:1", "text")
    server.client.hset("article:2", "mine", "yes")
    for call in (articles.add, articles.put, lambda it: articles.get(it.id), lambda it: articles.delete(it.id)):
        with pytest.raises(zpage.Conflict, match="article:1 holds a string"):
            call(Article(id=1))
    with pytest.raises(zpage.Conflict, match="already article 2"):
        articles.add(Article(id=2))
    assert articles.add(Article()).id == 3
    assert (server.client.get("article:1"), server.client.hgetall("article:2")) == (b"text", {b"mine": b"yes"})


@pytest.mark.parametrize("bad", [Article(slug="s5"), Article.model_construct(visits=-1), "no record"])
def test_a_bulk_write_says_where_it_stopped(articles, bad):
    records = [Article(slug=f"s{n}") for n in range(2500)]
    with pytest.raises(zpage.Error, match="record 2,101, with 2,100 stored") as caught:
        articles.add_many([*records[:2100], bad, *records[2100:]])
    assert (caught.value.position, caught.value.stored, articles.where().count()) == (2101, 2100, 2100)


def test_a_failing_iterable_keeps_its_error_and_what_came_before(articles):
    def records():
        yield from [Article()] * 1500
        raise KeyError("mine")

    with pytest.raises(KeyError) as caught:
        articles.add_many(records())
    assert caught.value.__notes__ == ["Stopped at record 1,501, with 1,500 stored."]
    assert articles.where().count() == 1500


def test_an_async_iterable_streams_in(server):
    async def records():
        for _ in range(1200):
            yield Article()

    async def load():
        async with zpage.asyncio.connect(server.url) as db:
            return await (await db.collection("article", Article)).add_many(records())

    assert asyncio.run(load()) == 1200


@pytest.mark.parametrize("field", ["visits", "body"])
def test_only_if_on_any_field(articles, field):
    articles.add(Article(visits=1, body="1"))
    true, false = (Q(**{f"{field}__gte": value}) for value in "12")
    writes = [
        lambda condition: articles.update(1, title="x", only_if=condition),
        lambda condition: articles.put(Article(id=1, visits=1, body="1"), only_if=condition),
        lambda condition: articles.increment(1, "visits", 0, only_if=condition),
        lambda condition: articles.delete(1, only_if=condition),
    ]
    for write in writes:
        with pytest.raises(zpage.Conflict, match="only_if is false"):
            write(false)
        write(true)
    assert articles.delete(1, only_if=true) is False
    with pytest.raises(zpage.Conflict):
        articles.put(Article(id=1), only_if=true)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda it: it.update(1, visits="many"), "visits cannot take 'many'"),
        (lambda it: it.update(1, visits=None), "visits cannot take None"),
        (lambda it: it.update(1, vists=1), "no field 'vists'. Did you mean visits"),
        (lambda it: it.update(1, id=2), "id cannot change"),
        (lambda it: it.update(1, title="\ud800"), "[Uu]nicode"),
        (lambda it: it.increment(1, "visits", -1), "greater than or equal to 0"),
        (lambda it: it.increment(1, "visits", 0.5), "not a whole number"),
        (lambda it: it.increment(1, "title"), "not a number"),
        (lambda it: it.add(Article(slug="x" * 20_000)), "over the 16,384 bytes"),
        (lambda it: it.add(Article(title="页" * 90_000)), "over the 262,144 bytes"),
        (lambda it: it.add(Article(body="x" * 2**25)), "the limit is 16,777,216"),
        (lambda it: it.add(Article(tags=list(map(str, range(3000))))), "more than 2,000 tags"),
        (lambda it: it.add(Article(), ttl=0), "A ttl is"),
        (lambda it: it.add({"titel": "x"}), "does not declare"),
        (lambda it: it.add_many(Article()), "iterable of records"),
        (lambda it: it.get("one"), "not a number"),
        (lambda it: it.delete(1, only_if={"visits": 0}), "takes a zpage.Q"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(db, server, write, message):
    articles = db.collection("article", Article)
    articles.add(Article())
    before = contents(server.client)
    with pytest.raises(zpage.Error, match=message):
        write(articles)
    assert contents(server.client) == before


class Color(enum.Enum):
    RED = "red"


class Address(BaseModel):
    city: str = Field(alias="City")
    since: date


class Everything(BaseModel):
    model_config = ConfigDict(strict=True)

    id: uuid.UUID | None = None
    big: Annotated[int, Sort] = -(2**63)
    ratio: Annotated[float, Sort] = 0.1 + 0.2
    endless: float = float("inf")
    price: Annotated[Decimal, Sort] = Decimal("12345678901234567890.123456789012345670")
    color: Annotated[Color, Tag] = Color.RED
    size: Annotated[Literal["S", "M"], Tag] = "M"
    owner: Annotated[uuid.UUID, Unique] = uuid.UUID(int=7)
    days: Annotated[set[date], Tag] = {date(2024, 1, 2), date(2023, 1, 1)}
    note: str | None = "a default"
    raw: bytes = b"\xff\x00"
    secret: SecretStr = SecretStr("hunter2")
    opens: time = time(9, 30)
    lasts: timedelta = timedelta(hours=30)
    address: Address = Address(City="Oslo", since=date(2020, 1, 1))
    extra: dict[str, list[int | None]] = {"a": [2**70, None]}
    class_: str = Field("x", alias="class")


def test_every_type_reads_back_exactly(db):
    things = db.collection("thing", Everything)
    added = things.add(Everything(note=None))
    assert things.get(added.id) == added == Everything(id=added.id, note=None)
    assert str(things.get(added.id).price) == "12345678901234567890.123456789012345670"
    assert things.where(color=Color.RED, size="M", owner=added.owner, days=date(2024, 1, 2)).first() == added
    assert db.collection("thing").get(added.id)["address"] == {"city": "Oslo", "since": "2020-01-01"}


def test_counters_are_exact_past_a_double(db):
    things = db.collection("thing", Everything)
    id = things.add(Everything(big=10**15 - 2)).id
    assert [things.increment(id, "big", by) for by in (1, 1, 2**62)] == [10**15 - 1, 10**15, 10**15 + 2**62]
    assert things.increment(id, "price", Decimal("1e-18")) == Decimal("12345678901234567890.123456789012345671")
    assert things.where(big=10**15 + 2**62).count() == 1
    with pytest.raises(zpage.InvalidValue, match="NaN"):
        things.update(id, ratio=float("nan"))


class Stay(BaseModel):
    id: int | None = None
    guest: Annotated[str, Tag] = ""
    first: Annotated[int, Sort]
    last: int

    @field_validator("guest")
    @classmethod
    def lower(cls, guest):
        return guest.lower()

    @model_validator(mode="after")
    def in_order(self):
        assert self.first <= self.last, "ends before it begins"
        return self


def test_changes_go_through_the_models_own_validators(db):
    stays = db.collection("stay", Stay)
    stays.add(Stay(first=1, last=2))
    assert stays.update(1, first=5, last=6, guest="ADA") == Stay(id=1, guest="ada", first=5, last=6)
    for write in (lambda: stays.update(1, last=4), lambda: stays.increment(1, "first", 2)):
        with pytest.raises(zpage.InvalidValue, match="ends before it begins"):
            write()
    assert ids(stays.where(guest="ada", first=5)) == [1]


@pytest.mark.parametrize("id", ["a:b", "{x}", "*", "分页", "a\x00b\x01", "007", " "])
def test_any_text_is_an_id(db, server, id):
    things = db.collection("thing", {"id": str, "n": Annotated[int, Sort]})
    things.add({"id": id, "n": 1})
    assert server.client.hget(f"thing:{id}", "n") == b"1"
    assert list(things.where(id=id)) == [things.get(id)] == [{"id": id, "n": 1}]


def test_within_confines_reads_and_writes(articles):
    articles.add_many([Article(tags=["ours"]), Article(tags=["theirs"])])
    ours = articles.within(tags="ours")
    assert (ids(ours.where()), ours.get(1).id, ours.get(2), ours.delete(2)) == ([1], 1, None, False)
    for write in (lambda: ours.update(2, visits=1), lambda: ours.increment(2, "visits"), lambda: ours.expire(2, 1)):
        with pytest.raises(zpage.NotFound):
            write()
    for write in (lambda: ours.add(Article()), lambda: ours.update(1, tags=["theirs"])):
        with pytest.raises(zpage.Forbidden):
            write()
    with pytest.raises(zpage.Conflict):
        ours.put(Article(id=2, tags=["ours"]))
    assert ours.where().delete(all=True) == 1
    assert list(articles.where()) == [Article(id=2, tags=["theirs"])]


def test_within_never_quotes_a_record_outside_it(db, server):
    stays = db.collection("stay", Stay)
    stays.add_many([Stay(first=5, last=6)] * 2)
    server.client.hset("stay:2", "first", "a secret")
    ours = stays.within(guest="ada")
    for write in (lambda: ours.update(1, last=4), lambda: ours.update(2, last=9), lambda: ours.expire(2, 9)):
        with pytest.raises(zpage.NotFound):
            write()


def test_a_default_that_varies_is_not_frozen_for_programs_without_the_model(db):
    class Event(BaseModel):
        id: int | None = None
        at: datetime = Field(default_factory=datetime.now)
        tags: list[str] = Field(default_factory=list)

    db.collection("event", Event)
    with pytest.raises(zpage.InvalidValue, match="at needs a value"):
        db.collection("event").add({})
    assert db.collection("event").add({"at": "2024-01-01"})["tags"] == []


def test_a_generator_may_reuse_its_record(db):
    def records():
        record = {}
        for record["n"] in range(3):
            yield record

    things = db.collection("thing", {"n": int})
    things.add_many(records())
    assert [thing["n"] for thing in things.where()] == [0, 1, 2]


def test_a_query_can_feed_a_bulk_write(server):
    async def copy():
        async with zpage.asyncio.connect(server.url) as db:
            source, target = [await db.collection(name, Article) for name in ("source", "target")]
            await source.add_many([Article()] * 3)
            with pytest.raises(zpage.InvalidQuery, match="async for"):
                list(source.where())
            return await target.add_many(source.where())

    assert asyncio.run(copy()) == 3


def test_within_names_no_other_record(articles):
    articles.add(Article(slug="a", tags=["theirs"]))
    ours = articles.within(tags="ours")
    with pytest.raises(zpage.Conflict, match=r"^slug is unique, and this value is taken\.$"):
        ours.add(Article(slug="a", tags=["ours"]))
    assert {step.rows for step in ours.where(slug="a").explain().steps} == {0}
    with pytest.raises(zpage.InvalidQuery, match="not on within"):
        ours.check()


def test_a_refused_write_settles_no_time_zone(db):
    things = db.collection("thing", {"at": datetime | None, "n": int})
    for write in (lambda: things.update(9, at="2024-01-01T00:00"), lambda: things.add({"at": "2024-01-01", "n": "x"})):
        with pytest.raises(zpage.Error):
            write()
    assert things.add({"at": "2024-01-01T00:00Z", "n": 1})["at"].tzinfo == UTC


@pytest.mark.parametrize("partitions", [1, 2])
def test_no_automatic_id_passes_the_limit_of_digits(db, partitions):
    things = db.collection("thing", {"n": int}, partitions=partitions)
    things.add({"id": 10**100 - 1, "n": 1})
    with pytest.raises(zpage.InvalidValue, match="no automatic one"):
        things.add({"n": 2})
    assert (things.where().count(), things.check().problems) == (1, [])
