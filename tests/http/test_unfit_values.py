"""Records in which another program has left a value that does not fit."""

from typing import Annotated

import pytest
from fastapi import FastAPI

import zpage
from tests.http.apps import client_of, refusal
from zpage.http import Exposed, router

PEN = "/api/ware/records/1"


@pytest.fixture
def wares(db, server):
    wares = db.collection("ware", {"name": Annotated[str, zpage.Tag], "price": float | None})
    wares.add({"name": "pen", "price": 3})
    server.client.hset("ware:1", "price", "12,50")
    wares.sync()
    return wares


@pytest.fixture
def exposed(server, wares):
    app = FastAPI()
    ware = Exposed("ware", fields=["name"], writable=["name"])
    app.include_router(router(zpage.asyncio.connect(server.url), ware), prefix="/api")
    with client_of(app) as client:
        yield client


@pytest.mark.parametrize(("client", "method"), [("api", "PATCH"), ("exposed", "PATCH"), ("exposed", "PUT")])
def test_a_change_that_was_made_is_answered_as_a_success(request, server, wares, client, method):
    answer = request.getfixturevalue(client).request(method, PEN, json={"name": "quill"})
    assert (answer.status_code, answer.content) == (204, b"")
    assert server.client.hmget("ware:1", "name", "price") == [b"quill", b"12,50"]


def test_a_refused_export_does_not_ask_to_be_repeated(api, wares):
    answer = api.get("/api/ware/export?format=csv")
    assert "12,50" in refusal(answer, 422)
    assert "retry-after" not in answer.headers


def test_a_record_that_cannot_be_read_still_exists(api, server, wares):
    exists = {"If-Match": "*"}
    assert api.put(PEN, json={"name": "pen", "price": 12.5}, headers=exists).json()["price"] == 12.5
    server.client.hset("ware:1", "price", "12,50")
    assert api.delete(PEN, headers=exists).status_code == 204
    refusal(api.delete(PEN, headers=exists), 404)
    refusal(api.patch(PEN, json={"name": "pen"}, headers=exists), 404)
    refusal(api.put(PEN, json={"name": "pen"}, headers=exists), 412)
    assert wares.get(1) is None
