"""The route that streams every match."""

import csv
import io
import json
from typing import Annotated

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

import zpage
from tests.http.apps import client_of, refusal, whole_app
from tests.http.shop import PRODUCTS
from zpage.files import export_lines
from zpage.http import Exposed, router


@pytest.mark.parametrize("format", ["csv", "jsonl"])
def test_it_is_the_file_that_zpage_export_writes(api, db, format):
    things = db.collection("thing", {"n": Annotated[int, zpage.Sort], "text": str, "extra": dict})
    things.add_many({"n": n % 97, "text": f'=1+{n}\n"é"', "extra": {"a": [n]}} for n in range(1300))
    response = api.get(f"/api/thing/export?n__gte=3&sort=-n&format={format}")
    assert response.text == "".join(export_lines(things.where(n__gte=3).order_by("-n"), format))
    assert response.headers["content-disposition"] == f"attachment; filename*=UTF-8''thing.{format}"
    assert "content-length" not in response.headers


def test_a_bad_query_or_no_token_gets_no_file(api, products, server):
    assert "note" in refusal(api.get("/api/product/export?sort=note"), 400)
    assert api.get("/api/product/export?colour=pink&only=sku").text == "sku\r\n"
    with client_of(whole_app(server.url, token="s3cret")) as guarded:
        refusal(guarded.get("/api/product/export"), 401)


def test_it_has_only_visible_fields_and_records(products, server):
    app = FastAPI()
    exposed = Exposed("product", fields=["name", "price"], within=lambda: zpage.Q(colour="red"))
    app.include_router(router(zpage.asyncio.connect(server.url), exposed))
    red = [{name: it[name] for name in ("id", "name", "price")} for it in PRODUCTS if it["colour"] == "red"]
    with TestClient(app) as client:
        assert list(map(json.loads, client.get("/product/export?format=jsonl").iter_lines())) == red
        assert next(csv.reader(io.StringIO(client.get("/product/export").text))) == ["id", "name", "price"]
        for query in ("only=sku", "sort=added", "colour=blue"):
            assert "has no field" in refusal(client.get(f"/product/export?{query}"), 400)
        assert client.get("/product/view").status_code == 404
