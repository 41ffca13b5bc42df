import os
import pty
import subprocess
import sys
from typing import Annotated

import zpage


def test_json_is_the_page_object(shell, books):
    page = shell.json("query", "books", "genre__in=sf,novel", "--order-by=-year", "--size", "2", "--page", "2")
    assert page.pop("nextCursor")
    assert page == {
        "total": 3,
        "content": [{"id": 3, "title": "Emma", "genre": "novel", "year": 1815}],
        "pageIndex": 1,
        "pageSize": 2,
        "totalPage": 2,
        "hasNext": False,
        "hasPrevious": True,
        "curPageSize": 1,
        "leftOut": 0,
    }


def test_a_table_says_how_many_records_are_left_out(shell, books, server):
    server.client.hset("books:1", "year", "MCMLXV")
    books.sync()
    assert shell("query", "books", "year__gt=1900", "--only", "year") == (
        "year\n2008\nPage 1 of 1, 1 row in all\n1 record left out for a value that does not fit: see `zpage check`\n"
    )


def test_table_and_csv(shell, books):
    assert shell("query", "books", "genre=sf", "--only", "title,year") == (
        "title  year\nDune   1965\n三体   2008\nPage 1 of 1, 2 rows in all\n"
    )
    assert shell("query", "books", "--exclude", "year__gte=0", "--format", "csv") == (
        "id,title,genre,year\n4,'=1+1,math,\n"
    )
    assert shell.errors == "Page 1 of 1, 1 row in all\n"
    assert shell("query", "books", "genre=none", "--format", "csv") == "id,title,genre,year\n"


def test_cursors(shell, books):
    first = shell.json("query", "books", "--order-by", "year", "--size", "3", "--after", "")
    rest = shell.json("query", "books", "--order-by", "year", "--after", first["nextCursor"])
    assert [book["id"] for book in first["content"] + rest["content"]] == [3, 1, 2, 4]


def test_facets_and_aggregates(shell, books):
    measures = ["--sum", "year", "--avg", "year", "--min", "year", "--max", "year", "--facet", "genre"]
    assert shell.json("query", "books", "year__lt=2000", *measures) == {
        "total": 2,
        "facets": {"genre": [{"value": "novel", "count": 1}, {"value": "sf", "count": 1}]},
        "sum": {"year": 3780},
        "avg": {"year": 1890},
        "min": {"year": 1815},
        "max": {"year": 1965},
    }
    assert shell("query", "books", "--facet", "genre", "--size", "1", "--format", "csv") == (
        "measure,field,value,count\ntotal,,,4\nfacet,genre,sf,2\n"
    )


def test_explain(shell, books):
    assert "Tag index of genre" in shell("query", "books", "genre=sf", "--explain")


def test_stored_text_cannot_steer_a_terminal(shell, books):
    books.add({"title": "\x1b[2J\x9b\u202e[red]x\n" + "long " * 30, "genre": "odd", "year": 1})
    shell.environment["COLUMNS"] = "60"
    for format in ("table", "csv", "json"):
        screen, terminal = pty.openpty()
        shell.start("query", "books", "genre=odd", "--format", format, stdout=terminal).communicate()
        shown = os.read(screen, 9999).decode().replace("\x1b[1m", "").replace("\x1b[0m", "")
        os.close(screen)
        os.close(terminal)
        assert r"\u001b[2J\u009b\u202e[red]x" in shown
        assert not {"\x1b", "\x9b", "\u202e"} & set(shown)
        assert format != "table" or max(map(len, shown.splitlines())) <= 60


def test_a_query_imports_nothing_that_it_does_not_need(shell, books):
    command = [sys.executable, "-X", "importtime", "-m", "zpage", "query", "books"]
    done = subprocess.run(command, env=shell.environment, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"fastapi", "openpyxl", "rich.console", "sqlite3", "zpage.files"}


def test_a_field_with_a_comma_in_its_name_needs_no_quotes(shell, db):
    db.collection("towns", {"City, State": Annotated[str, zpage.Sort]}).add_many({"City, State": it} for it in "ab")
    page = shell.json("query", "towns", "--order-by=-City, State", "--only", "City, State")
    assert page["content"] == [{"City, State": "b"}, {"City, State": "a"}]
