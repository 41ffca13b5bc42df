"""Records near the size limit, whose strings pass through Lua apart from the rest of a request or a reply."""

import random
from typing import Annotated

import pytest

from zpage import Sort

FIELDS = {"n": Annotated[int, Sort], "blob": bytes | None, "note": str | None}


@pytest.mark.parametrize("partitions", [1, 3])
@pytest.mark.usefixtures("unfollowed")
def test_they_are_written_read_and_repaired_whole(db, server, partitions):
    things, blob = db.collection("thing", FIELDS, partitions=partitions), random.Random(1).randbytes(3 * 2**20)
    rows = [{"id": n, "n": n, "blob": blob[n:] if n % 2 else None, "note": "x" * 9000 * (n % 3)} for n in range(1, 7)]
    things.add_many(rows)
    assert things.update(3, blob=blob[3:]) == rows[2]
    assert things.where().order_by("n").page().items == list(things.where()) == rows
    [key] = server.client.keys("thing:*5")
    server.client.hset(key, "n", 0)
    assert (things.sync().mended, things.where(n=0).first()) == (1, rows[4] | {"n": 0})
    assert things.check().problems == []
