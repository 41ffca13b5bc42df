"""zpage with Django, FastAPI, fastapi-pagination and pytest."""

import dataclasses
import os
import pickle
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import Annotated

import pytest
from django.core.paginator import Paginator
from fastapi import FastAPI
from fastapi.testclient import TestClient
from fastapi_pagination import LimitOffsetPage, Page, add_pagination
from fastapi_pagination.cursor import CursorPage
from pydantic import BaseModel

import zpage
from zpage.fastapi_pagination import apaginate, paginate
from zpage.values import limits


class Book(BaseModel):
    id: int | None = None
    title: Annotated[str, zpage.Search] = "a tale"
    year: Annotated[int, zpage.Sort] = 0


BOOKS = [Book(id=id, year=id * 7 % 11) for id in range(1, 46)]
WANTED = sorted((book for book in BOOKS if book.year > 1), key=lambda book: (book.year, book.id))


def recent(books):
    return books.where(year__gt=1).order_by("year")


@pytest.fixture
def books(db):
    books = db.collection("book", Book)
    books.add_many(BOOKS)
    return books


def test_a_query_slices_as_a_list_does(books, monkeypatch):
    monkeypatch.setattr(limits, "PAGE_SIZE", 7)
    query, bounds = recent(books), [None, 0, 3, 20, len(WANTED), 10**30, -1, -9, -100]
    for wanted in (slice(start, stop) for start in bounds for stop in bounds):
        assert query[wanted] == WANTED[wanted], wanted
    assert [query[at] for at in (0, 5, -1, -len(WANTED))] == [WANTED[at] for at in (0, 5, -1, 0)]
    assert books.search("tale")[5:25] == BOOKS[5:25]
    for wrong, error in [(99, IndexError), (-len(WANTED) - 1, IndexError), ("count", TypeError)]:
        with pytest.raises(error):
            query[wrong]
    with pytest.raises(zpage.InvalidQuery, match="no step"):
        query[::-1]


def test_djangos_paginator(books):
    ours, theirs = (Paginator(each, 8, orphans=5) for each in (recent(books), WANTED))
    assert (ours.count, ours.num_pages) == (theirs.count, theirs.num_pages)
    assert [list(page) for page in ours] == [list(page) for page in theirs]
    assert list(Paginator(books.where(year=99), 8).page(1)) == []


@pytest.mark.parametrize("model", [None, zpage.Page[Book], zpage.Page])
def test_a_page_from_fastapi_has_all_its_attributes(books, model):
    app = FastAPI()
    app.get("/plain", response_model=model)(lambda: recent(books).page(2, 10))
    app.get("/search", response_model=model)(lambda: books.search("tale").page(45, 1))
    with TestClient(app) as client:
        plain, found, description = (client.get(path).json() for path in ("/plain", "/search", "/openapi.json"))
    assert plain["items"] == [book.model_dump() for book in WANTED[10:20]]
    assert [plain[name] for name in ("total", "number", "pages", "has_next", "has_previous")] == [37, 2, 4, True, True]
    assert (found["highlights"], found["has_next"]) == ([{"title": [[2, 6]]}], False)
    assert not [name for name in found if name.startswith("_")]
    assert "_find" not in str(description) and ("has_next" in str(description)) == bool(model)


def test_a_page_can_be_copied_and_cached(books):
    page = books.search("tale").page(1, 1)
    assert dataclasses.replace(page, total=1).highlights == [{"title": [(2, 6)]}]
    assert pickle.loads(pickle.dumps(recent(books).page())) == recent(books).page()


@pytest.mark.parametrize("is_async", [False, True])
def test_fastapi_pagination(books, server, is_async):
    app, db = FastAPI(), zpage.asyncio.connect(server.url)

    async def read_async():
        return await apaginate(recent(await db.collection("book", Book)))

    for path, kind in {"/number": Page, "/offset": LimitOffsetPage, "/cursor": CursorPage}.items():
        app.get(path, response_model=kind[Book])(read_async if is_async else lambda: paginate(recent(books)))
    rows = [book.model_dump() for book in WANTED]
    with TestClient(add_pagination(app)) as client:
        by_number = client.get("/number?page=2&size=10").json()
        assert by_number == {"items": rows[10:20], "total": 37, "page": 2, "size": 10, "pages": 4}
        assert client.get("/offset?offset=33&limit=9").json()["items"] == rows[33:]
        seen, asked = [], {"size": 10}
        while asked.get("cursor", True):
            page = client.get("/cursor", params=asked).json()
            seen, asked["cursor"] = seen + page["items"], page["next_page"]
        assert seen == rows
        assert client.get("/cursor?cursor=YWJj").status_code == 400
        client.portal.call(db.close)


USERS_TESTS = """
import sys

def test_an_unrelated_test_imports_nothing():
    assert not {"zpage", "redis", "pydantic"} & set(sys.modules)

def test_first(zpage_db):
    import zpage
    assert zpage_db.collection("note", {"text": str}).add({"text": "a"})["id"] == 1
    assert zpage.connect().collections() == ["note"]

def test_second(zpage_db, zpage_url):
    import redis
    assert (zpage_db.collections(), redis.Redis.from_url(zpage_url).dbsize()) == ([], 0)
"""


@pytest.mark.usefixtures("unfollowed")
def test_the_fixtures_give_each_test_an_empty_database_of_their_own(books, server, tmp_path):
    project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())
    [plugin] = project["project"]["entry-points"]["pytest11"].values()
    (tmp_path / "test_app.py").write_text(USERS_TESTS)
    before = server.client.info("persistence")["rdb_changes_since_last_save"]
    environment = os.environ | {"ZPAGE_URL": server.url, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-p", plugin, "--basetemp", tmp_path / "a b"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert "3 passed" in done.stdout, done.stdout + done.stderr
    assert server.client.info("persistence")["rdb_changes_since_last_save"] == before
    [lock] = {path.resolve() for path in tmp_path.rglob("server.lock")}
    assert not zpage.stop(lock.parent)


CONNECTS_ON_IMPORT = """
import asyncio, pytest, zpage

notes, async_db, unused = zpage.connect().collection("note", {"text": str}), zpage.asyncio.connect(), zpage.connect()

def test_with_a_fixture(zpage_db):
    for call in (lambda: notes.where().delete(all=True), lambda: asyncio.run(async_db.drop("note"))):
        with pytest.raises(pytest.fail.Exception, match="before the test"):
            call()
    unused.close()

def test_without():
    assert notes.where().count() == 1
"""


def test_a_test_with_a_fixture_cannot_reach_the_real_database_by_mistake(db, server, tmp_path):
    db.collection("note", {"text": str}).add({"text": "real"})
    (tmp_path / "test_app.py").write_text(CONNECTS_ON_IMPORT)
    environment = os.environ | {"ZPAGE_URL": server.url, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-p", "pytest_zpage", "--basetemp", tmp_path / "scratch"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert "2 passed" in done.stdout, done.stdout + done.stderr
