"""JSON strings on the command line: indexed in place, exported, changed and copied."""

import json

from typer.testing import CliRunner

from zpage.cli.app import build
from zpage.files import export_lines, index_hashes

ORDER = '{"zip":"1234","total":%d,"rate":0.5,"paid":true,"at":"2024-05-17T09:30:00Z","to":{"city":"Oslo"},"tags":[]}'


def test_they_are_recognised_and_typed_as_json_has_them(db, server):
    server.client.mset({f"order:{n}": ORDER % n for n in range(1, 4)} | {"order:next": 4})
    server.client.hset("order:settings", "a", 1)
    indexed = index_hashes(db, "order", tag=["zip", "to.city"], sort=["total"])
    described = indexed.collection.describe()
    assert (described.storage, indexed.problems) == ("json", [])
    assert "Took the JSON strings" in indexed.notes[0]
    kinds = {"id": "int", "zip": "str", "total": "int", "rate": "float", "paid": "bool", "at": "datetime", "to": "json"}
    assert {field.name: field.kind for field in described.fields if field.name != "tags"} == kinds
    assert indexed.collection.where(zip="1234", to__city="Oslo", total__gt=1).count() == 2


def test_an_export_has_the_unknown_keys_with_their_types(db, server):
    record = {"n": 1, "big": 2**64 + 1, "text": "7", "none": None, "deep": {"a": [[], 0.5]}}
    server.client.set("doc:1", json.dumps(record))
    docs = db.collection("doc", {"n": int}, storage="json", adopt=True)
    assert json.loads("".join(export_lines(docs.where(), "jsonl"))) == {"id": 1, **record}


def test_the_commands_that_change_a_schema(server, monkeypatch):
    monkeypatch.setattr("zpage.query.by_id.SCHEMA_SECONDS", 0.01)

    def shell(*words, status=0):
        result = CliRunner().invoke(build(words[:1]), [*words, "--url", server.url])
        assert result.exit_code == status, result.exception
        return result.stdout

    server.client.set("order:1", '{"total":5,"fax":"1"}')
    shell("index", "order", "--sort", "total")
    shell("index", "order", "--type", "total=decimal")
    shell("drop-field", "order", "fax", status=1)
    shell("drop-field", "order", "fax", "--yes")
    shell("rename-field", "order", "total", "sum")
    shell("copy", "order", "--into", "plain", "--storage", "hash")
    assert (server.client.get("order:1"), server.client.hget("plain:1", "sum")) == (b'{"sum":5}', b"5")
    assert shell("query", "plain", "sum__gt=4.5", "--format", "csv").split() == ["id,sum", "1,5"]
