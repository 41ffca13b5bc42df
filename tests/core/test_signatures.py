"""What editors, type checkers and ``help()`` see of the public classes, sync and async."""

import ast
import asyncio
import inspect
import json
import pydoc
import re
import subprocess
import sys
from functools import cached_property
from importlib import import_module
from typing import get_args, get_origin

import jedi
import pytest

import zpage
from scripts import derive_async
from zpage.keyspace import api as keyspace
from zpage.keyspace import api_async as async_keyspace
from zpage.oncedb import api as oncedb
from zpage.oncedb import api_async as async_oncedb

TWINS = [
    (zpage.Database, zpage.asyncio.Database),
    (zpage.Collection, zpage.asyncio.Collection),
    (zpage.Query, zpage.asyncio.Query),
    (keyspace.Keyspace, async_keyspace.Keyspace),
    (oncedb.OnceDB, async_oncedb.OnceDB),
]


def calls_of(kind):
    """The public methods and properties that zpage defines on a class."""
    members = {name: it for name, it in vars(kind).items() if not name.startswith("_")}
    return {
        name: it for name, it in members.items() if inspect.isroutine(it) or isinstance(it, property | cached_property)
    }


@pytest.mark.parametrize("module", derive_async.DERIVED)
def test_the_async_classes_are_up_to_date(module):
    written = derive_async.path_of(module).read_text("utf-8")
    is_current = ast.dump(ast.parse(written)) == ast.dump(ast.parse(derive_async.derive(module)))
    assert is_current, "Run scripts/derive_async.py."


PUBLIC_MODULES = ["zpage", "zpage.asyncio", "zpage.files", "zpage.http", "zpage.keyspace"]


def test_every_public_call_has_a_docstring():
    public = {getattr(module, name) for module in map(import_module, PUBLIC_MODULES) for name in module.__all__}
    public |= {kind for twins in TWINS for kind in twins}
    missing = [it.__qualname__ for it in public if re.match(r"$|\w+\(", it.__doc__ or "")]  # a dataclass makes one up
    for kind in filter(inspect.isclass, public):
        missing += [f"{kind.__name__}.{name}" for name, call in calls_of(kind).items() if not call.__doc__]
    assert missing == []


@pytest.mark.parametrize(("sync", "twin"), TWINS)
def test_async_calls_are_coroutine_functions_unless_they_stream_or_send_nothing(sync, twin):
    assert calls_of(sync).keys() == calls_of(twin).keys()
    for name, call in calls_of(twin).items():
        if inspect.isfunction(call):
            returns = str(inspect.signature(call).return_annotation)
            is_local = name in ("within", "group_by", "transaction", "validate") or "Query[" in returns
            assert inspect.iscoroutinefunction(call) == (not is_local and "AsyncIterator" not in returns), name
            assert not inspect.iscoroutinefunction(getattr(sync, name))
            assert "Generator" not in returns + str(inspect.signature(getattr(sync, name)))


def test_help_shows_what_a_call_returns():
    assert "\ncount(self) -> int\n" in pydoc.plain(pydoc.render_doc(zpage.Query.count))
    assert "\nasync count(self) -> int\n" in pydoc.plain(pydoc.render_doc(zpage.asyncio.Query.count))
    assert get_origin(inspect.signature(zpage.Query.page).return_annotation) is zpage.Page


def test_isinstance_tells_sync_from_async(either_db):
    notes = either_db.collection("note", {"text": str})
    is_async = not isinstance(either_db, zpage.Database)
    objects = [either_db, notes, notes.where(), either_db.keyspace, either_db.oncedb]
    for it, (sync, twin) in zip(objects, TWINS, strict=True):
        it = it._target if is_async else it
        assert (isinstance(it, sync), isinstance(it, twin)) == (not is_async, is_async)


@pytest.mark.parametrize("kind", [zpage.Collection, zpage.Query, zpage.asyncio.Collection, zpage.asyncio.Query])
def test_the_classes_take_a_model_at_run_time(kind):
    assert (get_origin(kind[dict]), get_args(kind[dict])) == (kind, (dict,))


def test_sync_and_async_mixed_up_get_an_explanation(db, server):
    notes = db.collection("note", {"text": str})
    notes.add({"text": "hello"})

    async def main():
        async with zpage.asyncio.connect(server.url) as other:
            copies = await other.collection("copy", {"text": str})
            assert await copies.put_many(notes.where()) == await copies.put_many(copies.where()) == 1
            for mistake, advice in [
                (lambda: bool(copies.where()), "await query.count"),
                (lambda: list(copies.where()), "async for"),
                (lambda: notes.put_many(copies.where()), "needs zpage.asyncio.connect"),
                (lambda: notes.copy_to(copies), "sync or async as this one is"),
            ]:
                with pytest.raises(zpage.InvalidQuery, match=advice):
                    mistake()

    asyncio.run(main())


