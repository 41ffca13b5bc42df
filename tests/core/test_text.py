"""Prefix, substring and word search."""

import itertools
import random
from typing import Annotated

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.core import oracle
from tests.core.models import ids, lettered, letters
from tests.core.world import PIECES
from zpage import InvalidQuery, Q, Text
from zpage.indexes.text import folding, terms
from zpage.storage import layout

MIXED = ["用Redis做分页查询v2", "分类页面", "東京タワーの地図"]


@pytest.mark.parametrize("leaf_size", [256, 4], ids=["pending", "flushed"])
@pytest.mark.parametrize(
    ("texts", "lookup", "needle", "expected"),
    [
        (["ada", "a", "bea"], "startswith", "A", "ab"),
        (["blue notebook", "note card", "teb ebo"], "contains", "tebo", "a"),
        *[(MIXED, lookup, needle, "a") for lookup in ("contains", "words") for needle in ("分页", "v2", "Redis做")],
        (MIXED, "contains", "页", "ab"),
        (["分页 页查", "分页查", "分，查", "分， ，查"], "contains", "分页查", "b"),
        (["分页 页查", "分页查", "分，查", "分， ，查"], "contains", "分，查", "c"),
        (["", "", "a"], "contains", "a", "c"),
        (MIXED, "words", "地図 タワー", "c"),
        (MIXED, "contains", "ﾀﾜｰ", "c"),
        (["Crème", "Creme", "Cre\u0300me"], "contains", "creme", "abc"),
        (["IT desk", "HR desk"], "contains", "IT desk", "a"),
        (["IT desk", "HR desk", None], "contains", "", "ab"),
        (["Straße", "Łódź", "ＲＥＤＩＳ"], "words", "STRASSE", "a"),
        (["Straße", "Łódź", "ＲＥＤＩＳ"], "startswith", "lodz", "b"),
        (["Straße", "Łódź", "ＲＥＤＩＳ"], "contains", "redis", "c"),
        (["がき", "かき"], "contains", "か", "b"),
        (["मैं किताब", "कताब"], "words", "किताब", "a"),
        (["мой", "мои"], "contains", "МОЙ", "a"),
        (["the cat, sat", "concatenate the", "cat"], "words", "THE cat", "a"),
        (["100%", "a*b", "[x]", "a\x00b", "😀", "plain"], "contains", "%", "a"),
        (["100%", "a*b", "[x]", "a\x00b", "😀", "plain"], "words", "*", "b"),
        (["100%", "a*b", "[x]", "a\x00b", "😀", "plain"], "startswith", "[", "c"),
        (["100%", "a*b", "[x]", "a\x00b", "😀", "plain"], "contains", "\x00", "d"),
        (["100%", "a*b", "[x]", "a\x00b", "😀", "plain"], "words", "😀", "e"),
        (["\u0301", "é"], "contains", "\u0301", "a"),
        (["Redis", "redis", "redis "], "eq", "redis", "b"),
    ],
)
def test_cases(db, monkeypatch, leaf_size, texts, lookup, needle, expected):
    monkeypatch.setattr(layout, "LEAF_SIZE", leaf_size)
    things = lettered(db, "name", Annotated[str | None, Text], *texts)
    assert letters(things.where(**{f"name__{lookup}": needle})) == expected
    assert [thing["name"] for thing in things.where()] == texts


texts = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)


@given(versions=st.lists(st.tuples(st.integers(1, 6), st.none() | texts), max_size=25), needles=st.lists(texts))
def test_agrees_with_python_through_updates_and_deletes(db, small_leaves, versions, needles):
    db.drop("thing")
    things, records = db.collection("thing", {"name": Annotated[str, Text]}), {}
    for id, text in versions:
        if text is None:
            assert things.delete(id) == bool(records.pop(id, None))
        else:
            records[id] = things.put({"id": id, "name": text})
    for needle in [*needles, *(record["name"][1:5] for record in records.values())]:
        for name in ("name", "name__startswith", "name__contains", "name__words"):
            expected = oracle.select(records.values(), (name, needle), ["name"], folded=["name"])
            assert list(things.where(**{name: needle}).order_by("name")) == expected
    assert things.check().problems == []


