"""Ranked search, as its users meet it."""

import gc
import pickle
import subprocess
import sys
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import msgpack
import pytest
from pydantic import BaseModel

import zpage
from tests.servers import Server
from zpage import Search, Sort, Tag
from zpage.query.search import snapshot


class Product(BaseModel):
    id: int | None = None
    name: Annotated[str, Search(weight=3)]
    about: Annotated[str, Search] = ""
    brand: Annotated[str, Tag] = "acme"
    stock: Annotated[int, Sort] = 0


LITERALLY = {"typos": False, "prefix": False}


def shop(db, *names, language="english", **options):
    things = db.collection("thing", {"name": Annotated[str, Search(language=language)]}, **options)
    things.add_many({"name": name} for name in names)
    return things


def names(query):
    return [thing["name"] for thing in query]


def ids(items):
    return [item.id for item in items]


def marked(query):
    page = query.page()
    return [[it["name"][a:b] for a, b in spans["name"]] for it, spans in zip(page.items, page.highlights, strict=True)]


@pytest.fixture(params=["pending", "in segments"])
def stored(request, db):
    """A shop whose few records are still pending, and one with enough others to have been flushed."""

    def make(*texts, **options):
        return shop(db, *texts, *["0"] * (100 if request.param == "in segments" else 0), **options)

    return make


BAKERS, COFFEES = ["Nora’s Bakery", "Nora's Garage"], ["Καφές φίλτρου", "ΚΑΦΕΣ ΦΙΛΤΡΟΥ"]
TUTORS, WIRELESS = ["C++ tutor", "C# tutor", "Vitamin C"], ["WiFi router", "Wi-Fi router", "wi fi router"]


@pytest.mark.parametrize(
    ("texts", "typed", "found"),
    [
        (BAKERS, ["nora's", "Nora’s", "noras", "nora"], BAKERS),
        (COFFEES, ["καφές"], COFFEES),
        (["Fahr\u00adrad\u00adweg"], ["fahrradweg"], None),
        (TUTORS, ["c++"], TUTORS[:1]),
        (TUTORS, ["C#"], TUTORS[1:2]),
        (TUTORS, ['"c"', "c vitamin"], TUTORS[2:]),
        (["부산에서 만나요", "부산 여행"], ["부산"], None),
        (["Running Shoes"], ["shoe", "runing shoes", "running sho", "rnuning", "run"], None),
        (["数据库分页查询"], ["数据库查询", "页", "分页 数据", '"库分页"'], None),
        (["数据库分页查询", "数据库查询", "数据"], ["数据库查询"], ["数据库分页查询", "数据库查询"]),
        (WIRELESS, ["wifi", "wi-fi", "wi fi", "wifi router"], None),
        (WIRELESS, ["router -wifi", "router -wi-fi"], []),
        (["iPhone 15 Pro", "iPhone15 case", "iPhone 14"], ["iphone15"], ["iPhone 15 Pro", "iPhone15 case"]),
        (["SSD 128 GB", "SSD 64 GB"], ["128gb"], ["SSD 128 GB"]),
        (["Children hat", "Levi's 501", "Size S"], ["children's gloves", "children's"], ["Children hat"]),
        (['Dell 27" monitor', 'LG 32" monitor'], ['27" or 32" monitor'], None),
        (["Dune —Frank Herbert"], ["Dune —Frank Herbert"], None),
        (["pizza 🍕🍕", "pizza"], ["🍕"], ["pizza 🍕🍕"]),
        (["iPhone15手机壳"], ["iphone15 手机", "手机iphone"], None),
        (["international"], ["intrenatoinal", "internashonal"], None),
        (["model 12345", "ab123", "lamp", "3-5"], ["12346", "ab124", "lamb", "35", "?!", '"', "-", "\ud800"], []),
    ],
)
def test_what_people_type(stored, texts, typed, found):
    things = stored(*texts)
    for text in typed:
        assert sorted(names(things.search(text))) == sorted(texts if found is None else found), text


def test_closer_matches_rank_higher(stored):
    things = stored("pointed", "painted", "paintbrush", "paint", "point")
    assert names(things.search("paint")) == ["paint", "painted", "paintbrush", "point"]
    assert names(things.search("paint", typos=False)) == ["paint", "painted", "paintbrush"]
    assert names(things.search("paint", typos=False, prefix=False)) == ["paint", "painted"]


