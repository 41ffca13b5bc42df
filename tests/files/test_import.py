"""Ids, indexes, conflicts, and files that go into a collection that exists."""

import tracemalloc
from datetime import datetime
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import AwareDatetime, BaseModel

import zpage
from zpage.files import import_file


def indexes(collection):
    return {field.name: set(field.markers) for field in collection.describe().fields if field.name != "id"}


def test_indexes_are_picked_only_when_none_is_named(load):
    text = "month,price,title,data\n" + "".join(f'{n % 12},{n}.5,Title {n},"{{}}"\n' for n in range(1200))
    load(text)
    assert load.last.picked
    assert indexes(load.last.collection) == {
        "month": {"Tag", "Sort"},
        "price": {"Sort"},
        "title": {"Text", "Sort"},
        "data": set(),
    }
    assert load.last.collection.where(month=3, title__contains="e 11").order_by("-price").first()["id"] == 1192

    load(text, into="named", options={"tag": ["month"], "unique": ["title"]})
    assert indexes(load.last.collection) == {
        "month": {"Tag"},
        "price": set(),
        "title": {"Unique"},
        "data": set(),
    }


def test_ids(load):
    text = "id,sku\n7,007\n5,1.50\n"
    assert load(text) == [{"id": 5, "sku": "1.50"}, {"id": 7, "sku": "007"}]
    assert load(text, into="b", options={"id": "sku"})[0] == {"id": "007", "sku": "007", "source_id": 7}
    assert load(text, into="c", options={"new_ids": True})[0] == {"id": 1, "sku": "007", "source_id": 7}
    assert load("id,x\n1.50,a\n1.5,b\n", into="d") == [{"id": "1.5", "x": "b"}, {"id": "1.50", "x": "a"}]
    with pytest.raises(zpage.InvalidQuery, match="--id"):
        load("sku\n008\n", into="b")


@pytest.mark.parametrize(
    ("last", "options", "error", "message"),
    [
        ("3,new,1", {}, zpage.Conflict, "column 'id': '3' is also in line 5"),
        (",new,1", {}, zpage.InvalidValue, "column 'id': id needs a value"),
        ("-1,a3,1", {"unique": ["a"]}, zpage.Conflict, "column 'a': 'a3' is also in line 5"),
        ("-1,a3,1", {"unique": ["a"], "on_conflict": "replace"}, zpage.Conflict, "column 'a'"),
        ("-1,new,x", {"types": {"b": "int"}}, zpage.InvalidValue, "column 'b': 'x' is not a valid int"),
        (f"-1,{'x' * 20_000},1", {"tag": ["a"]}, zpage.InvalidValue, "column 'a': .* bytes"),
        (f"-1,{'页' * 90_000},1", {"text": ["a"]}, zpage.InvalidValue, "column 'a': .* bytes"),
        (f"{'x' * 1025},new,1", {}, zpage.InvalidValue, "column 'id': .* bytes"),
        (f"-1,{'x' * 2**24},1", {}, zpage.InvalidValue, "column 'a': .* bytes"),
    ],
    ids=range(9),
)
def test_a_bad_last_row_stores_nothing(server, load, last, options, error, message):
    text = "id,a,b\n" + "".join(f"{n},a{n},1\n" for n in range(5000)) + last
    with pytest.raises(error, match=f"line 5002, {message}"):
        load(text, options=options)
    assert server.client.dbsize() == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sort": ["nmae"]}, "no column 'nmae'. Did you mean name[?]"),
        ({"id": "key"}, "no column 'key'"),
        ({"types": {"name": "text"}}, "The types are"),
        ({"on_conflict": "merge"}, "on_conflict"),
        ({"sort": ["tags"]}, "cannot be marked"),
    ],
)
def test_a_bad_option_stores_nothing(server, load, options, message):
    with pytest.raises(zpage.Error, match=message):
        load("name,tags\nAda,[1]\n", options=options)
    assert server.client.dbsize() == 0


def test_conflicts_with_stored_records(db, load):
    before = load("id,mail\n1,a\n2,b\n", options={"unique": ["mail"]})
    with pytest.raises(zpage.Conflict, match="line 3, column 'id': data already has"):
        load("id,mail\n3,c\n2,d\n")
    with pytest.raises(zpage.Conflict, match="line 3, column 'mail'"):
        load("id,mail\n3,c\n4,a\n")
    assert list(db.collection("data").where()) == before

    skipped = load("id,mail\n3,c\n2,d\n4,a\n3,e\n", options={"on_conflict": "skip"})
    assert [record["mail"] for record in skipped] == ["a", "b", "c"]
    assert (load.last.stored, load.last.skipped) == (1, 3)
    replaced = load("id,mail\n2,d\n4,e\n4,f\n", options={"on_conflict": "replace"})
    assert [record["mail"] for record in replaced] == ["a", "d", "c", "f"]


