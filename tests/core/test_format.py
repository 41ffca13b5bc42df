"""What was stored in an earlier format keeps opening.

``python -m tests.core.test_format`` writes the file of a new format. A file that exists is never written again.
"""

import json
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated

import pytest

import zpage
from tests.core import oracle
from tests.servers import Server
from zpage import Sort, Tag, Text, Unique
from zpage.schema.schema import FORMAT
from zpage.storage import layout

FOLDER = Path(__file__).parent
FIELDS = {
    "n": Annotated[int, Sort, Unique],
    "tags": Annotated[list[str], Tag],
    "title": Annotated[str | None, Text],
    "ratio": Annotated[float | None, Sort],
    "price": Annotated[Decimal | None, Sort],
    "day": Annotated[date | None, Tag],
    "at": Annotated[datetime | None, Sort],
    "done": Annotated[bool | None, Tag],
}
BARE = dict.fromkeys(FIELDS)
RECORDS = [BARE | {"id": id, "n": 30 - id, "tags": ["all", "most"] if id <= 64 else ["all"]} for id in range(1, 71)]
RECORDS[-1] |= {"title": "Crème 分页 " * 20, "ratio": -0.1, "price": Decimal("-1.50"), "day": date(2024, 5, 17)}
RECORDS[-2] |= {"title": "a\x00", "ratio": 2.5, "at": datetime(2024, 5, 17, tzinfo=UTC), "done": True}


@pytest.mark.parametrize("format", range(1, FORMAT))
def test_it_opens_whole(db, server, format):
    for command in json.loads((FOLDER / f"format-{format}.json").read_text()):
        server.client.execute_command(*(word.encode("latin-1") for word in command))
    things = db.collection("thing", FIELDS)
    assert things.check() == zpage.Report(records=70, problems=[], mended=0)
    for tree in [("tags", "most"), ("n__lt", 0), ("title__words", "creme 页"), ("price", -1.5), ("done", True)]:
        assert list(things.where(oracle.to_q(tree)).order_by("n")) == oracle.select(RECORDS, tree, ["n"]) != []
    assert things.add({"n": 99, "tags": []})["id"] == 71
    assert (things.where(id__gt=60).delete(), things.check().problems) == (11, [])
    assert list(db.collection("spread").where()) == [{"id": "a"}, {"id": "b"}, {"id": "c"}]


def commands(client, key):
    match client.type(key):
        case b"string":
            yield [b"SET", key, client.get(key)]
        case b"hash":
            yield [b"HSET", key, *(word for pair in client.hgetall(key).items() for word in pair)]
        case b"zset":
            yield [b"ZADD", key, *(word for member in client.zrange(key, 0, -1) for word in (b"0", member))]
    if client.ttl(key) > 0:
        yield [b"PEXPIREAT", key, b"%d" % client.pexpiretime(key)]


if __name__ == "__main__":
    with Server() as server, (FOLDER / f"format-{FORMAT}.json").open("x") as file:
        database = zpage.connect(server.url)
        database.collection("spread", {"id": str}, partitions=2).add_many({"id": id} for id in "abc")
        database.collection("thing", FIELDS).add_many(RECORDS[:-1])
        layout.LEAF_SIZE = 16  # so that there are fences and slices
        database.collection("thing").add(RECORDS[-1], ttl=900 * 365 * 86_400)
        stored = [command for key in sorted(server.client.keys()) for command in commands(server.client, key)]
        lines = (json.dumps([word.decode("latin-1") for word in command]) for command in stored)
        file.write("[\n" + ",\n".join(lines) + "\n]\n")
