"""The aggregate route: its answers, its bounds, and what it keeps to itself."""

from collections import Counter

import pytest

import zpage
from tests.http.apps import refusal
from tests.http.shop import PRODUCTS
from tests.http.test_exposure import ORDERS, Order, exposed_orders, mounted


def test_groups_buckets_order_and_limit(api, products):
    asked = "groupBy=price:width=20&aggregate=n=count&aggregate=sum:price&tags=sale&sort=-price&limit=2"
    prices = [it["price"] for it in PRODUCTS if "sale" in it["tags"]]
    bands = {low: [price for price in prices if low <= price < low + 20] for low in (40, 20)}
    assert api.get(f"/api/product/aggregate?{asked}").json() == {
        "groups": [{"price": low, "n": len(band), "sum:price": sum(band)} for low, band in bands.items()],
        "hasMore": True,
    }
    months = Counter(it["added"][:7] + "-01T00:00:00Z" for it in PRODUCTS)
    found = api.get("/api/product/aggregate?groupBy=added:month@UTC").json()["groups"]
    assert found == [{"added": month, "count": months[month]} for month in sorted(months)]
    found = api.get("/api/product/aggregate?aggregate=top=percentile:price:100").json()
    assert found == {"groups": [{"top": max(it["price"] for it in PRODUCTS)}], "hasMore": False}
    [band] = api.get("/api/product/facets?facet=price:edges=0,30&limit=1").json()["facets"]["price:edges=0,30"]
    assert band == {"value": 0, "count": sum(it["price"] < 30 for it in PRODUCTS)}


def test_bad_and_boundless_requests_are_refused(api, products, monkeypatch):
    monkeypatch.setattr("zpage.http.queries.MOST_GROUPS", 100)
    monkeypatch.setattr("zpage.http.queries.MOST_VALUES", 100)
    for asked, reason in {
        "groupBy=sku": "more than 100 groups",
        "aggregate=percentile:price:50": "over 100 values",
        "aggregate=percentile:price:50&groupBy=tags&id=1": "holds a list",
        "aggregate=percentile:price": "percentile:FIELD:95",
        "aggregate=median:price": "Cannot read",
        "aggregate=limit=count": "taken",
        "aggregate=sum:colour": "not a number",
        "groupBy=added:width=PT1S": "more than 1,000,000",
        "groupBy=added:hour@Mars": "not a time zone",
        "groupBy=price:width=wide": "A width is",
        "groupBy=colour&sort=price": "Cannot order",
        "limit=10001": "limit",
    }.items():
        assert reason in refusal(api.get(f"/api/product/aggregate?{asked}"), 400), asked


@pytest.fixture
def shop(server):
    with zpage.connect(server.url) as db:
        db.collection("order", Order).add_many(ORDERS)
    with mounted(server.url, exposed_orders()) as client:
        yield client


def test_hidden_fields_and_other_tenants_do_not_show(shop):
    found = shop.get("/v1/order/aggregate?groupBy=state&aggregate=ids=sum:id").json()
    assert found["groups"] == [{"state": "new", "ids": 2 + 4 + 6 + 8}]
    asks = ["groupBy={}", "groupBy={}:width=1", "aggregate=max:{}", "aggregate=count:{}", "sort={}", "{}=1"]
    for ask in [*asks, "aggregate=percentile:{}:50"]:
        hidden, unknown = (
            refusal(shop.get(f"/v1/order/aggregate?{ask.format(it)}"), 400) for it in ("margin", "mxrgin")
        )
        assert hidden.replace("margin", "mxrgin") == unknown, ask
    for ask in ("groupBy=", "groupBy=:hour", "aggregate=percentile::50", "aggregate=percentile:50", "aggregate=sum:"):
        assert "margin" not in refusal(shop.get(f"/v1/order/aggregate?{ask}"), 400), ask