def test_replacing_stores_nothing_if_another_record_keeps_a_unique_value(db, load):
    before = load("id,mail\n1,a\n2,b\n", options={"unique": ["mail"]})
    for text in ("id,mail\n5,z\n6,a\n", "id,mail\n5,z\n6,a\n1,c\n"):
        with pytest.raises(zpage.Conflict, match="line 3, column 'mail': the record with the id '1'"):
            load(text, options={"on_conflict": "replace"})
        assert list(db.collection("data").where()) == before
    handed_on = load("id,mail\n1,c\n6,a\n2,b\n", options={"on_conflict": "replace"})
    assert [(record["id"], record["mail"]) for record in handed_on] == [(1, "c"), (2, "b"), (6, "a")]


def test_replacing_keeps_the_fields_that_the_file_lacks(load):
    load("id,a,b\n1,x,y\n")
    assert load("id,a\n1,z\n", options={"on_conflict": "replace"}) == [{"id": 1, "a": "z", "b": "y"}]


def test_the_ids_column_may_fill_a_field_of_another_type(db, load):
    db.collection("data", {"sku": str})
    with pytest.raises(zpage.InvalidValue, match="line 3, column 'sku': 'x' is not a whole number"):
        load("sku\n5\nx\n", options={"id": "sku"})
    assert load("sku\n5\n3\n", options={"id": "sku"}) == [{"id": 3, "sku": "3"}, {"id": 5, "sku": "5"}]

    options = {"id": "x", "types": {"x": "decimal"}}
    load("x\n1.50\n", into="again", options=options)
    assert load("x\n2.50\n", into="again", options=options)[1] == {"id": "2.50", "x": Decimal("2.50")}


def test_rows_without_ids_cannot_be_skipped_or_replaced(load):
    load("a\nx\n")
    with pytest.raises(zpage.InvalidQuery, match="added again"):
        load("a\nx\n", options={"on_conflict": "skip"})
    assert len(load("a\nx\n")) == 2


class Order(BaseModel):
    id: int | None = None
    code: Annotated[str, zpage.Tag]
    total: Annotated[Decimal, zpage.Sort]
    paid: bool = True
    tags: list[int] = []
    at: AwareDatetime | None = None


def test_a_declared_collection_gives_the_types(db, load):
    orders = db.collection("data", Order)
    load('Code,total,paid,tags,at,extra\n12,19.90,no,"1,2",2024-01-31T10:30:00Z,5\n,3,,,,\n')
    at = datetime.fromisoformat("2024-01-31T10:30:00Z")
    assert list(orders.where()) == [
        Order(id=1, code="12", total=Decimal("19.90"), paid=False, tags=[1, 2], at=at),
        Order(id=2, code="", total=Decimal(3)),
    ]
    assert db.collection("data").get(1)["extra"] == 5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("code\nx\n", "no column 'total'"),
        ("code,total\nx,1\ny,\n", "line 3, column 'total': total needs a value"),
        ("code,total\nx,1\ny,2\nz,free\n", "line 4, column 'total': 'free' is not a valid decimal"),
        ("code,total,at\nx,1,\ny,2,2024-01-31 10:30\n", "line 3, column 'at': .* time zone"),
        ("code,total,tags\nx,1,1\ny,2,b\n", "line 3, column 'tags'"),
    ],
)
def test_what_a_declared_collection_would_refuse(db, load, text, message):
    orders = db.collection("data", Order)
    with pytest.raises(zpage.InvalidValue, match=message):
        load(text)
    assert orders.where().count() == 0


def test_memory_does_not_grow_with_the_file(db, tmp_path):
    def peak(rows):
        path = tmp_path / f"{rows}.csv"
        path.write_text("id,body\n" + "".join(f"{n * 7919 % 100_003},{n:x<4000}\n" for n in range(rows)))
        tracemalloc.start()
        try:
            assert import_file(db, path, f"rows{rows}", tag=["id"]).stored == rows
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(12_000) < 1.5 * peak(3_000)


def test_progress_ends_at_the_total(load):
    calls = []
    load("a\n1\n2\n", options={"progress": lambda *call: calls.append(call)})
    assert (calls[0], calls[-1]) == ((6, 6, "Reading"), (2, 2, "Storing"))
