"""/health, /metrics and a collection's /stats."""

from fastapi import FastAPI
from prometheus_client.parser import text_string_to_metric_families

import zpage
from tests.http.apps import client_of, whole_app
from tests.servers import Server
from zpage.http import Exposed, router
from zpage.wire.effects import Sleep

REQUESTS = "zpage_http_request_duration_seconds_count"


def samples(text):
    families = text_string_to_metric_families(text)
    return {
        (it.name, *(it.labels[key] for key in sorted(it.labels))): it.value for each in families for it in each.samples
    }


def test_metrics_count_requests_by_route_and_rows_by_collection(api, products):
    for path in ["product/page", "product/page?colour=secret", "secret/page", "product/records/1"]:
        api.get(f"/api/{path}")
    api.get("/secret")
    api.request("SECRET", "/api/product/page")
    text = api.get("/metrics").text
    found = samples(text)
    assert found[REQUESTS, "GET", "/api/{collection}/page", "200"] == 2
    assert found[REQUESTS, "GET", "/api/{collection}/page", "404"] == 1
    assert found[REQUESTS, "GET", "/api/{collection}/records/{id}", "200"] == 1
    assert (found["zpage_up",], found["zpage_collection_rows", "product"]) == (1, products.where().count())
    assert "secret" not in text.lower()


def test_only_health_needs_no_token_and_both_notice_a_dead_server(program, monkeypatch):
    monkeypatch.setattr("zpage.wire.link.RESTART_SECONDS", 0.01)
    with Server(program) as server, client_of(whole_app(server.url, ["shown"], token="t"), "10.0.0.1") as client:
        for name in ("shown", "other"):
            zpage.connect(server.url).collection(name, {"text": str})
        token = {"authorization": "Bearer t"}
        assert (client.get("/health").json(), client.get("/metrics").status_code) == ({"status": "ok"}, 401)
        assert [key[1] for key in samples(client.get("/metrics", headers=token).text) if "rows" in key[0]] == ["shown"]
        server.kill()
        down = client.get("/health")
        assert (down.status_code, down.json()) == (503, {"status": "unavailable"})
        assert samples(client.get("/metrics", headers=token).text)["zpage_up",] == 0


def test_a_long_catch_up_is_no_outage(server, monkeypatch):
    server.client.hset("thing:1", "text", "a")
    zpage.connect(server.url, follow=False).collection("thing", {"text": str}, adopt=True)
    monkeypatch.setattr("zpage.repair.sweeps.Sweep.step", lambda *_, **__: (yield Sleep(0.01)))
    with client_of(whole_app(server.url)) as client:
        found = samples(client.get("/metrics").text)
    assert (found["zpage_up",], found["zpage_collection_rows", "thing"]) == (1, 1)


def test_stats_are_served_only_where_no_field_is_hidden(api, products, server):
    shown, stats = api.get("/api/product/stats").json(), products.stats()
    assert (shown["rows"], shown["recordBytes"]) == (stats.rows, stats.record_bytes)
    assert [(tuple(it["fields"]), it["bytes"]) for it in shown["indexes"]] == [
        (it.fields, it.bytes) for it in stats.indexes
    ]
    app = FastAPI()
    app.include_router(router(zpage.asyncio.connect(server.url), Exposed("product", fields=["name"])))
    with client_of(app) as client:
        assert client.get("/product/stats").status_code == 404
