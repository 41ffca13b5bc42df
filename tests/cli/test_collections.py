"""The commands that fill, index, check, copy and drop collections."""

import json
import shlex
import signal
from decimal import Decimal

import zpage
from tests.servers import wait_until


def test_import_says_what_it_chose(shell, db):
    (shell.folder / "a.csv").write_bytes("城市;人口\n北京;2189,3\n".encode("gb18030"))
    shell("import", "a.csv", "--into", "cities", status=1)
    assert "--encoding gb18030" in shell.errors
    assert shell.json("import", "a.csv", "--into", "cities", "--encoding", "gb18030") == [
        {"field": "id", "type": "int", "indexes": "sort"},
        {"field": "城市", "type": "str", "indexes": "sort text"},
        {"field": "人口", "type": "float", "indexes": "sort"},
    ]
    assert "picked" in shell.errors and shell.errors.endswith("Stored 1 record in cities.\n")
    assert db.collection("cities").get(1) == {"id": 1, "城市": "北京", "人口": 2189.3}


def test_import_passes_on_its_options(shell, db):
    text = 'junk\nsku\tat\tn\tnote\nx\tx\tx\tx\n7\t1/2/24\t1.234\t "a \n8\t2/2/24\t?\tb\n7\t3/2/24\t1\tc\n'
    options = "--id sku --type sku=str --unique note --on-conflict skip --delimiter \\t --no-quotes --header 2"
    options += " --skip 3 --null ? --decimal , --date-format %d/%m/%y --trim --input-format csv --sort at"
    shell("import", "-", "--into", "a", *options.split(), input=text)
    assert "Stored 2 records in a, skipped 1." in shell.errors
    assert shell("export", "a") == "id,sku,at,n,note\n'7,'7,2024-02-01,1234,\"\"\"a\"\n'8,'8,2024-02-02,,b\n"


def test_export_pipes_into_import(shell, db, books):
    for format in ("csv", "jsonl"):
        shell("import", "-", "--into", format, input=shell("export", "books", "--format", format))
        assert list(db.collection(format).where()) == list(books.where())
    shell("export", "books", "genre=sf", "--only", "year", "--order-by=-year", "-o", "sf.json")
    assert json.loads((shell.folder / "sf.json").read_text()) == [{"year": 2008}, {"year": 1965}]


def test_export_names_the_types_that_a_file_cannot_show(shell, db):
    source = db.collection("source", {"unit price": Decimal, "blob": bytes, "n": int})
    source.add({"unit price": Decimal("0.10"), "blob": b"\xff", "n": 1})
    text = shell("export", "source")
    flags = shlex.split(shell.errors.partition("pass ")[2].removesuffix(".\n"))
    shell("import", "-", "--into", "copy", *flags, input=text)
    assert repr(db.collection("copy").get(1)) == repr(source.get(1))
    shell("export", "source", "--only", "n")
    assert shell.errors == ""


def test_one_long_cell_does_not_pad_every_row(shell, db):
    db.collection("notes", {"body": str, "n": int}).add_many({"body": "x" * n, "n": n} for n in [10**5, *range(99)])
    assert len(shell("export", "notes", "--format", "table")) < 2 * 10**5


def test_index_check_and_sync(shell, server, db):
    for id, age in enumerate(["9", "10", "old"]):
        server.client.hset(f"user:{id}", mapping={"age": age, "city": "Oslo"})
    shell("index", "users", "--prefix", "user:", "--sort", "age", status=1)
    assert "user:2" in shell.errors

    server.client.hset("user:2", "age", 70)
    assert [problem["key"] for problem in shell.json("check", "users", status=1)["problems"]] == ["user:2"]
    assert shell.json("sync", "users") == {"records": 3, "mended": 1, "problems": []}
    server.client.delete("user:0")
    assert shell.json("check", "users", "--repair")["mended"] == 1

    fields = shell.json("index", "users", "--drop", "age", "--tag", "city")
    assert {field["field"]: field["indexes"] for field in fields} == {"id": "sort", "age": "", "city": "tag"}
    shell("drop", "users", "--yes")
    assert sorted(server.client.keys()) == [b"user:1", b"user:2"]


def test_follow_keeps_up_until_ctrl_c(shell, server, books):
    with shell.start("sync", "books", "--follow", "--format", "json") as follower:
        try:
            assert json.loads(follower.stdout.readline())["records"] == 4
            server.client.hset("books:9", mapping={"id": 9, "title": "New", "genre": "poem"})
            wait_until(books.where(genre="poem").count)
        finally:
            follower.send_signal(signal.SIGINT)
        assert (follower.communicate()[1].strip(), follower.returncode) == ("", 130)


def test_collections_and_drop(shell, db, books):
    assert shell.json("collections") == [{"name": "books", "records": 4, "prefix": "books:", "state": "ready"}]
    shell("drop", "books", status=1)
    assert "--yes" in shell.errors and books.where().count() == 4
    shell("drop", "books", "--yes")
    assert db.collections() == []


def test_copy_gives_its_retention_only_to_a_new_collection(shell, db):
    db.collection("feed", {"n": int}, keep=zpage.Keep("id", count=2)).add_many({"id": n, "n": n} for n in (8, 9))
    db.collection("archive", {"n": int}).add_many({"n": n} for n in range(5))
    shell("copy", "feed", "--into", "archive", "--replace")
    assert db.collection("archive").where().count() == 7
    shell("copy", "feed", "--into", "backup")
    assert db.collection("backup").describe().keep == zpage.Keep("id", count=2)


def test_copy_to_a_cluster(shell, books, cluster):
    books.expire(1, 1000)
    shell("copy", "books", "--to", cluster.url)
    with zpage.connect(cluster.url) as there:
        copy = there.collection("books")
        assert list(copy.where(genre="sf").order_by("-year")) == [books.get(2), books.get(1)]
        copy.update(3, genre="mine")
        shell("copy", "books", "--to", cluster.url, status=1)
        assert "--replace" in shell.errors and copy.get(3)["genre"] == "mine"
        shell("copy", "books", "--to", cluster.url, "--replace")
        assert list(copy.where()) == list(books.where())