MODEL = """
from collections.abc import AsyncIterator, Iterator
from typing import Annotated, Any, assert_type
from pydantic import BaseModel
import zpage
from zpage.keyspace import Key, KeyPage

class Article(BaseModel):
    id: int | None = None
    visits: Annotated[int, zpage.Sort] = 0
"""

PYRIGHT = {"typeCheckingMode": "standard", "enableTypeIgnoreComments": True, "reportUnnecessaryTypeIgnoreComment": True}

#: Both checkers report an ignore that is not needed, so each one marks a line that they must refuse.
PROGRAM = """
db = zpage.connect()
articles: zpage.Collection[Article] = db.collection("article", Article, order_by="-visits")
assert_type(articles.where(visits=1).order_by("id").page(), zpage.Page[Article])
assert_type(articles.where().page().items, list[Article])
assert_type(articles.get(1), Article | None)
assert_type(list(articles.where().only("id")), list[dict[str, Any]])
assert_type(db.collection("article"), zpage.Collection[dict[str, Any]])
assert_type(db.keyspace.keys("*", no_ttl=True), Iterator[Key])
assert_type(db.oncedb.xrange("list", 1, 2), list[int])
articles.add("text")  # type: ignore[arg-type]
zpage.connect(42)  # type: ignore[arg-type]
zpage.asyncio.connect(42)  # type: ignore[arg-type]

async def main() -> None:
    db = await zpage.asyncio.connect()
    articles: zpage.asyncio.Collection[Article] = await db.collection("article", Article)
    assert_type(await articles.where().page(), zpage.Page[Article])
    assert_type((await articles.where().page()).items, list[Article])
    assert_type([article async for article in articles.where()], list[Article])
    assert_type(await articles.put_many(articles.where()), int)
    assert_type(db.keyspace.keys("*"), AsyncIterator[Key])
    assert_type(await db.keyspace.page("list"), KeyPage)
    assert_type(await db.oncedb.xrange("list", 1, 2), list[int])
    print(articles.where().page().items)  # type: ignore[attr-defined]
    print([article for article in articles.where()])  # type: ignore[attr-defined]
"""


@pytest.mark.parametrize(
    "checker", [["mypy", "--strict"], ["basedpyright", "--pythonpath", sys.executable]], ids=["mypy", "pyright"]
)
def test_a_type_checker_sees_the_model(tmp_path, checker):
    (tmp_path / "program.py").write_text(MODEL + PROGRAM)
    (tmp_path / "pyrightconfig.json").write_text(json.dumps(PYRIGHT))
    checked = subprocess.run([sys.executable, "-m", *checker, "program.py"], cwd=tmp_path, capture_output=True)
    assert checked.returncode == 0, checked.stdout.decode()


SYNC = """
with zpage.connect() as db:
    articles = db.collection("article", Article)
    """
ASYNC = """
async def main():
    db = await zpage.asyncio.connect()
    articles = await db.collection("article", Article)
    """


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("start", "typed", "offered"),
    [
        (SYNC, "articles.where().page().", "next_cursor"),
        (SYNC, "articles.where().page().items[0].", "visits"),
        (SYNC, "articles.get(1).", "visits"),
        (SYNC, "db.keyspace.scan().", "cursor"),
        (SYNC, "db.oncedb.find('article', 0, -1).", "rows"),
        (ASYNC, "articles.where().page().", "__await__"),
        (ASYNC, "(await articles.where().page()).", "next_cursor"),
        (ASYNC, "(await articles.where().page()).items[0].", "visits"),
        (ASYNC, "async for article in articles.where(): article.", "visits"),
        (ASYNC, "async with zpage.asyncio.connect() as other: other.", "collection"),
        (ASYNC, "(await db.keyspace.scan()).", "cursor"),
        (ASYNC, "(await db.oncedb.find('article', 0, -1)).", "rows"),
    ],
    ids=lambda value: {SYNC: "sync", ASYNC: "async"}.get(value),
)
def test_an_editor_completes_results(start, typed, offered):
    script = jedi.Script(MODEL + start + typed, environment=jedi.InterpreterEnvironment())
    assert offered in [completion.name for completion in script.complete()]
