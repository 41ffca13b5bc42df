"""A value that another program spoils leaves its record in every query that does not need it, and is never guessed."""

import random
import time
from typing import Annotated

import pytest
from pydantic import BaseModel
from redis import RedisCluster

import zpage
from zpage import Count, Geo, Index, Keep, Point, Q, Search, Sort, Sum, Tag, Text

pytestmark = pytest.mark.usefixtures("unfollowed")


class Person(BaseModel):
    id: int | None = None
    name: Annotated[str, Text]
    team: Annotated[str, Tag]
    price: Annotated[float | None, Sort] = None
    level: Annotated[int, Tag, Sort] = 0
    visits: int = 0


def spoil(server, id, **texts):
    [key] = [key for key in server.client.keys(f"people:*{id}") if key.endswith(b":%d" % id)]
    server.client.hset(key, mapping=texts)
    return key


def fill(db, server, partitions=1, **texts):
    """Six people, of whom the first is spoilt and the last has no price."""
    people = db.collection("people", Person, partitions=partitions, indexes=[Index("team", "level")])
    people.add_many(
        [Person(name=f"p{n}", team="ab"[n % 2], price=n if n < 6 else None, level=n) for n in range(1, 7)],
    )
    spoil(server, 1, **texts)
    people.sync()
    return people


def shown(query):
    page = query.only("id").page()
    return [item["id"] for item in page.items], page.total, page.left_out


@pytest.mark.parametrize("partitions", [1, 3])
def test_the_record_stays_in_the_queries_that_do_not_need_the_value(either_db, server, partitions):
    people = fill(either_db, server, partitions, price="12,50")
    assert people.where().count() == people.where().order_by("price").count() == 6
    assert shown(people.where(team="b").order_by("-level")) == ([5, 3, 1], 3, 0)
    assert shown(people.where(name__contains="p1")) == ([1], 1, 0)
    assert people.where().facets("team") == {"a": 3, "b": 3} and people.where().sum("level") == 21
    assert shown(people.where(Q(price__gt=4) | Q(level=1))) == ([1, 5], 2, 0)
    assert shown(people.where(team="a", price__gt=3)) == ([4], 1, 0)
    assert shown(people.where().exclude(team="a", price__gt=3)) == ([1, 2, 3, 5, 6], 5, 0)


@pytest.mark.parametrize("partitions", [1, 3])
def test_a_query_that_needs_the_value_counts_the_record_as_left_out(either_db, server, partitions):
    everyone = fill(either_db, server, partitions, price="12,50").where()
    assert shown(everyone.where(price__lt=4)) == ([2, 3], 2, 1)
    assert shown(everyone.where(price=None)) == shown(everyone.where(price__in=[None, 9])) == ([6], 1, 1)
    assert shown(everyone.exclude(price__lt=4)) == ([4, 5, 6], 3, 1)
    assert shown(everyone.exclude(~Q(price__lt=4) | Q(level=2))) == ([3], 1, 1)
    assert shown(everyone.order_by("-price")) == ([5, 4, 3, 2, 6], 5, 1)
    assert shown(everyone.where(price__in=list(range(3, 9000)))) == ([3, 4, 5], 3, 1)
    assert everyone.order_by("price").rank(1) is None


def test_a_default_does_not_stand_in_for_it(db, server, caplog):
    people = fill(db, server, level="high")
    assert shown(people.where(level=0)) == ([], 0, 1)
    assert shown(people.where(team="b").order_by("-level")) == ([5, 3], 2, 1)
    assert not caplog.text
    groups = people.where(team="b").group_by("level").aggregate(n=Count(), total=Sum("price"))
    assert groups == [{"level": 3, "n": 1, "total": 3}, {"level": 5, "n": 1, "total": 5}]
    assert "1 of the records of people" in caplog.text
    assert (people.where().min("level"), people.where().avg("level")) == (2, 4)
    assert people.where(team="b").only("id").page(facets=["level"]).facets == {"level": {3: 1, 5: 1}}


