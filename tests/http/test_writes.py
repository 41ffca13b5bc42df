"""Records in and out, with every value intact."""

import json
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Any
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

import zpage
from tests.http.apps import refusal
from tests.http.shop import PRODUCTS
from zpage.http.responses import reply
from zpage.present import jsonable

RECORDS = "/api/product/records"
JSON = {"content-type": "application/json"}
NEW = PRODUCTS[0] | {"id": None, "sku": "new", "price": 777}


def test_a_record_from_start_to_end(api, products):
    added = api.post(RECORDS, json=NEW)
    assert (added.status_code, added.json()) == (201, NEW | {"id": 138})
    assert api.get("/api/product/page?price=777").json()["content"] == [added.json()]
    assert api.patch(f"{RECORDS}/138", json={"note": "便宜"}).json() == NEW | {"id": 138, "note": "便宜"}
    assert api.put(f"{RECORDS}/138", json=added.json()).json() == api.get(f"{RECORDS}/138").json() == added.json()
    assert api.delete(f"{RECORDS}/138").status_code == 204
    assert products.get(138) is None
    assert "138" in refusal(api.delete(f"{RECORDS}/138"), 404)
    assert "138" in refusal(api.patch(f"{RECORDS}/138", json={}), 404)
    assert api.put(f"{RECORDS}/500", json=NEW).json()["id"] == 500


BAD = [
    (json.dumps(NEW | {"sku": "sku-002"}), 409, "sku"),
    (json.dumps(NEW | {"id": 2}), 409, "2"),
    (json.dumps(NEW | {"price": "cheap"}), 422, "price"),
    (json.dumps(NEW | {"price": None}), 422, "price"),
    (json.dumps(NEW | {"tags": [["a"]]}), 422, "tags"),
    (json.dumps(NEW | {"prise": 1}), 400, "prise"),
    (json.dumps(NEW | {"rating": float("nan")}), 400, "not JSON"),
    (json.dumps(NEW | {"name": "\ud800"}), 400, "not JSON"),
    ('{"price": 1e99999999999999999999}', 400, "range"),
    ('{"price": ' + "9" * 5000 + "}", 400, "not JSON"),
    ("[" * 10_000, 400, "not JSON"),
    ("[]", 400, "object"),
    ("", 400, "not JSON"),
    (b'{"name": "\xff"}', 400, "not JSON"),
    (json.dumps(NEW).encode("utf-16"), 400, "UTF-8"),
]


def test_a_bad_record_is_refused_and_changes_nothing(api, products):
    for body, status, named in BAD:
        assert named in refusal(api.post(RECORDS, content=body, headers=JSON), status), body
    assert "id" in refusal(api.put(f"{RECORDS}/1", json=NEW | {"id": 2}), 422)
    assert "Content-Type" in refusal(api.post(RECORDS, content=json.dumps(NEW)), 415)
    assert [jsonable(record) for record in products.where()] == PRODUCTS


def test_a_body_as_windows_saves_it(api, products):
    body = '{"note": "便宜",\r\n "price": 7.0}\r\n'.encode("utf-8-sig")
    assert api.patch(f"{RECORDS}/1", content=body, headers=JSON).json() == PRODUCTS[0] | {"note": "便宜", "price": 7}


def test_put_clears_a_field_that_is_newer_than_the_server(api, db):
    db.collection("note", {"text": str}).add({"text": "a"})
    assert api.get("/api/note/records/1").status_code == 200
    notes = db.collection("note", {"label": str | None})
    notes.update(1, label="old")
    assert api.put("/api/note/records/1", json={"text": "b"}).json() == {"id": 1, "text": "b", "label": None}
    assert notes.get(1)["label"] is None


def test_an_id_that_is_not_utf8_is_not_taken_for_another(api, db):
    notes = db.collection("note", {"id": str, "text": str})
    kept = notes.add({"id": "\ufffd", "text": "kept"})
    for method in ("GET", "PUT", "PATCH", "DELETE"):
        assert "UTF-8" in refusal(api.request(method, "/api/note/records/%B5", json={"text": "x"}), 400)
    assert api.get("/api/note/records/%EF%BF%BD").json() == kept


def test_every_kind_of_value_comes_back_as_it_went(api, db):
    kinds = {"big": int, "money": Decimal, "ratio": float, "on": bool, "day": date, "at": datetime, "blob": bytes}
    things = db.collection("thing", kinds | {"extra": Any})
    sent = {
        "id": str(2**63 - 1),
        "big": str(-(2**53)),
        "money": "0.10",
        "ratio": "-Infinity",
        "on": False,
        "day": "2024-02-29",
        "at": "2024-05-17T09:30:00+08:00",
        "blob": "_wD-",
        "extra": {"a": [1.5, None, 2**53 - 1]},
    }
    assert api.post("/api/thing/records", json=sent).json() == sent
    assert api.get("/api/thing/page").json()["content"] == [sent]
    assert (things.get(2**63 - 1)["blob"], things.get(2**63 - 1)["big"]) == (b"\xff\x00\xfe", -(2**53))

    record = f"/api/thing/records/{sent['id']}"
    exact = api.patch(record, content='{"money": 0.12345678901234567890123, "big": 9007199254740993.0}', headers=JSON)
    assert (exact.json()["money"], exact.json()["big"]) == ("0.12345678901234567890123", "9007199254740993")
    assert "base64" in refusal(api.patch(record, json={"blob": "not base64!"}), 422)


_SCALARS = st.one_of(
    st.integers(-(2**54), 2**54),
    st.sampled_from([2**53 - 1, 2**53, -(2**53), 10**15, 10**30]),
    st.floats(),
    st.text(),
    st.binary(),
    st.decimals(allow_nan=False),
    st.datetimes(),
)


@given(st.lists(_SCALARS, min_size=20))
def test_the_quick_encoder_agrees_with_the_thorough_one(values):
    for value in values:
        for content in ([value], [None, value], {"name": value}):
            assert json.loads(reply(content).body) == jsonable(content, quote_big_integers=True)


@pytest.mark.parametrize("id", ["a/b", "分页 ?#%", "a\n", "007", "page"])
def test_any_text_is_an_id(api, db, id):
    notes = db.collection("note", {"id": str, "text": Annotated[str, zpage.Tag]})
    notes.add({"id": "a", "text": "kept"})
    path = f"/api/note/records/{quote(id, safe='')}"
    assert api.put(path, json={"text": "x"}).json() == api.get(path).json() == {"id": id, "text": "x"}
    assert api.delete(path).status_code == 204
    assert list(notes.where()) == [{"id": "a", "text": "kept"}]


def test_json_that_another_program_wrote(api, db, server):
    db.collection("thing", {"extra": Any}).add({"extra": 1})
    server.client.hset("thing:1", "extra", '["\\ud800", NaN]')
    assert api.get("/api/thing/page").json()["content"] == [{"id": 1, "extra": ["\ufffd", "NaN"]}]


@pytest.mark.parametrize("method", ["PUT", "PATCH"])
def test_a_large_nested_integer_that_is_sent_back_stays_an_integer(api, db, method):
    things, extra = db.collection("thing", {"extra": Any}), {"ids": [2**53, -(2**60)], "text": str(2**54)}
    things.add({"extra": extra})
    shown = api.get("/api/thing/records/1").json()
    shown["extra"]["ids"].reverse()
    assert api.request(method, "/api/thing/records/1", json=shown).json() == shown
    assert things.get(1)["extra"] == extra | {"ids": [-(2**60), 2**53]}
