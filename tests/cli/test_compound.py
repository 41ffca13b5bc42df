"""Compound indexes on the command line."""

from zpage import Index


def test_index_adds_and_drops_them_and_copy_takes_them_along(shell, server, db):
    for n in range(1, 5):
        server.client.hset(f"order:{n}", mapping={"tenant": "ab"[n % 2], "n": 4 * n, "tags": '["x"]'})
    rows = shell.json("index", "order", "--tag", "tenant", "--index", "-n", "--unique-index", "tenant,-n")
    assert rows[-1] == {"field": "tenant,-n", "type": "", "indexes": "unique-index"}
    shell("index", "order", "--drop-index", "tenant,-n", "--index", "tenant,tags", status=1)
    assert "tags is a list" in shell.errors

    shell("copy", "order", "--into", "copy")
    query = db.collection("copy").where(tenant="a").order_by("-n")
    assert ([it["n"] for it in query], query.explain().index) == ([16, 8], Index("tenant", "-n", unique=True))
    shell("index", "order", "--drop-index", "tenant,-n")
    assert db.collection("order").describe().indexes == (Index("-n"),)