def test_a_process_that_had_not_met_it_deletes_and_changes_nothing_by_it(db, server):
    people = db.collection("people", Person)
    people.add_many([Person(name="p", team="a", price=n) for n in range(3)])
    unaware = [db.collection("people", Person) for _ in range(4)]
    key = spoil(server, 1, price="12,50")
    people.sync()
    assert unaware[0].where(price=None).delete() == 0
    assert unaware[1].where().exclude(price__gte=0).update(team="b") == 0
    with pytest.raises(zpage.Conflict):
        unaware[2].delete(1, only_if=~Q(price=5))
    assert not unaware[3].within(price=None).delete(1)
    assert server.client.hmget(key, "price", "team") == [b"12,50", b"a"]
    assert people.where(team="a").delete() == 3 and people.where(price=None).page().left_out == 0
    assert people.check().problems == [] and not server.client.keys("*unfit")


def test_a_delete_that_is_the_first_to_meet_it_spares_it(db, server):
    people = db.collection("people", Person)
    people.add_many([Person(name="p", team="a") for _ in range(3)])
    key = spoil(server, 1, price="12,50")
    assert people.where(price=None).delete() == 2 and server.client.exists(key)


@pytest.mark.parametrize("field", ["price", "visits"])
@pytest.mark.parametrize("partitions", [1, 3])
def test_a_page_goes_on_without_a_record_that_it_cannot_read(either_db, server, field, partitions):
    people = fill(either_db, server, partitions, **{field: "12,50"})
    first, second = people.where().page(1, 3), people.where().page(2, 3)
    assert ([it.id for it in first.items], first.total, first.left_out, first.has_next) == ([2, 3], 6, 1, True)
    assert ([it.id for it in second.items], second.total, second.left_out) == ([4, 5, 6], 6, 0)
    assert people.where().after(first.next_cursor, 3).items == second.items
    assert people.where().first().id == 2
    for report in people.sync(), people.sync(), people.check():
        assert [(key[-2:], f"{field} (" in reason) for key, reason in report.problems] == [(":1", True)]
    for collection in people, people.within(team="b"):
        with pytest.raises(zpage.InvalidValue, match=rf"{field} .*'12,50'") as caught:
            collection.get(1)
        assert caught.value.field == field


def test_a_position_is_never_given_to_another_record(db, server):
    everyone = fill(db, server, visits="many").where()
    assert [it.id for it in everyone[:3]] == [2, 3] and everyone[1].id == 2
    with pytest.raises(zpage.UnfitRecords):
        everyone[0]


def test_a_value_that_only_the_model_refuses(db, server):
    class Address(BaseModel):
        floor: int

    class Home(BaseModel):
        id: int | None = None
        about: Annotated[str, Search]
        address: Address

    homes = db.collection("people", Home)
    homes.add_many([Home(about=about, address=Address(floor=1)) for about in ("red red", "old red", "red door now")])
    spoil(server, 1, address='"upstairs"')
    page = homes.search("red").page()
    assert ([it.id for it in page.items], len(page.scores), page.total, page.left_out) == ([2, 3], 2, 3, 1)
    assert page.highlights == [{"about": [(4, 7)]}, {"about": [(0, 3)]}]
    with pytest.raises(zpage.UnfitRecords, match="people:1"):
        list(homes.where())


def test_searches_and_distances(db, server):
    places = db.collection("people", {"about": Annotated[str, Search], "at": Annotated[Point | None, Geo]})
    places.add_many([{"about": "red fox", "at": Point(n, n)} for n in range(3)])
    spoil(server, 1, about=b"red \xff")
    spoil(server, 2, at="north")
    places.sync()
    assert shown(places.search("-wolf")) == ([2, 3], 2, 1)
    assert shown(places.where().order_by("at@0,0")) == ([1, 3], 2, 1)


def test_a_scope_counts_only_its_own(db, server):
    people = fill(db, server, price="12,50")
    assert shown(people.within(team="a").where(price__gt=0)) == ([2, 4], 2, 0)
    assert shown(people.within(team="b").where(price__gt=0)) == ([3, 5], 2, 1)
    assert shown(people.within(price=None).where()) == ([6], 1, 0)


