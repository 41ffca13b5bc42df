"""The index stays true, and no larger, whatever order the writes come in."""

import random
from typing import Annotated

import msgpack
import pytest

from tests.core.models import ids
from zpage import Sort, Tag

ROWS = 3000
FIELDS = {"n": Annotated[int, Sort], "group": Annotated[int, Tag]}


def state(server):
    return msgpack.unpackb(server.client.get("zpage:thing:{p0}:state"))


@pytest.mark.parametrize("value", [int, lambda n: -n, lambda n: n * 7919 % ROWS, lambda n: 0])
@pytest.mark.usefixtures("unfollowed")
def test_leaves_stay_even(db, server, monkeypatch, value):
    monkeypatch.setattr("zpage.storage.layout.LEAF_SIZE", 32)
    things = db.collection("thing", FIELDS)
    things.add_many({"n": value(n), "group": n % 3} for n in range(1, ROWS + 1))
    assert ROWS / 64 <= state(server)["leaves"][3] <= ROWS / 12
    expected = sorted(range(1, ROWS + 1, 3), key=value)
    assert ids(things.where(group=1).order_by("n").page(25).items) == expected[480:500]

    assert things.where(id__gt=60).delete() == ROWS - 60
    assert (state(server)["leaves"][3] < 16, things.check().problems) == (True, [])
    things.where().delete(all=True)
    assert {key.rpartition(b":")[2] for key in server.client.keys("zpage:thing:*")} == {b"log", b"receipts", b"state"}


def test_rows_and_leaves_are_reused(db, server, monkeypatch):
    monkeypatch.setattr("zpage.storage.layout.LEAF_SIZE", 32)
    things, rng = db.collection("thing", FIELDS), random.Random(1)
    for turn in range(20):
        things.where(group=turn - 4).delete()
        things.add_many({"n": 1000 * turn + rng.randrange(5000), "group": turn} for _ in range(250))
    assert state(server)["extent"] == state(server)["rows"] == 1000
    assert (state(server)["leaves"][3] < 100, things.check().problems) == (True, [])


def test_a_common_tag_reserves_no_spare_memory_as_it_grows(db, server):
    things = db.collection("thing", {"group": Annotated[int, Tag]})
    for _ in range(12):
        things.add_many({"group": n % 2} for n in range(3000))
        [key] = server.client.keys("zpage:thing:*:bits:*1")
        assert server.client.memory_usage(key) < 1.3 * state(server)["width"] + 200
    assert things.where(group=1).count() == 18_000
