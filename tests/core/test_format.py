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
from zpage import Search, Sort, Tag, Text, Unique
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


#: Enough for a segment, with terms that are rare and common.
PROSE = [{"id": id, "text": f"red wi-fi 数据库 w{id % 7}"} for id in range(1, 141)]


def restore(server, format):
    for command in json.loads((FOLDER / f"format-{format}.json").read_text()):
        server.client.execute_command(*(word.encode("latin-1") for word in command))


@pytest.mark.parametrize("format", range(1, FORMAT + 1))
def test_it_opens_whole(db, server, format):
    restore(server, format)
    things = db.collection("thing", FIELDS)
    assert things.check() == zpage.Report(records=70, problems=[], mended=0)
    for tree in [("tags", "most"), ("n__lt", 0), ("title__words", "creme 页"), ("price", -1.5), ("done", True)]:
        assert list(things.where(oracle.to_q(tree)).order_by("n")) == oracle.select(RECORDS, tree, ["n"]) != []
    assert things.add({"n": 99, "tags": []})["id"] == 71
    assert (things.where(id__gt=60).delete(), things.check().problems) == (11, [])
    assert list(db.collection("spread").where()) == [{"id": "a"}, {"id": "b"}, {"id": "c"}]


@pytest.mark.parametrize("format", range(2, FORMAT + 1))
def test_its_segments_open_whole(db, server, format):
    restore(server, format)
    prose = db.collection("prose")
    assert prose.check() == zpage.Report(records=140, problems=[], mended=0)
    assert [prose.search(text).count() for text in ("wifi", "数据", "w1", "reds -w1")] == [139, 139, 19, 121]
    assert [prose.where(text__contains=text).count() for text in ("red", "据库", "w1")] == [140, 139, 19]
    assert prose.search("red").first() == {"id": 141, "text": "red"}


def commands(client, key):
    match client.type(key):
        case b"string":
            yield [b"SET", key, client.get(key)]
        case b"hash":
            yield [b"HSET", key, *(word for pair in client.hgetall(key).items() for word in pair)]
        case b"zset":
            yield [b"ZADD", key, *(word for member in client.zrange(key, 0, -1) for word in (b"0", member))]
        case b"stream":
            for id, fields in client.xrange(key):
                yield [b"XADD", key, id, *(word for pair in fields.items() for word in pair)]
    if client.ttl(key) > 0:
        yield [b"PEXPIREAT", key, b"%d" % client.pexpiretime(key)]


if __name__ == "__main__":
    with Server() as server, (FOLDER / f"format-{FORMAT}.json").open("x") as file:
        database = zpage.connect(server.url)
        database.collection("spread", {"id": str}, partitions=2).add_many({"id": id} for id in "abc")
        database.collection("thing", FIELDS).add_many(RECORDS[:-1])
        prose = database.collection("prose", {"text": Annotated[str, Text, Search(weight=2)]})
        prose.add_many(PROSE)
        prose.delete(1)
        prose.add({"text": "red"})  # stays pending
        layout.LEAF_SIZE = 16  # so that there are fences and slices
        database.collection("thing").add(RECORDS[-1], ttl=900 * 365 * 86_400)
        stored = [command for key in sorted(server.client.keys()) for command in commands(server.client, key)]
        lines = (json.dumps([word.decode("latin-1") for word in command]) for command in stored)
        file.write("[\n" + ",\n".join(lines) + "\n]\n")