def test_pinyin_has_three_ways_to_type_a_u_with_dots(db):
    things = shop(db, "绿色", language="chinese")
    assert [things.search(text).count() for text in ("lvse", "lüse", "luse")] == [1, 1, 1]


def test_deleting_a_search_twice_deletes_no_more(db):
    things = shop(db, "red hat", "red sock", "blue hat")
    assert [things.search("red hat", **LITERALLY).delete() for _ in range(2)] == [1, 0]
    assert things.search("red hat", match="any", **LITERALLY).delete() == 2


def test_a_second_search_narrows_the_first(either_db):
    things = shop(either_db, "red fox", "grey fox", "red hat")
    both = things.search("red").search("fox")
    assert (names(both), marked(both)) == (["red fox"], [["red", "fox"]])
    assert both.page().scores == pytest.approx(things.search("red fox").page().scores)
    assert names(things.search("red fox").search("hat")) == []
    assert names(things.search("fox").search("-grey").search("")) == ["red fox"]
    assert things.search("red", **LITERALLY).search("fox", **LITERALLY).delete() == 1
    assert names(things.where()) == ["grey fox", "red hat"]


def test_each_search_of_a_chain_keeps_its_own_fields(db):
    products = db.collection("product", Product)
    products.add_many([Product(name="red", about="fox"), Product(name="fox", about="red"), Product(name="red fox")])
    page = products.search("red", fields=["name"]).search("fox", fields=["about"]).page()
    assert (ids(page.items), page.highlights) == ([1], [{"name": [(0, 3)], "about": [(0, 3)]}])


def test_a_cursor_keeps_the_mode_of_each_search_of_a_chain(db):
    things = shop(db, "red hat wool", "red hat silk", "red sock wool")
    query = things.search("red hat").search("wool silk").order_by("id")
    first = query.page(1, 1)
    things.add({"name": "wool silk"})
    assert (first.match, names(query.after(first.next_cursor).items)) == ("any", ["red hat silk"])


def test_a_filter_never_adds_matches(either_db):
    products = either_db.collection("product", Product)
    products.add_many([Product(name="red hat"), Product(name="red sock", brand="b"), Product(name="hat", brand="b")])
    whole = products.search("red hat")
    for query in whole.where(brand="b"), whole.exclude(brand="acme"), products.search('-"red hat" red hat'):
        page = query.page(facets=["brand"])
        assert (page.total, page.match, page.facets) == (0, "all", {"brand": {}})
        assert (query.count(), list(query), query.facets("brand"), query.max("stock")) == (0, [], {}, None)
        assert query.group_by("brand").aggregate(n=zpage.Count()) == []
    scoped = products.within(brand="b").search("red hat").page()
    assert (scoped.total, scoped.match, whole.page().match, products.where().page().match) == (2, "any", "all", None)


BULK_CHANGES = [
    lambda query, **options: query.delete(**options),
    lambda query, **options: query.update(name="dog", **options),
    lambda query, **options: query.modify(lambda thing: thing | {"name": "dog"}, **options),
]


@pytest.mark.parametrize("change", BULK_CHANGES)
def test_a_bulk_change_has_to_say_whether_guesses_count(db, change):
    things = shop(db, "cat", "catalog")
    unsure = [things.search("cat", **given) for given in ({}, {"typos": False}, {"prefix": False})]
    for query in *unsure, things.search("cat").search("cat", **LITERALLY):
        for options in {}, {"all": True}:
            with pytest.raises(zpage.InvalidQuery, match="typos=False, prefix=False"):
                change(query, **options)
    assert change(things.search("cat", **LITERALLY)) == 1
    assert names(things.search("cat")) == ["catalog"]
    assert change(things.search("cat", typos=False, prefix=True)) == 1


@pytest.mark.parametrize("change", BULK_CHANGES)
def test_a_search_with_no_word_to_find_is_no_filter(db, change):
    things = shop(db, "error 32601", "cat", "hat")
    for text in "-32601", '-"error 32601"', "?! -cat", '""', " ", "\u00ad":
        with pytest.raises(zpage.InvalidQuery, match="all=True"):
            change(things.search(text, **LITERALLY).search("-sock", **LITERALLY))
    assert change(things.where(id=2).search("-32601", **LITERALLY)) == 1
    change(things.search("-32601", **LITERALLY), all=True)
    assert names(things.search("-dog")) == ["error 32601"]


