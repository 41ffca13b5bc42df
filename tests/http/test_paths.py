"""Paths in URLs. A hidden field hides its paths."""

import json
from typing import Annotated

import pytest
from fastapi import FastAPI

import zpage
from tests.core.test_nested import Order, fill
from tests.core.test_spellings import Person
from tests.http.apps import client_of, refusal
from zpage.http import Exposed, router


def exposing(server, exposed):
    app = FastAPI()
    app.include_router(router(zpage.asyncio.connect(server.url), exposed), prefix="/api")
    return client_of(app)


def ids(response):
    assert response.status_code == 200, response.text
    return [record["id"] for record in response.json()["content"]]


@pytest.mark.parametrize("dot", [".", "__"])
def test_paths_in_urls(db, api, dot):
    fill(db)
    assert ids(api.get(f"/api/order/records?address{dot}city=Oslo&lines{dot}sku__in=A-1,x")) == [1]
    assert ids(api.get(f"/api/order/records?sort=-address{dot}floor&exclude=lines{dot}sku=B-2")) == [2, 3]
    facets = api.get(f"/api/order/facets?facet=lines{dot}sku&max=address{dot}floor").json()
    assert facets["facets"][f"lines{dot}sku"][0] == {"value": "A-1", "count": 2}
    assert facets["max"] == {f"address{dot}floor": 10}


def test_the_schema_and_openapi_know_the_paths(db, api):
    fill(db)
    paths = {path["name"]: path for path in api.get("/api/order/schema").json()["paths"]}
    assert [paths["lines.sku"][key] for key in ("parent", "many", "markers")] == ["lines", True, ["Tag"]]
    document = api.get("/openapi.json").json()
    names = {it["name"] for it in document["paths"]["/api/order/records"]["get"]["parameters"]}
    assert {"address__city", "address__floor__gte", "lines__sku__all"} <= names
    assert list(document["components"]["schemas"]["order.Record"]["properties"]) == ["id", "address", "lines"]


@pytest.mark.parametrize("dot", [".", "__"])
def test_a_hidden_field_hides_its_paths(db, server, dot):
    fill(db)
    with exposing(server, Exposed("order", Order, fields=["address"])) as api:
        assert ids(api.get(f"/api/order/records?address{dot}city=Oslo")) == [1]
        assert ids(api.get("/api/order/records?q=shoes")) == []
        assert "lines" not in api.get("/api/order/schema").text
        for ask in ("records?{}=A-1", "records?{}__in=A-1", "records?sort={}", "records?only={}", "facets?facet={}"):
            hidden, absent = (
                refusal(api.get("/api/order/" + ask.format(f"{it}{dot}sku")), 400) for it in ("lines", "limes")
            )
            assert hidden == absent.replace("limes", "lines")


def test_another_spelling_does_not_reach_a_hidden_field(db, server):
    tag = Annotated[str, zpage.Tag]
    db.collection("thing", {"pay": tag, "pay.rate": tag}).add({"pay": "a", "pay.rate": "b"})
    assert db.collection("thing").where(pay__rate="b").count() == 1
    with exposing(server, Exposed("thing", fields=["pay"])) as api:
        hidden, absent = (refusal(api.get(f"/api/thing/records?pay__{it}=b"), 400) for it in ("rate", "date"))
        assert hidden == absent.replace("date", "rate")


def test_a_record_and_a_page_key_a_nested_model_alike(db, server):
    home = {"postalCode": "0150", "homeKind": "home"}
    server.client.hset("user:1", "mainHome", json.dumps(home))
    db.collection("user", Person, adopt=True)
    with exposing(server, Exposed("user", Person, fields=["main_home"])) as api:
        page = api.get("/api/user/records?main_home__postal_code=0150").json()["content"]
        assert page == [api.get("/api/user/records/1").json()] == [{"id": 1, "main_home": home}]