@pytest.mark.parametrize("field", ["price", "visits"])
def test_no_write_replaces_it_unasked(db, server, field):
    people = fill(db, server, **{field: "12,50"})
    for write in lambda: people.modify(1, lambda it: it), lambda: people.increment(1, field):
        with pytest.raises(zpage.InvalidValue, match="12,50"):
            write()
    assert people.where(level=1).update(team="c") == 1 and people.increment(1, "level") == 2
    people.expire(1, 1000)
    assert server.client.hmget("people:1", field, "team") == [b"12,50", b"c"]
    assert shown(people.where(price=None)) == ([6], 1, field == "price")
    assert getattr(people.update(1, **{field: 7}), field) == 7
    assert people.where(price__gt=0).page().left_out == 0 and people.check().problems == []


def test_a_counter_that_is_missing_does_not_start_from_zero(db, server):
    people = db.collection("people", {"n": Annotated[int, Sort], "name": str})
    people.add({"n": 5, "name": "a"})
    server.client.hdel("people:1", "n")
    with pytest.raises(zpage.InvalidValue, match="n is missing"):
        people.increment(1, "n")


def test_broken_json_is_not_replaced_by_an_update(db, server):
    people = db.collection("people", Person, storage="json")
    people.add(Person(name="p", team="a"))
    server.client.set("people:1", '{"name": "p", "team": ')
    with pytest.raises(zpage.InvalidValue, match="not valid JSON"):
        people.update(1, team="b")
    assert server.client.get("people:1") == b'{"name": "p", "team": '
    assert shown(people.where(team="a")) == ([], 0, 1)
    people.put(Person(id=1, name="p", team="a"))
    assert shown(people.where(team="a")) == ([1], 1, 0)


@pytest.mark.parametrize("name", ["put", "delete"])
def test_a_refused_transaction_leaves_it_as_it_was(db, server, name):
    people = fill(db, server, price="12,50")
    with pytest.raises(zpage.Conflict), db.transaction() as tx:
        tx.on(people).put(Person(id=1, name="p", team="b")) if name == "put" else tx.on(people).delete(1)
        tx.on(people).add(Person(id=1 if name == "put" else 2, name="p", team="b"))
    assert shown(people.where(price=None)) == ([6], 1, 1)
    assert len(people.check().problems) == 1


def test_it_counts_again_once_it_is_put_right(db, server):
    people = fill(db, server, price="12,50", visits="many")
    server.client.hdel("people:1", "price")
    people.sync()
    assert shown(people.where(price=None)) == ([1, 6], 2, 0)
    spoil(server, 1, visits=3)
    assert people.check().problems == people.sync().problems == [] and not server.client.keys("*unfit")


@pytest.mark.parametrize("field", ["price", "visits"])
def test_whole_reads_give_the_others_and_then_raise(db, server, field):
    people, met = fill(db, server, **{field: "12,50"}), []
    with pytest.raises(zpage.UnfitRecords, match=r"(?s)1 of the records.*people:1: .*12,50"):
        met.extend(it.id for it in people.where())
    assert met == [2, 3, 4, 5, 6]
    copy = db.collection("copy", Person)
    for read in people.where().to_arrow, people.where().order_by("price").to_arrow, lambda: people.copy_to(copy):
        with pytest.raises(zpage.UnfitRecords, match=r"people:1: .*12,50"):
            read()
    assert copy.where().count() == 5
    assert len(list(people.where().only("name"))) == people.where().only("team").to_arrow().num_rows == 6


def test_keep_deletes_nothing_by_it(db, server):
    fields = {"at": Annotated[float, Sort]}
    events = db.collection("people", fields, keep=Keep("at", count=2, age=100))
    events.add({"at": time.time()})
    spoil(server, 1, at="yesterday")
    events.add_many([{"at": time.time() + n} for n in range(4)])
    events.sync()
    assert server.client.hget("people:1", "at") == b"yesterday"
    assert shown(events.where()) == ([1, 4, 5], 3, 0)