@pytest.mark.parametrize("order", [(), ("id",)])
def test_a_cursor_keeps_to_all_the_words(db, order):
    things = shop(db, "red hat", "red hat", "red sock", "blue hat")
    query = things.search("red hat").order_by(*order)
    cursor = query.page(1, 2).next_cursor
    things.where(id__in=[1, 2]).delete()
    assert (query.after(cursor).items, query.count()) == ([], 2)


@pytest.mark.parametrize(
    "newer",
    [
        {"name": Annotated[str, Search(weight=5)]},
        {"name": Annotated[str, Search], "about": Annotated[str | None, Search]},
    ],
)
def test_a_newer_model_refuses_a_cursor_and_spares_a_loop(db, server, newer):
    query = shop(db, *[f"red {'x ' * (n % 40)}" for n in range(600)]).search("red")
    cursor, loop = query.page().next_cursor, iter(query)
    first = next(loop)
    with zpage.connect(server.url) as other:
        other.collection("thing", newer)
    assert sorted(it["id"] for it in [first, *loop]) == list(range(1, 601))
    with pytest.raises(zpage.InvalidQuery, match="not a cursor"):
        query.after(cursor)


def test_a_search_sees_other_writes_than_those_that_a_restart_lost(program):
    with Server(program) as server, zpage.connect(server.url, follow=False) as db:
        things = shop(db, *["red hat"] * 100)
        server.client.save()
        for id, name in (1, "red cap"), (2, "red tie"), (None, "red"):
            if id:
                things.update(id, name=name)
            hats = [thing["id"] for thing in things.search("hat").page(size=2).items]
            assert hats == [it for it in (1, 2, 3) if it != id][:2]
            assert [things.search(word).count() for word in ("cap", "tie")] == [id == 1, id == 2]
            server.kill()
            server.start()


def test_a_merge_that_ends_differently_after_a_restart_is_read_again(program, small_leaves):
    def is_merging():
        return msgpack.unpackb(server.client.get(*server.client.keys("*:manifest")))["drafts"]

    with Server(program) as server, zpage.connect(server.url, follow=False) as db:
        things = shop(db, *[f"w{id}x{id} red" for id in range(1, 1201)])
        next(id for id in range(1, 1201) if things.delete(id) and is_merging())
        server.client.save()
        for is_deleted in True, False:
            if is_deleted:
                things.where(id__gt=1180).delete()
            while is_merging():
                things.add({"name": "blue"})
            assert sum(things.search(f"w{id}x").count() for id in range(1181, 1201)) == (0 if is_deleted else 20)
            server.kill()
            server.start()


@pytest.mark.parametrize("cache_bytes", [0, 2**20])
def test_a_search_follows_a_collection_that_is_emptied_flushed_or_written_past_its_log(
    db, server, small_leaves, cache_bytes
):
    with zpage.connect(server.url, cache_bytes=cache_bytes) as reader:
        for word in "hat", "cap", "tie":
            things = shop(db)
            things.put_many({"id": id, "name": f"red {word}"} for id in range(1, 41))
            found = reader.collection("thing")
            for id, repeats in (1, 1), (2, 1), (3, 400):
                for repeat in range(repeats):
                    things.update(id, name=f"blue {word} {repeat}")
                assert [found.search(text).count() for text in (word, "red", "blue")] == [40, 40 - id, id]
            assert server.client.flushdb() if word == "hat" else things.where().delete(all=True)


