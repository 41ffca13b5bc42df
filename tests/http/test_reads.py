"""Pages, cursors, facets and schemas, against the same questions put to a Python list."""

from collections import Counter
from typing import Annotated

import pytest

import zpage
from tests.http.apps import client_of, refusal, whole_app
from tests.http.shop import FIELDS, PRODUCTS, ids, ids_where, stock

PAGE = "/api/product/page"


def test_a_record_that_does_not_fit_is_counted_and_explained(api, products, server):
    server.client.hset("product:1", "price", "12,50")
    page = api.get(PAGE).json()
    assert (page["content"], page["total"], page["leftOut"]) == (PRODUCTS[1:10], 137, 1)
    response = api.get("/api/product/records/1")
    assert response.status_code == 422 and "price" in response.text and "12,50" in response.text


def test_the_page_object(api, products):
    response = api.get(PAGE)
    page = response.json()
    assert page.pop("nextCursor")
    assert page == {
        "total": 137,
        "content": PRODUCTS[:10],
        "pageIndex": 0,
        "pageSize": 10,
        "totalPage": 14,
        "hasNext": True,
        "hasPrevious": False,
        "curPageSize": 10,
        "leftOut": 0,
    }
    assert float(response.headers["server-timing"].removeprefix("zpage;dur=")) > 0
    assert api.get("/api/product/records").json()["content"] == PRODUCTS[:10]


@pytest.mark.parametrize(("index", "rows"), [(13, 7), (14, 0), (10**12, 0)])
def test_the_end(api, products, index, rows):
    page = api.get(PAGE, params={"pageIndex": index}).json()
    assert (page["total"], page["curPageSize"], page["hasNext"], page["pageIndex"]) == (137, rows, False, index)


FILTERS = {
    "colour=red": lambda it: it["colour"] == "red",
    "colour=": lambda it: it["colour"] == "",
    'colour__in=blue,"dark, ""warm"" red"': lambda it: it["colour"] in ("blue", 'dark, "warm" red'),
    "tags=new&tags=sale": lambda it: {"new", "sale"} <= set(it["tags"]),
    "tags__all=gift,sale": lambda it: {"gift", "sale"} <= set(it["tags"]),
    "price__gt=10&price__lte=20": lambda it: 10 < it["price"] <= 20,
    "price__gte=10&price__lt=20": lambda it: 10 <= it["price"] < 20,
    "rating__isnull=true": lambda it: it["rating"] is None,
    "added__gte=2024-05-20T08:00%2B08:00": lambda it: it["added"] >= "2024-05-20",
    "sku=sku-007": lambda it: it["id"] == 7,
    "name__startswith=NOTE": lambda it: it["name"].startswith("note"),
    "name__contains=页": lambda it: "页" in it["name"],
    "name__contains=%25 off *": lambda it: "% off" in it["name"],
    "name__words=brulee creme": lambda it: "Crème" in it["name"],
    "exclude=rating__gte=3&exclude=colour=red": lambda it: (it["rating"] or 0) < 3 and it["colour"] != "red",
    "q=分页": lambda it: "分页" in it["name"],
    "q=NOTE+Green": lambda it: "note" in it["name"].lower() and it["colour"] == "green",
    "q=blue": lambda it: "Blue" in it["name"] or it["colour"] == "blue",
    'q=Dark,  "WARM" red': lambda it: it["colour"] == 'dark, "warm" red',
    "q=&sort=&only=&cursor=": lambda it: True,
}


def test_every_lookup(api, products):
    for query, holds in FILTERS.items():
        page, expected = api.get(f"{PAGE}?pageSize=200&{query}").json(), ids_where(holds)
        assert expected and (ids(page["content"]), page["total"]) == (expected, len(expected)), query


@pytest.mark.parametrize("sort", ["sort=-price,added", "sort=-price&sort=added"])
def test_sorts(api, products, sort):
    expected = sorted(PRODUCTS, key=lambda it: (-it["price"], it["added"], it["id"]))
    assert api.get(f"{PAGE}?{sort}&pageIndex=5").json()["content"] == expected[50:60]


def test_only(api, products):
    assert api.get(f"{PAGE}?only=sku,id&pageSize=1").json()["content"] == [{"sku": "sku-001", "id": 1}]


def walk(client, query):
    page = {"nextCursor": "", "hasNext": True}
    while page["hasNext"]:
        page = client.get(f"{PAGE}?{query}&pageSize=30&cursor={page['nextCursor']}").json()
        yield from ids(page["content"])


def test_a_cursor_gives_each_row_once_while_others_delete(api, products):
    seen = []
    for id in walk(api, "sort=price"):
        seen.append(id)
        products.delete(id)
    assert seen == ids(sorted(PRODUCTS, key=lambda it: it["price"]))


