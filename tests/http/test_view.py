"""The route that the web page draws from, and what `q` finds among tags."""

import math
from collections import Counter
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Annotated

import pytest

from tests.http.shop import PRODUCTS, ids
from zpage import Sort, Tag
from zpage.http import queries
from zpage.http.view import MOST_BARS


def test_a_field_is_counted_without_its_own_filter(api, products):
    view = api.get("/api/product/view?colour__in=red&price__gte=20&tags__all=sale&pageSize=200").json()
    on_sale = [it for it in PRODUCTS if "sale" in it["tags"]]
    dear, red = [it for it in on_sale if it["price"] >= 20], [it for it in on_sale if it["colour"] == "red"]
    both = [it for it in dear if it in red]
    counts = {name: {it["value"]: it["count"] for it in found} for name, found in view["facets"].items()}
    assert (view["content"], view["total"], view["schema"]["total"]) == (both, len(both), len(PRODUCTS))
    assert counts["colour"] == Counter(it["colour"] for it in dear)
    assert counts["tags"] == Counter(tag for it in both for tag in it["tags"])
    prices = view["histograms"]["price"]
    assert prices["counts"] == [sum(edge <= it["price"] < edge + 2 for it in red) for edge in range(0, 60, 2)]
    assert sum(view["histograms"]["rating"]["counts"]) == sum(it["rating"] is not None for it in both)


@pytest.mark.parametrize(
    "values",
    [
        [7],
        [-43, 0, 1301],
        [2**60, 2**60 + 1, 2**60 + 90],
        [-(10**30), 10**30],
        [0.1, 0.3, 0.7, math.inf],
        [1.0, math.nextafter(1, 2)],
        [-1.7e308, 5e-324, 1.7e308],
        [Decimal("0.001"), Decimal("19.99")],
        [date.min, date.max],
        [date(2024, 2, 28), date(2024, 3, 1)],
        [datetime(2024, 1, 1, 0, 0, 0, 5), datetime(2024, 1, 1, 0, 0, 0, 9)],
        [datetime(1, 1, 2, tzinfo=UTC), datetime(9999, 12, 30, tzinfo=UTC)],
    ],
    ids=lambda values: str(values[0]),
)
def test_a_histogram_holds_every_value_and_each_bar_is_a_filter(api, db, values):
    db.collection("thing", {"x": Annotated[type(values[0]), Sort]}).add_many({"x": value} for value in values)
    found = api.get("/api/thing/view").json()["histograms"]["x"]
    edges, counts = found["edges"], found["counts"]
    assert len(edges) <= MOST_BARS
    assert sum(counts) == len(values)
    for at in (at for at, count in enumerate(counts) if count):
        bounds = dict(zip(("x__gte", "x__lt"), edges[at:], strict=False))
        assert api.get("/api/thing/page", params=bounds).json()["total"] == counts[at]


def test_q_finds_the_start_of_any_word_of_a_tag(api, db, monkeypatch):
    values = ["São Paulo", "iPhone 15", "male", "female", "北京市", "wi-fi"]
    db.collection("thing", {"tag": Annotated[str, Tag]}).add_many({"tag": value} for value in values)

    def found(q):
        return [values[id - 1] for id in ids(api.get("/api/thing/page", params={"q": q}).json()["content"])]

    for q, value in [("paulo SAO", 0), ("ipho", 1), ("15", 1), ("male", 2), ("京", 4), ("fi", 5)]:
        assert found(q) == [values[value]]
    assert found("phone") == found("sao 15") == []
    monkeypatch.setattr(queries, "MOST_TAG_VALUES", len(values) - 1)
    assert (found("são paulo"), found("paulo")) == (["São Paulo"], [])
