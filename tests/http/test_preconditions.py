"""ETags, and the requests that depend on them."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import httpx
import pytest
from fastapi import FastAPI
from pydantic import BaseModel

import zpage
from tests.http.apps import client_of, listening, refusal, whole_app
from zpage.http import Exposed, router

ONE, NONE = "/api/note/records/1", "/api/note/records/9"
WRITES = ["PUT", "PATCH", "DELETE"]


class Note(BaseModel):
    id: int | None = None
    n: int = 0
    extra: dict[str, int] = {}
    team: Annotated[str, zpage.Tag] = "a"
    pin: int = 1234


def mounted_app(url):
    shown = ["n", "extra"]
    exposed = Exposed(
        "note", Note, fields=shown, writable=["id", *shown], deletable=True, within=lambda: zpage.Q(team="a")
    )
    app = FastAPI()
    app.include_router(router(zpage.asyncio.connect(url), exposed), prefix="/api")
    return app


@pytest.fixture
def notes(db):
    notes = db.collection("note", Note)
    notes.add(Note())
    return notes


@pytest.fixture(params=["served", "mounted"])
def app(request, server, notes):
    return whole_app(server.url, write=True) if request.param == "served" else mounted_app(server.url)


@pytest.fixture
def client(app):
    with client_of(app) as client:
        yield client


def send(client, method, path=ONE, n=5, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return client.request(method, path, json={"n": n, "extra": {}}, headers=headers)


def test_the_tag_follows_the_record(client, notes):
    first = client.get(ONE).headers["etag"]
    assert client.get(ONE).headers["etag"] == first
    notes.update(1, extra={"a": 1})
    assert client.get(ONE).headers["etag"] != first
    for n, (method, path) in enumerate([("PUT", ONE), ("PATCH", ONE), ("PUT", NONE), ("POST", "/api/note/records")]):
        written = send(client, method, path, n)
        assert written.headers["etag"] == client.get(f"/api/note/records/{written.json()['id']}").headers["etag"]


def test_a_conditional_get(client):
    tag = client.get(ONE).headers["etag"]
    for header in (tag, f"W/{tag}", f'"a,b" , {tag},', "*"):
        answer = client.get(ONE, headers={"if-none-match": header})
        assert (answer.status_code, answer.content, answer.headers["etag"]) == (304, b"", tag)
    assert client.get(ONE, headers=[("if-none-match", '"a"'), ("if-none-match", tag)]).status_code == 304
    assert client.get(ONE, headers={"if-none-match": '"*"', "if-match": tag}).status_code == 200
    assert "If-Match" in refusal(client.get(ONE, headers={"if-match": '"old"', "if-none-match": tag}), 412)
    assert client.get(NONE, headers={"if-match": "*"}).status_code == 404


@pytest.mark.parametrize("method", WRITES)
def test_a_write_whose_precondition_fails_changes_nothing(client, notes, method):
    tag = client.get(ONE).headers["etag"]
    for header in ('"old"', f"W/{tag}", tag.strip('"'), '"*"', ""):
        assert "If-Match" in refusal(send(client, method, if_match=header), 412), header
    for header in ("*", tag, f'"old", W/{tag}'):
        assert "If-None-Match" in refusal(send(client, method, if_none_match=header), 412), header
    assert "quotes" in refusal(send(client, method, if_none_match=tag.strip('"')), 400)
    assert send(client, method, if_match=tag, if_none_match=tag).status_code == 412
    assert list(notes.where()) == [Note(id=1)]


@pytest.mark.parametrize("method", WRITES)
def test_a_write_whose_precondition_holds_is_made(client, notes, method):
    tag = client.get(ONE).headers["etag"]
    for headers in ({"if_match": f'"old", {tag}'}, {"if_match": "*"}, {"if_none_match": '"old"'}):
        assert send(client, method, **headers).is_success
        assert notes.get(1) == (None if method == "DELETE" else Note(id=1, n=5))
        notes.put(Note(id=1))


def test_a_record_that_does_not_exist(client, notes):
    for header in ("*", '"old"'):
        assert [send(client, method, NONE, if_match=header).status_code for method in WRITES] == [412, 404, 404]
        assert notes.get(9) is None
        assert send(client, "PUT", NONE, if_none_match=header).status_code == 200
        assert notes.delete(9)


def test_hidden_fields_and_other_tenants_play_no_part(server, notes):
    notes.add(Note(id=9, team="b"))
    with client_of(mounted_app(server.url)) as client:
        tag = client.get(ONE).headers["etag"]
        notes.update(1, pin=9999)
        assert client.get(ONE).headers["etag"] == tag
        assert send(client, "PUT", if_match=tag).status_code == 200
        assert [send(client, method, NONE, if_match="*").status_code for method in WRITES] == [412, 404, 404]
        assert send(client, "PUT", NONE, if_none_match="*").status_code == 409
    assert list(notes.where()) == [Note(id=1, n=5, pin=9999), Note(id=9, team="b")]


def test_racing_clients_lose_no_change(app, notes):
    start = threading.Barrier(4)

    def work(url, method):
        with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
            start.wait()
            added = [id for id in range(10, 20) if send(client, "PUT", f"{ONE}{id}", if_none_match="*").is_success]
            for _ in range(10):
                status = 412
                while status == 412:
                    read = client.get(ONE)
                    status = send(client, method, n=read.json()["n"] + 1, if_match=read.headers["etag"]).status_code
                assert status == 200
            return added

    with listening(app) as url, ThreadPoolExecutor(4) as pool:
        added = [id for ids in pool.map(work, [url] * 4, ["PUT", "PATCH"] * 2) for id in ids]
    assert (notes.get(1).n, sorted(added)) == (40, list(range(10, 20)))


WITH_SETS = """
import sys, fastapi, fastapi.testclient, pydantic, zpage, zpage.http
Part = pydantic.create_model("Part", tags=set[str])
Bag = pydantic.create_model("Bag", id=int, tags=set[str], parts=list[Part])
zpage.connect(sys.argv[1]).collection("bag", Bag).put(Bag(id=1, tags={*"abcdefg"}, parts=[Part(tags={*"abcdefg"})]))
app = fastapi.FastAPI()
exposed = zpage.http.Exposed("bag", Bag, fields=["tags", "parts"])
app.include_router(zpage.http.router(zpage.asyncio.connect(sys.argv[1]), exposed))
print(fastapi.testclient.TestClient(app).get("/bag/records/1").headers["etag"])
"""


def test_every_worker_gives_a_record_with_sets_the_same_tag(server):
    command = [sys.executable, "-c", WITH_SETS, server.url]
    first, second = (subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": seed}) for seed in "12")
    assert first == second


def test_pages_of_another_origin_can_use_the_headers(server, notes):
    origin = {"origin": "http://localhost:5173"}
    with client_of(whole_app(server.url, write=True, origins=list(origin.values()))) as client:
        asked = {"access-control-request-method": "PUT", "access-control-request-headers": "if-match, if-none-match"}
        assert client.options(ONE, headers=origin | asked).status_code == 200
        assert "etag" in client.get(ONE, headers=origin).headers["access-control-expose-headers"]


def test_openapi_has_the_headers(client):
    paths = client.get("/openapi.json").json()["paths"]
    record = paths["/api/note/records/{id}"]
    for operation in record.values():
        assert {it["name"] for it in operation["parameters"] if it["in"] == "header"} == {"If-Match", "If-None-Match"}
        assert "412" in operation["responses"]
    assert all("ETag" in record["get"]["responses"][status]["headers"] for status in ("200", "304"))
    assert "ETag" in paths["/api/note/records"]["post"]["responses"]["201"]["headers"]


def test_only_if_takes_a_function_of_the_record(either_db):
    notes = either_db.collection("note", Note)
    notes.add(Note(extra={"a": 1}))
    for write in (notes.delete, notes.update, lambda id, **condition: notes.put(Note(id=id), **condition)):
        with pytest.raises(zpage.Conflict, match="only_if is false"):
            write(1, only_if=lambda note: not note.extra)
    assert notes.increment(1, "n", only_if=lambda note: note.extra["a"] == 1) == 1


def test_a_record_that_changes_or_goes_after_the_function_saw_it(notes):
    with pytest.raises(zpage.Conflict):
        notes.update(1, pin=0, only_if=lambda note: note.n == 0 and notes.increment(1, "n"))
    assert notes.get(1) == Note(id=1, n=1)
    with pytest.raises(zpage.Conflict):
        notes.put(Note(id=1), only_if=lambda note: notes.delete(1))
    assert notes.get(1) is None
