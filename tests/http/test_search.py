"""``q`` as a ranked search, and what it must not reveal."""

from typing import Annotated

import pytest

import zpage
from tests.http.apps import refusal
from tests.http.shop import ids
from tests.http.test_exposure import mounted, tenant_of
from zpage import Search, Sort, Tag, Text
from zpage.http import Exposed

FIELDS = {
    "tenant": Annotated[str, Tag],
    "title": Annotated[str, Search(weight=3)],
    "body": Annotated[str, Search],
    "remark": Annotated[str, Search(weight=50)],
    "code": Annotated[str, Text],
    "price": Annotated[int, Sort],
}
VISIBLE = ["title", "body", "code", "price"]
ROWS = [
    ("Wool socks", "Warm in any running shoe", 5),
    ("🏃 Running shoes", "Light", 90),
    ("Shoe polish", "Black", 8),
    ("Rain coat", "For running errands", 60),
]
#: Whole words, prefixes, typos, phrases, exclusions, and words that only together fall back to "any".
TEXTS = ["shoe", "sho", "runing", '"running shoe"', "running -socks", "-socks", "wool coat", "merger", "merg", "?!"]


@pytest.fixture(params=["server", "cluster"])
def url(request, program):
    return request.getfixturevalue(request.param).url


def stock(db):
    items = db.collection("item", FIELDS, order_by="-price")
    items.add_many(
        {"id": id, "tenant": "a", "title": title, "body": body, "remark": "", "code": f"ab{id}x", "price": price}
        for id, (title, body, price) in enumerate(ROWS, 1)
    )
    return items


def answers(client):
    """All that a client can learn by searching, to the byte."""
    seen = [client.get("/v1/item/schema").text]
    for q in TEXTS:
        first = client.get("/v1/item/page", params={"q": q, "pageSize": 1})
        assert first.status_code == 200
        seen += [first.text, client.get("/v1/item/facets", params={"q": q, "sum": "price"}).text]
        for more in ({"cursor": first.json()["nextCursor"]}, {"sort": "price"}, {"cursor": "x"}, {"sort": "title"}):
            seen.append(client.get("/v1/item/page", params={"q": q, **more}).text)
    return seen


def test_the_best_match_comes_first_unless_there_is_a_sort(db, api):
    expected = stock(db).search("runing sho").page()
    page = api.get("/api/item/page?q=runing sho").json()
    assert ids(page["content"]) == [2, 1] and page["scores"] == expected.scores
    assert page["highlights"][0] == {"title": [[2, 9], [10, 15]]}  # the emoji is one code point
    by_price = api.get("/api/item/page?q=runing sho&sort=price").json()
    assert ids(by_price["content"]) == [1, 2] and by_price["scores"] == expected.scores[::-1]
    cursor = api.get("/api/item/page?q=shoe&pageSize=2").json()["nextCursor"]
    assert ids(api.get("/api/item/page", params={"q": "shoe", "cursor": cursor}).json()["content"]) == [1]
    assert api.get("/api/item/facets?q=shoe&price__lt=50&sum=price").json()["sum"] == {"price": 13}
    assert api.get("/api/item/explain?q=shoe").json()["steps"]
    blank = api.get("/api/item/page?q=+").json()
    assert ids(blank["content"]) == [2, 4, 3, 1] and not {"scores", "highlights"} & blank.keys()


def test_a_page_says_how_it_matched_and_its_counts_match_alike(db, api):
    stock(db).update(3, tenant="b")
    assert [api.get("/api/item/page", params={"q": q}).json()["match"] for q in ("running shoe", "wool coat")] == [
        "all",
        "any",
    ]
    assert "match" not in api.get("/api/item/page").json()
    view = api.get("/api/item/view?q=running shoe&tenant__in=b").json()
    assert (view["total"], view["match"], view["facets"]["tenant"]) == (0, "all", [{"value": "a", "count": 2}])
    described = api.get("/openapi.json").json()["components"]["schemas"]["item.RecordPage"]["properties"]
    assert described["match"]["enum"] == ["all", "any"]


def test_any_text_is_a_search(db, api):
    stock(db)
    for q, total in {'"shoe': 3, "?!": 0, "🦄": 0, "\x00": 0, "shoe " * 200: 3}.items():
        page = api.get("/api/item/page", params={"q": q}).json()
        assert page["total"] == len(page["scores"]) == len(page["highlights"]) == total
    assert "1000 characters" in refusal(api.get("/api/item/page", params={"q": "a" * 1001}), 400)


def test_the_schema_and_openapi_say_what_q_does(db, api, products):
    stock(db)
    schema = api.get("/api/item/schema").json()
    assert schema["ranked"] and schema["searchable"] == ["title", "body", "remark"]
    other = products.describe().name
    assert api.get(f"/api/{other}/schema").json()["ranked"] is False
    document = api.get("/openapi.json").json()
    for name, said in {"item": "A ranked search", other: "Words"}.items():
        [q] = [it for it in document["paths"][f"/api/{name}/page"]["get"]["parameters"] if it["name"] == "q"]
        assert q["description"].startswith(said)
    assert "code points" in str(document["components"]["schemas"]["item.RecordPage"]["properties"]["highlights"])


def test_a_hidden_field_changes_no_answer(url):
    with zpage.connect(url) as db, mounted(url, Exposed("item", fields=VISIBLE)) as client:
        items = stock(db)
        before = answers(client)
        assert ids(client.get("/v1/item/page?q=running").json()["content"]) == [2, 4, 1]
        items.update(1, remark="shoe shoe running shoe")
        items.update(4, remark="merger wool socks shop runing")
        assert items.search("merger").count() == 1
        assert answers(client) == before and "remark" not in str(before)
        assert client.get("/v1/item/explain?q=merger").status_code == 404


@pytest.mark.parametrize("rows", [2, 300], ids=["single writes", "a bulk load"])
def test_another_tenant_changes_no_answer(url, rows):
    with zpage.connect(url) as db, mounted(url, Exposed("item", fields=VISIBLE, within=tenant_of)) as client:
        items = stock(db)
        before = answers(client)
        theirs = {"tenant": "b", "title": "Wool coat merger", "body": "runing shop running shoe", "remark": "shoe"}
        items.add_many(theirs | {"code": "", "price": 1} for _ in range(rows))
        assert answers(client) == before
        assert client.get("/v1/item/explain?q=merger").status_code == 404
        other = client.get("/v1/item/page?q=shoe&pageSize=1", headers={"x-who": "b"}).json()
        assert other["total"] == rows
        borrowed = client.get("/v1/item/page", params={"q": "shoe", "cursor": other["nextCursor"]}).json()
        assert borrowed["total"] == 3 and set(ids(borrowed["content"])) <= {1, 2, 3}


def test_with_every_search_field_hidden_q_is_as_if_there_were_none(db, server):
    stock(db)
    with mounted(server.url, Exposed("item", fields=["code"])) as client:
        page = client.get("/v1/item/page?q=b2").json()
        assert ids(page["content"]) == [2] and "scores" not in page
        assert client.get("/v1/item/page?q=shoe").json()["total"] == 0
        assert client.get("/v1/item/schema").json()["ranked"] is False
        assert "200 characters" in refusal(client.get("/v1/item/page", params={"q": "a" * 201}), 400)
    with mounted(server.url, Exposed("item", fields=["price"])) as client:
        assert refusal(client.get("/v1/item/page?q=shoe"), 400).startswith("q has nothing to search")