def article(rng, size):
    return "".join(rng.choice([chr(rng.randint(0x4E00, 0x5200)), f" word{rng.randint(0, 999)} "]) for _ in range(size))


def test_long_bodies(either_db):
    rng = random.Random(1)
    things = either_db.collection("thing", {"body": Annotated[str, Text]})
    bodies = {id: "the same opening " * 100 + article(rng, 8000) for id in (1, 2, 3)}
    things.add_many({"id": id, "body": body} for id, body in bodies.items())
    bodies[2] = things.update(2, body=article(rng, 8000))["body"]
    things.delete(3)
    for needle in [bodies[id][start : start + size] for id in (1, 2, 3) for start in (9000, 40_000) for size in (2, 9)]:
        assert ids(things.where(body__contains=needle)) == [id for id in (1, 2) if needle in bodies[id]]
    assert ids(things.where().order_by("body")) == sorted((1, 2), key=bodies.get)
    assert things.check().problems == []


WORDY = [*"ac1 +#-é—я分\x00\x01", "c++", "ab", "x" * 47]


@given(texts=st.lists(st.lists(st.sampled_from(WORDY), max_size=8).map("".join), min_size=2, max_size=12))
def test_words_end_in_the_same_places_before_and_after_a_flush(db, monkeypatch, texts):
    words = [folding.words(folding.fold(text)) for text in texts]
    for leaf_size in (256, 4):
        monkeypatch.setattr(layout, "LEAF_SIZE", leaf_size)
        db.drop("thing")
        things = db.collection("thing", {"name": Annotated[str, Text]})
        things.add_many({"name": text} for text in texts)
        for word in {"a", "c", "c+", "c#", "ab", "я", "x" * 47, "x" * 48}.union(*words):
            assert ids(things.where(name__words=word)) == [id for id, own in enumerate(words, 1) if word in own]


def test_words_that_share_an_id_stay_apart(db, small_leaves):
    assert terms.word_id(b"plumless") == terms.word_id(b"buckeroo")
    things = db.collection("thing", {"name": Annotated[str, Text]})
    things.add_many([{"name": "plumless"}] * 3)
    assert [things.where(name__words=word).count() for word in ("plumless", "buckeroo")] == [3, 0]
    things.add_many([{"name": "buckeroo"}] * 4 + [{"name": "buckeroo plumless"}])
    assert [things.where(name__words=word).count() for word in ("plumless", "buckeroo")] == [4, 5]
    assert things.check().problems == []


def test_reading_writes_nothing(db, server):
    things = lettered(db, "name", Annotated[str, Text], "ada", "bea")
    before = {key: server.client.dump(key) for key in server.client.scan_iter()}
    assert things.where(name__startswith="a").order_by("name").page().total == 1
    assert {key: server.client.dump(key) for key in server.client.scan_iter()} == before


@pytest.mark.parametrize("needles", list(itertools.permutations(["go", "tebo", "数据", "分页查询"], 2)))
def test_short_and_long_needles_together(db, needles):
    texts = ["go blue notebook 数据 分页查询", "go teb ebo 数据 分页查 页查询"] * 200
    things = db.collection("thing", {"text": Annotated[str, Text]})
    things.add_many({"text": text} for text in texts)
    query = things.where(text__contains=needles[0]).where(text__contains=needles[1])
    assert query.count() == sum(all(needle in text for needle in needles) for text in texts)
    assert things.where(text__words=" ".join(needles)).count() == sum(
        oracle.has_words(text, " ".join(needles)) for text in texts
    )


@pytest.mark.parametrize(
    ("lookup", "needle"), [("contains", ""), ("contains", "\u00ad"), ("startswith", ""), ("words", " ")]
)
def test_an_empty_needle_is_no_filter_for_a_bulk_change(db, lookup, needle):
    notes = db.collection("note", {"title": Annotated[str, Text]})
    notes.add_many({"title": title} for title in ("a b", "c", "d"))
    blank = Q(**{f"title__{lookup}": needle})
    for query in notes.where(blank), notes.where(blank | Q(id=1)):
        with pytest.raises(InvalidQuery, match="all=True"):
            query.delete()
    assert notes.where(blank, title__contains=" ").delete() == 1
    assert notes.where(blank).delete(all=True) == 2