def test_the_cache_bounds_what_searches_keep(db, server):
    def kept_bytes(cache_bytes):
        with zpage.connect(server.url, cache_bytes=cache_bytes, follow=False) as reader:
            things = reader.collection("thing")
            tracemalloc.start()
            assert things.search("word77").count() == 111
            gc.collect()
            kept, _ = tracemalloc.get_traced_memory()
            tracemalloc.stop()
            return kept

    shop(db, *[f"word{n}" for n in range(10_000)]).search("word").count()
    needed = kept_bytes(2**30)
    assert max(kept_bytes(0), kept_bytes(needed * 3 // 4)) < needed / 4 < kept_bytes(needed * 2)


def test_a_loop_across_a_restart_that_lost_writes_yields_only_matches(program):
    with Server(program) as server, zpage.connect(server.url) as db:
        shop(db, *["red"] * 200)
        server.client.save()
        loop = iter(shop(db, *["red"] * 200).search("red"))
        next(loop)
        server.kill()
        server.start()
        shop(db, *["green"] * 200)
        assert set(names(loop)) == {"red"}


def test_a_huge_weight_is_refused_and_no_text_has_an_empty_snippet():
    with pytest.raises(zpage.SchemaError, match="up to 1,000,000"):
        Search(weight=1e308)
    assert zpage.snippet(None, None) == ""


def test_languages(db):
    fields = {"de": Annotated[str, Search(language="german")], "code": Annotated[str, Search(language=None)]}
    things = db.collection("thing", fields)
    things.add({"de": "Häuser", "code": "shoes"})
    assert [things.search(text, typos=False, prefix=False).count() for text in ("haus", "shoe", "shoes")] == [1, 0, 1]


def test_chinese(stored):
    things = stored("数据库分页查询", "上海南站到了", "海南的天气", "重慶銀行 running 2024", language="chinese")
    for text in ("数据库查询", "數據庫", "shujuku", "sjk", "shujuk", "shujuku 分页", "fen ye", "shujukuchaxun"):
        assert names(things.search(text)) == ["数据库分页查询"], text
    assert names(things.search("海南")) == ["海南的天气", "上海南站到了"]
    assert marked(things.search("hainandetianqi")) == [["海南的天气"]]
    assert things.search("shujukutianqi", match="all").count() == 0
    assert marked(things.search("chongqing 银行 runs 2024", match="all")) == [["重慶銀行", "running", "2024"]]
    assert names(things.search('海南 -"南站到"')) == ["海南的天气"]
    assert things.check().problems == []


def test_all_words_or_else_any_in_the_scope(db):
    products = db.collection("product", Product)
    products.add_many([Product(name="red", about="hat"), Product(name="red", stock=1), Product(name="cap", stock=1)])
    assert ids(products.search("red hat")) == [1]
    assert ids(products.search("red hat", match="any")) == [1, 2]
    assert ids(products.where(stock=1).search("red hat")) == ids(products.search("red hat").where(stock=1)) == []
    assert ids(products.within(stock=1).search("red hat")) == [2]
    assert ids(products.where(stock=1).search("red hat", match="all")) == []


def test_phrases_and_exclusions(stored):
    things = stored("new york pizza", "york, new", "New Yorker", "a new-york hat", "pizzas")
    assert sorted(names(things.search("“new york”"))) == ["a new-york hat", "new york pizza"]
    assert names(things.search('"new york" -pizzas')) == ["a new-york hat"]
    assert names(things.search('"new york" hat socks')) == ["a new-york hat", "new york pizza"]
    assert names(things.search('new -"new york" -yorker')) == ["york, new"]
    assert names(things.search("-new -0")) == ["pizzas"]
    assert things.search('"york new').count() == things.search("york - new").count() == 3
    assert things.search(" ").count() == things.where().count()


def test_lists(db):
    things = db.collection("thing", {"tags": Annotated[list[str] | None, Search]})
    things.add_many([{"tags": ["dark red", "wine glass"]}, {"tags": []}, {"tags": None}])
    assert things.search("red wine").page().highlights == [{"tags.0": [(5, 8)], "tags.1": [(0, 4)]}]
    assert things.search('"red wine"').count() == 0


@pytest.mark.parametrize(
    ("text", "typed", "expected"),
    [
        ("Running Shoes, for runners", "runing sho", ["Running", "Shoes"]),
        ("Große ﬁsche im Cafe\u0301 İstanbul", "grosse cafe istanbul", ["Große", "Cafe\u0301", "İstanbul"]),
        ("😀 Fahr\u00adrad\u00adweg", "fahrradweg", ["Fahr\u00adrad\u00adweg"]),
        ("数据库分页查询", "数据库查询", ["数据库", "查询"]),
        ("\u1107\u116e\u1109\u1161\u11ab에서", "부산", ["\u1107\u116e\u1109\u1161\u11ab"]),
        ("Wi-Fi or wi fi", "wifi", ["Wi-Fi", "wi fi"]),
        ("new: New, York", '"new york"', ["New, York"]),
    ],
)
def test_highlights_are_places_in_the_stored_text(db, text, typed, expected):
    assert marked(shop(db, text).search(typed)) == [expected]


def test_snippets():
    text = "one <b>red</b> thing, " + "filler " * 40 + "a red & blue hat " + "filler " * 40
    spans = [(7, 10), (304, 307), (310, 314)]
    assert zpage.snippet(text, spans, 34) == "…filler a <mark>red</mark> &amp; <mark>blue</mark> hat filler…"
    assert zpage.snippet(text, spans[:1], 22) == "one &lt;b&gt;<mark>red</mark>&lt;/b&gt; thing,…"
    assert zpage.snippet(text, None, 5) == "one…"
    assert zpage.snippet("数据库分页查询", [(3, 5)], 4) == "…库<mark>分页</mark>查…"
    assert zpage.snippet("a'b", [(0, 2), (1, 3), (7, 9)], None) == "<mark>a&#x27;</mark><mark>b</mark>"


def test_a_search_is_a_query_like_any_other(either_db):
    products = either_db.collection("product", Product, order_by=["-stock"])
    products.add_many([Product(name="sock", about="for a shoe", stock=9), Product(name="hat", stock=5)])
    products.add_many(Product(name="shoe", brand=f"b{stock % 2}", stock=stock) for stock in range(3))
    query = products.search("shoe")
    page = query.page(1, 3)
    assert (ids(page.items), page.total, page.highlights) == ([3, 4, 5], 4, [{"name": [(0, 4)]}] * 3)
    assert pickle.loads(pickle.dumps(query.page(1, 3))).highlights == page.highlights
    rest = query.after(page.next_cursor)
    assert (ids(rest.items), rest.offset) == ([1], 3)
    assert page.scores[0] == page.scores[2] > rest.scores[0] > 0
    assert (query.count(), query.first().id, query.rank(1), query.rank(2), ids(query)) == (4, 3, 4, None, [3, 4, 5, 1])
    assert (query.facets("brand"), query.sum("stock"), query.max("stock")) == ({"b0": 2, "acme": 1, "b1": 1}, 12, 9)
    by_stock = query.order_by("-stock")
    assert (ids(by_stock), by_stock.page().scores, by_stock.rank(3)) == ([1, 5, 4, 3], rest.scores + page.scores, 4)
    assert query.only("stock").page(2, 3).items == [{"stock": 9}]
    assert "Search index of name" in str(query.where(stock__gt=0).explain())
    assert products.search("shoe", **LITERALLY).where(stock__lt=9).delete() == 3
    assert ids(products.where()) == [1, 2]
    assert products.where().page().scores is products.where().page().highlights is None
    with pytest.raises(zpage.InvalidQuery, match="all=True"):
        products.search("").delete()


def test_writes_and_expiry_show_at_once(stored):
    things = stored("lamp", "lamp")
    things.update(1, name="desk")
    things.delete(2)
    things.add({"name": "lamps"}, ttl=0.15)
    assert (names(things.search("lamp")), names(things.search("desk"))) == (["lamps"], ["desk"])
    things.expire(1, 0.01)
    time.sleep(0.16)
    assert things.search("lamp desk").page().total == things.search("lamp desk").count() == 0


def test_a_cursor_holds_while_writes_change_the_statistics(db):
    things = shop(db, *[f"red {'x ' * (n % 3)}" for n in range(60)])
    seen, page = [], things.search("red").page(1, 7)
    while page.items:
        seen += [thing["id"] for thing in page.items]
        things.add_many([{"name": "some other words here"}] * 5)
        things.delete(seen[-1])
        page = things.search("red").after(page.next_cursor, 7)
    assert seen == [*range(1, 61, 3), *range(2, 61, 3), *range(3, 61, 3)]
    with pytest.raises(zpage.InvalidQuery, match="not a cursor"):
        things.search("blue").after(page.next_cursor)


@pytest.mark.parametrize("kinds", [1, 3, 200])
def test_a_loop_may_delete_or_change_what_it_has_not_met_yet(db, kinds):
    things = shop(db, *[f"red {'x ' * (n % kinds)}" for n in range(800)])
    expected, seen = [thing["id"] for thing in things.search("red")], []
    for thing in things.search("red"):
        seen.append(thing["id"])
        if len(seen) == 1:
            things.where(id__in=expected[:300]).delete()
            things.put_many({"id": id, "name": "blue"} for id in expected[300:650])
    assert seen == expected[:10] + expected[650:]


def test_fields_that_are_left_out_have_no_say(db):
    products = db.collection("product", Product)
    products.add_many([Product(name="red hat", about="secret"), Product(name="red cap")])
    before = products.search("red secret", fields=["name"]).page()
    products.update(2, about="red red secret")
    after = products.search("red secret", fields=["name"]).page()
    assert (after.scores, after.next_cursor, after.highlights) == (before.scores, before.next_cursor, before.highlights)
    assert products.search("secret", fields=["name"]).count() == 0
    with pytest.raises(zpage.InvalidQuery, match=r"Cannot search brand.*zpage\.Search"):
        products.search("acme", fields=["brand"]).count()


@pytest.mark.parametrize("text", ["red shoe", "merger", "mer", "shoos red", ""])
def test_another_tenants_words_change_nothing(db, text):
    products = db.collection("product", Product)
    mine = products.within(brand="acme")
    mine.add_many([Product(name="red hat", stock=1), Product(name="old shoes", about="mercer", stock=1)])
    queries = [mine.search(text), mine.where(stock=1).search(text)]
    before = [(query.page(), query.page().highlights) for query in queries]
    products.add_many([Product(name="red shoe merger", about="shoos " * 9, brand="other")] * 100)
    assert [(query.page(), query.page().highlights) for query in queries] == before


@pytest.mark.parametrize(
    "ask", [lambda query: query.facets("stock"), lambda query: query.order_by("stock").page(1, 1).total]
)
def test_a_row_that_passes_to_another_tenant_during_a_search_is_left_out(db, monkeypatch, ask):
    products = db.collection("product", Product)
    products.add_many([Product(name="red", stock=1), Product(name="red", stock=2)])
    take = snapshot.take

    def take_and_then_write(*arguments):
        snapshots = yield from take(*arguments)
        if products.delete(2):
            products.add(Product(name="red", brand="other", stock=99))
        return snapshots

    monkeypatch.setattr(snapshot, "take", take_and_then_write)
    query = products.within(brand="acme").search("red")
    assert ask(query) == ask(query)


def test_rows_are_checked_again_against_a_search_of_many_words(db):
    things = shop(db, *["a1 a999"] * 4)
    query = things.search(" ".join(f"b{n}" for n in range(200)) + " a999", match="any", **LITERALLY)
    things.update(2, name="a1 a9990")
    assert (query.delete(), names(things.where())) == (3, ["a1 a9990"])


@pytest.mark.parametrize("cache_bytes", [0, 2**20])
def test_searches_are_exact_while_another_client_flushes_and_merges(db, server, small_leaves, cache_bytes):
    things = shop(db, *["red hat"] * 30)

    def search(reader):
        while not writing.done():
            page = reader.collection("thing").search("red hats").page(2, 10)
            assert ([thing["id"] for thing in page.items], page.total) == (list(range(11, 21)), 30)

    def churn():
        with zpage.connect(server.url) as other:
            for round in range(40):
                ids = range(100 + round % 7, 160, 1 + round % 5)
                other.collection("thing").put_many({"id": id, "name": f"red cap{round}"} for id in ids)
                other.collection("thing").where(id__in=list(ids)[::3]).delete()

    with zpage.connect(server.url, cache_bytes=cache_bytes) as reader, ThreadPoolExecutor(3) as pool:
        writing = pool.submit(churn)
        list(pool.map(search, [reader] * 2))
        writing.result()
    assert things.check().problems == []


def test_more_is_pending_than_one_script_reads(db, monkeypatch):
    monkeypatch.setattr("zpage.indexes.segments.SegmentedIndex.maintain", lambda *arguments: iter(()))
    things = shop(db, *[f"red w{n}" for n in range(3000)])
    assert (things.search("red").count(), things.search("w2999").first()["id"]) == (3000, 3000)


def test_marking_a_field_indexes_what_is_stored(db):
    db.collection("thing", {"name": str}).add_many({"name": f"red w{n}"} for n in range(300))
    things = shop(db)
    assert (things.search("red").count(), things.check().problems) == (300, [])


def test_another_programs_change_is_mended_on_the_way(db, server):
    things = shop(db, "red", "red hat")
    server.client.hset("thing:1", "name", "blue")
    page = things.search("red").page()
    assert (names(page.items), page.total, names(things.search("blue"))) == (["red hat"], 1, ["blue"])


def test_settings_are_stored_and_follow_the_latest_declaration(db):
    shop(db, "數據庫 shoes", language=None)
    assert db.collection("thing").search("shoe", prefix=False).count() == 0
    assert shop(db).search("shoe", prefix=False).count() == 1
    assert shop(db, language="chinese").search("数据库").count() == 1
    [_, name] = db.collection("thing").describe().fields
    assert (name.searchable, name.markers, name.lookups) == (True, ("Search",), ())
    assert name.annotation == Annotated[str, Search(language="chinese")]
    assert db.collection("thing").check().problems == []


def test_another_analyser_neither_writes_nor_searches(db, monkeypatch):
    shop(db, "red")
    monkeypatch.setattr("zpage.indexes.search.analysis.VERSION", "next")
    things = shop(db)
    for attempt in (lambda: things.add({"name": "blue"}), things.search("red").count):
        with pytest.raises(zpage.SchemaError, match="drop_index"):
            attempt()
    db.drop_index("thing", "name")
    assert shop(db).search("red").count() == 1


WITHOUT_THE_EXTRA = """
import sys
sys.modules["opencc"] = None
import zpage
things = zpage.connect(sys.argv[1]).collection("thing")
print(things.where().page().total, list({"numpy", "rapidfuzz", "Stemmer", "rjieba"} & set(sys.modules)))
print(things.where().delete(all=True))
try:
    things.add({"name": "数据"})
except zpage.Error as error:
    print(error)
"""


def test_a_process_without_the_extra_reads_and_deletes_but_does_not_write(db, server):
    shop(db, *["数据库"] * 101, language="chinese").expire(1, 0.01)
    output = subprocess.check_output([sys.executable, "-c", WITHOUT_THE_EXTRA, server.url], text=True)
    assert output.startswith("100 []\n100\n")
    assert "`chinese` extra, and this installation lacks opencc" in output


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda db: Search(weight=0), "above 0"),
        (lambda db: Search(language="englsh"), "english"),
        (lambda db: db.collection("x", {"n": Annotated[int, Search]}), "cannot be marked"),
        (lambda db: db.collection("x", {"n": Annotated[str, Search, Search(weight=2)]}), "twice"),
        (lambda db: db.collection("x", {"n": str}).search("a").count(), "--search"),
        (lambda db: shop(db).search(None), "takes text"),
        (lambda db: shop(db).search("a" * 10_001), "10,000"),
        (lambda db: shop(db).search("a", match="some"), "match is"),
        (lambda db: shop(db).search("a", fields=[]), "at least one"),
        (lambda db: shop(db, "a " * 200_000), "Search allows"),
    ],
)
def test_mistakes_are_named(db, attempt, message):
    with pytest.raises(zpage.Error, match=message):
        attempt(db)


