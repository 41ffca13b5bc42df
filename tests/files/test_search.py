"""Which columns get ``Search``, and with what settings."""

import io
import json

import pytest

import zpage
from zpage.files import import_file, index_hashes
from zpage.files.annotations import note_of


def load(db, rows, **options):
    return import_file(db, io.BytesIO(json.dumps(rows).encode()), "post", **options)


def searched(collection):
    return {it.name: note_of(it.annotation, type(zpage.Search)) for it in collection.describe().fields if it.searchable}


def test_prose_makes_all_text_searchable_and_keeps_its_lookups(db):
    rows = [{"title": "Dune", "body": "A boy rides the giant worms of a desert", "tags": ["classic"], "year": 1965}]
    posts = load(db, rows).collection
    assert searched(posts) == dict.fromkeys(["title", "body", "tags"], zpage.Search)
    assert posts.search("dune riding classics", match="all").count() == 1
    assert posts.where(body__contains="ant wor", title__startswith="du", tags="classic").order_by("title").count() == 1


@pytest.mark.parametrize("text", ["Ada King", "https://example.com/a/b/c/d/e/f", "1 2 3 4 5 6", "北京市海淀区"])
def test_names_and_codes_are_not_prose(db, text):
    assert searched(load(db, [{"text": text}]).collection) == {}


def test_chinese_prose_needs_no_extra_and_gets_a_note(db):
    imported = load(db, [{"body": "用索引实现数据库分页查询"}])
    assert searched(imported.collection) == {"body": zpage.Search}
    assert imported.collection.search("数据库查询").count() == 1
    assert any("--search body=chinese" in note for note in imported.notes)


def test_hashes_of_prose_get_search_too(db, server):
    server.client.hset("post:1", mapping={"body": "A boy rides the giant worms", "year": 1965})
    assert index_hashes(db, "post").collection.search("worm").count() == 1


def test_a_field_keeps_the_settings_that_are_not_given(db):
    load(db, [{"title": "1984"}], search={"title": {"weight": 3, "language": "french"}})
    assert searched(load(db, [{"Title": "a"}], search="Title").collection)["title"].weight == 3
    load(db, [{"title": "b"}])
    posts = load(db, [{"title": "c"}], search={"title": {"weight": 2}}).collection
    assert searched(posts) == {"title": zpage.Search(weight=2, language="french")}
    assert posts.search("1984").count() == 1
    assert searched(index_hashes(db, "post", drop="title", search="title").collection) == {"title": zpage.Search}
    with pytest.raises(zpage.InvalidQuery, match="'weight': 3"):
        index_hashes(db, "post", search={"title": {"boost": 2}})


def test_a_list_can_be_searched(db):
    posts = load(db, [{"tags": ["red", "wool"]}], search="tags", types={"tags": "list"}).collection
    assert posts.search("wool").page().highlights == [{"tags.1": [(0, 4)]}]


def test_too_long_a_text_stores_nothing(db):
    with pytest.raises(zpage.InvalidValue, match=r"record 2.*Search allows"):
        load(db, [{"body": "short"}, {"body": "long " * 60_000}], search={"body": {"weight": 2}})
    assert db.collections() == []
