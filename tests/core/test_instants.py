"""A page of up to 1,000 records and 2 MB, its total, and ``get_many`` never show a part of a transaction."""

import threading
from contextlib import contextmanager
from itertools import count
from typing import Annotated

import pytest

import zpage
from zpage import Sort, Tag

ROWS = 1000
#: The storage, how many other fields a record has, and the length of each.
SHAPES = [("json", 3, 5), ("json", 45, 5), ("json", 1, 1900), ("hash", 45, 5), ("hash", 1, 1900)]


@contextmanager
def writing(db, accounts):
    """Keeps giving the first and the last account the same new stamp, in one transaction."""
    has_ended = threading.Event()

    def write():
        for stamp in count(1):
            with db.transaction() as tx:
                tx.on(accounts).update(1, stamp=stamp)
                tx.on(accounts).update(ROWS, stamp=stamp)
            if has_ended.is_set():
                return

    (writer := threading.Thread(target=write)).start()
    try:
        yield
    finally:
        has_ended.set()
        writer.join()


@pytest.mark.parametrize(("storage", "width", "length"), SHAPES)
def test_no_read_shows_half_a_transaction(db, storage, width, length):
    others = {f"f{n}": "x" * length for n in range(width)}
    fields = {"bank": Annotated[str, Tag], "place": Annotated[int, Sort], "stamp": int} | dict.fromkeys(others, str)
    accounts = db.collection("account", fields, storage=storage, indexes=[zpage.Index("bank", "place")])
    accounts.add_many({"id": id, "bank": "a", "place": id, "stamp": 0, **others} for id in range(ROWS + 1))
    cursor, ids = accounts.where().page(1, 1).next_cursor, range(1, ROWS + 1)
    reads = {
        "a cursor": lambda: accounts.where().after(cursor, ROWS).items,
        "an order": lambda: accounts.where().order_by("-place").page(1, ROWS).items,
        "a compound index": lambda: accounts.where(bank="a").order_by("-place").only("stamp").page(1, ROWS).items,
        "a slice": lambda: accounts.where()[1 : ROWS + 1],
        "get_many": lambda: accounts.get_many(ids),
        "get_many within": lambda: accounts.within(bank="a").get_many(ids),
    }
    with writing(db, accounts):
        found = [(name, read()) for name, read in reads.items() for _ in range(4)]
    assert {name for name, rows in found if len(rows) != ROWS or rows[0]["stamp"] != rows[-1]["stamp"]} == set()
    assert found[0][1][0]["stamp"] < found[-1][1][0]["stamp"]


@pytest.mark.parametrize("storage", ["hash", "json"])
def test_more_than_that_is_still_read_whole(db, storage):
    notes = db.collection("note", {"text": str}, storage=storage)
    rows = [{"id": id, "text": str(id % 10) * 200_000} for id in range(1, 61)]
    notes.add_many(rows)
    assert notes.within(id__gt=0).get_many(range(1, 61)) == rows
    assert notes.where().page(1, 60).items == notes.get_many(range(1, 61)) == rows


def test_get_many_tells_records_from_other_keys_as_get_does(db, server):
    server.client.hset("thing:1", "note", "")
    server.client.hset("thing:2", "other", "x")
    things = db.collection("thing", {"note": str | None}, adopt=True)
    assert things.get_many([1, 2, 3]) == [things.get(1), things.get(2), None]
    server.client.rpush("thing:3", "x")
    with pytest.raises(zpage.Error, match=r"thing:3.*list"):
        things.get_many([1, 2, 3])