def test_adoption_gives_it_a_row_but_none_to_a_hash_with_no_field(db, server):
    server.client.hset("people:1", mapping={"name": "p", "team": "a", "price": "12,50"})
    server.client.hset("people:2", mapping={"views": 1})
    with pytest.raises(zpage.UnfitRecords) as caught:
        db.collection("people", Person, adopt=True)
    assert sorted(key for key, _ in caught.value.problems) == ["people:1", "people:2"]
    people = db.collection("people", Person, adopt=True)
    assert shown(people.where()) == ([1], 1, 0)
    people = db.collection("people", {"visits": Annotated[int, Sort]})
    assert shown(people.where(visits=0)) == ([1], 1, 0)


def test_marks_that_are_lost_are_damage(db, server):
    people = fill(db, server, price="12,50")
    server.client.delete(*server.client.keys("*:unfit"))
    with pytest.raises(zpage.IndexDamaged):
        people.where(price=None).delete()
    people.check(repair=True)
    assert shown(people.where(price=None)) == ([6], 1, 1)


def draw(rng, depth=0):
    """A filter, and its truth for a record as 0 or 1, or as 0.5 where that is unknown."""
    if depth < 2 and rng.random() < 0.7:
        (left, is_left), (right, is_right) = draw(rng, depth + 1), draw(rng, depth + 1)
        return rng.choice(
            [
                (left & right, lambda row: min(is_left(row), is_right(row))),
                (left | right, lambda row: max(is_left(row), is_right(row))),
                (~left, lambda row: 1 - is_left(row)),
            ]
        )
    name, value = rng.choice("ab"), rng.choice([None, 0, 1, 2])
    if name == "a" and value:
        return Q(a__gte=value), lambda row: 0.5 if row["a"] == "?" else row["a"] is not None and row["a"] >= value
    return Q(**{name: value}), lambda row: 0.5 if row[name] == "?" else row[name] == value


@pytest.mark.usefixtures("small_leaves")
def test_random_filters_while_rows_come_and_go(db, server):
    fields = {"a": Annotated[int | None, Sort], "b": Annotated[int | None, Tag]}
    rng, rows, people = random.Random(1), {}, db.collection("people", fields, indexes=[Index("b", "a")])
    for _ in range(4):
        written = {id: {name: rng.choice([None, 0, 1, 2]) for name in "ab"} for id in rng.sample(range(1, 1500), 300)}
        people.put_many({"id": id, **row} for id, row in written.items())
        rows |= written
        for id in rng.sample(sorted(rows), 60):
            rows[id][name := rng.choice("ab")] = "?"
            server.client.hset(f"people:{id}", name, "?")
        people.sync()
        for _ in range(15):
            condition, truth = draw(rng)
            truths = [truth(row) for row in rows.values()]
            assert shown(people.where(condition))[1:] == (truths.count(1), truths.count(0.5))
            placed = sum(truth(row) == 1 and row["a"] != "?" for row in rows.values())
            assert shown(people.where(condition).order_by("-a"))[1:] == (placed, len(rows) - truths.count(0) - placed)
        people.where(condition, id__lt=500).delete()
        rows = {id: row for id, row in rows.items() if id >= 500 or truth(row) != 1}
        assert len(server.client.keys("people:*")) == len(rows)
    unfit = {f"people:{id}" for id, row in rows.items() if "?" in row.values()}
    assert {problem.key for problem in people.check().problems} == unfit


def test_on_a_cluster(cluster):
    with zpage.connect(cluster.url) as db:
        people = db.collection("people", Person)
        people.add_many([Person(name="p", team="a") for _ in range(9)])
        with RedisCluster.from_url(cluster.url) as client:
            for key in client.scan_iter("people:*:[12]"):
                client.hset(key, "price", "12,50")
        people.sync()
        assert shown(people.where(price=None)) == ([3, 4, 5, 6, 7, 8, 9], 7, 2)
        assert (people.where(price=None).delete(), people.where().count()) == (7, 2)