def test_a_prefix_of_very_many_words_and_a_very_long_text_have_exact_totals(db):
    things = shop(db, *[" ".join(f"a{n}x{k}" for k in range(100)) for n in range(1000)])
    assert things.search("a").page(50).total == 1000
    assert things.search(" ".join(f"a{n}x7" for n in range(900))).page().total == 900
    assert things.search(" ".join(f'-"a{n}x1 a{n}x2"' for n in range(50))).count() == 950


def test_postings_that_lie_far_apart(db):
    things = shop(db, *["red"] * 40, *["0"] * 2100, "red red")
    assert (things.search("red").count(), things.check().problems) == (41, [])
    assert things.search("red").rank(2141) is not None


@pytest.mark.parametrize("garbage", [b"", b"\x93\x01", b"\x02\x00\x00\x00" * 2])
def test_a_garbled_segment_is_damage(db, server, garbage):
    things = shop(db, *["red"] * 100)
    [key] = server.client.keys("*:terms")
    server.client.hset(key, mapping={field: garbage for field in server.client.hkeys(key) if field[:1] == b":"})
    with pytest.raises(zpage.IndexDamaged):
        things.search("red").count()
    things.check(repair=True)
    assert things.search("red").count() == 100


@pytest.mark.parametrize("pattern", ["*:manifest", "*:terms"])
def test_a_lost_key_is_damage(db, server, pattern):
    things = shop(db, *["red"] * 100)
    assert things.search("red").count() == 100
    server.client.delete(*server.client.keys(pattern))
    with pytest.raises(zpage.IndexDamaged):
        things.search("red").count()
    things.check(repair=True)
    assert things.search("red").count() == 100