def test_facets_and_aggregates(api, products):
    cheap = [it for it in PRODUCTS if it["price"] < 30]
    prices = [it["price"] for it in cheap]
    query = "price__lt=30&facet=tags&facet=colour&limit=3&sum=price&avg=price&min=added&max=price"
    found = api.get(f"/api/product/facets?{query}").json()

    def top(values):
        ranked = sorted(Counter(values).items(), key=lambda pair: (-pair[1], pair[0]))
        return [{"value": value, "count": count} for value, count in ranked[:3]]

    assert found == {
        "total": len(cheap),
        "facets": {"tags": top(tag for it in cheap for tag in it["tags"]), "colour": top(it["colour"] for it in cheap)},
        "sum": {"price": sum(prices)},
        "avg": {"price": sum(prices) / len(prices)},
        "min": {"added": min(it["added"] for it in cheap)},
        "max": {"price": max(prices)},
    }


def test_schema_and_explanation(api, products):
    listed = api.get("/api/collections").json()
    assert listed.pop("url") == f"redis://{listed.pop('server')}"
    assert listed == {"collections": ["product"], "keyspace": True}
    schema = api.get("/api/product/schema").json()
    fields = {field["name"]: field for field in schema["fields"]}
    assert (list(fields), schema["total"]) == (list(FIELDS), 137)
    assert (fields["tags"]["many"], fields["tags"]["lookups"]) == (True, ["eq", "in", "all", "isnull"])
    assert (fields["note"]["lookups"], fields["note"]["sortable"]) == ([], False)
    steps = api.get("/api/product/explain?colour=red").json()["steps"]
    assert steps[0]["rows"] == len(ids_where(lambda it: it["colour"] == "red"))


BAD = {
    "page?pageIndex=-1": "pageIndex",
    "page?pageIndex=x": "pageIndex",
    "page?pageIndex=" + "9" * 5000: "pageIndex",
    "page?pageIndex=1&pageIndex=2": "pageIndex",
    "page?pageSize=0": "pageSize",
    "page?pageSize=1001": "pageSize",
    "page?pagesize=5": "pagesize",
    "page?lookups=5": "lookups",
    "page?colur=red": "Did you mean colour",
    "page?price__near=5": "near on price",
    "page?price__about=5": "price__about",
    "page?price__gte=cheap": "price__gte",
    "page?price=nan": "price",
    "page?added__gte=2024-05-01T00:00": "time zone",
    "page?note=x": "zpage.Tag",
    'page?colour__in="red': "colour__in",
    "page?sort=prize": "sort",
    "page?sort=note": "sort",
    "page?sort=a%0Ab": "sort",
    "page?only=prize": "only",
    "page?cursor=abc": "cursor",
    "page?cursor=分": "cursor",
    "page?cursor=abc&pageIndex=1": "cursor",
    "page?exclude=colour": "exclude",
    "page?q=" + "x" * 201: "q",
    "page?colour=%FF": "UTF-8",
    "page?" + "tags=a&" * 201: "200 parameters",
    "facets?facet=note": "facet",
    "facets?sum=colour": "sum",
    "facets?limit=0": "limit",
    "records/1?pageSize=1": "pageSize",
}


def test_a_bad_parameter_is_named(api, products):
    for query, named in BAD.items():
        assert named in refusal(api.get(f"/api/product/{query}"), 400), query


def test_what_is_not_there(api, products):
    assert "Did you mean product" in refusal(api.get("/api/produce/page"), 404)
    assert refusal(api.get("/api/a%20b%00/page"), 404)
    assert "999" in refusal(api.get("/api/product/records/999"), 404)
    assert "id" in refusal(api.get("/api/product/records/x"), 422)


def test_fields_and_collections_named_like_parameters_and_routes(api, db):
    keys = db.collection("keys", {"sort": Annotated[int, zpage.Sort], "a, b": Annotated[int, zpage.Sort]})
    keys.add_many({"sort": n % 2, "a, b": n} for n in range(4))
    assert ids(api.get('/api/keys/page?sort__eq=1&sort="-a, b"').json()["content"]) == [4, 2]


def test_a_schema_that_changes_under_the_server(api, db, products):
    assert api.get(PAGE).status_code == 200
    db.collection("product", {"stock": Annotated[int | None, zpage.Sort]}).update(3, stock=5)
    assert ids(api.get(f"{PAGE}?stock=5").json()["content"]) == [3]
    db.collection("product", {"size": int | None})
    assert api.patch("/api/product/records/3", json={"size": 2}).json()["size"] == 2
    db.drop("product")
    assert refusal(api.get(PAGE), 404)
    db.collection("product", {"id": str, "other": str}).add({"id": "a", "other": "x"})
    assert api.get(PAGE).json()["content"] == [{"id": "a", "other": "x"}]


def test_on_a_cluster(cluster):
    with zpage.connect(cluster.url) as db, client_of(whole_app(cluster.url, write=True)) as api:
        stock(db)
        test_every_lookup(api, None)
        test_sorts(api, None, "sort=-price,added")
        test_facets_and_aggregates(api, None)
        test_schema_and_explanation(api, None)
        assert list(walk(api, "sort=-id")) == ids(PRODUCTS)[::-1]
        assert api.patch("/api/product/records/5", json={"price": 99}).json() == PRODUCTS[4] | {"price": 99}
        assert api.get("/api/ttl?prefix=product:").json()["keys"] == 137
