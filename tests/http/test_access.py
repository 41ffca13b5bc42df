"""Who is answered. No socket is opened here: the names and addresses are only text in a request."""

import pytest

import zpage
from tests.http.apps import client_of, refusal, whole_app
from tests.http.shop import PRODUCTS, stock
from tests.servers import Server
from zpage.http import Access

PAGE = "/api/product/page"
TOKEN = {"authorization": "Bearer s3cret"}


def test_it_is_read_only_by_default(server, products):
    with client_of(whole_app(server.url)) as api:
        for method, path in [("POST", ""), ("PUT", "/1"), ("PATCH", "/1"), ("DELETE", "/1")]:
            assert "--write" in refusal(api.request(method, f"/api/product/records{path}", json={"price": 1}), 405)
        assert api.get(f"{PAGE}?pageSize=200").json()["content"] == PRODUCTS
        assert {method for path in api.get("/openapi.json").json()["paths"].values() for method in path} == {"get"}


def test_a_foreign_host_is_refused(api, products):
    for host in ("localhost", "LOCALHOST.:1", "127.0.0.1:8000", "[::1]:8000"):
        assert api.get(PAGE, headers={"host": host}).status_code == 200
    foreign = ["evil.example", "localhost.evil.example", "127.0.0.1.evil.example", "localhost:1@evil.example"]
    for host in (*foreign, "192.0.2.1", "0.0.0.0", "[::1", ""):
        for path in (PAGE, "/", "/static/main.js"):
            assert "Host" in refusal(api.get(path, headers={"host": host}), 403), host


def test_a_foreign_origin_is_refused(api, products):
    assert api.get(PAGE, headers={"origin": "http://localhost:8000"}).status_code == 200
    for origin in ("http://evil.example", "http://localhost:3000", "http://localhost:8000.evil.example", "null"):
        assert "Origin" in refusal(api.delete("/api/product/records/1", headers={"origin": origin}), 403)
        assert "access-control-allow-origin" not in api.get(PAGE, headers={"origin": origin}).headers
    assert refusal(api.get(PAGE, headers={"sec-fetch-site": "cross-site", "sec-fetch-dest": "image"}), 403)
    assert api.get("/", headers={"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}).status_code == 200
    assert products.get(1)


def test_an_allowed_origin_and_host(server, products):
    origin = {"origin": "http://localhost:5173"}
    app = whole_app(server.url, write=True, token="s3cret", origins=[origin["origin"]], hosts=["Data.example."])
    with client_of(app) as api:
        asks = {
            "access-control-request-method": "PATCH",
            "access-control-request-headers": "authorization,content-type",
        }
        assert api.options("/api/product/records/1", headers=origin | asks).status_code == 200
        response = api.get(PAGE, headers=origin | TOKEN | {"host": "data.example"})
        assert (response.status_code, response.headers["access-control-allow-origin"]) == (200, origin["origin"])
        assert refusal(api.get(PAGE, headers=TOKEN | {"origin": "http://localhost:5174"}), 403)
        assert refusal(api.get(PAGE, headers=TOKEN | {"host": "other.example"}), 403)


def test_another_machine_needs_a_token(server, products):
    with client_of(whole_app(server.url), "192.0.2.7") as api:
        assert "--token" in refusal(api.get(PAGE), 403)
    with client_of(whole_app(server.url, token="s3cret"), "192.0.2.7") as api:
        for path in (PAGE, "/api/keys", "/api/collections", "/openapi.json"):
            for sent in ("", "Bearer", "Bearer s3cre", "Bearer s3cret2", "Basic s3cret", "Bearer None"):
                assert refusal(api.get(path, headers={"authorization": sent}), 401)
            assert api.get(path, headers=TOKEN | {"host": "192.0.2.1:8000"}).status_code == 200
        assert api.get("/").status_code == api.get("/static/main.js").status_code == 200
        for path in ("%2E%2E/api/collections", "%2E%2E/access.py", "%00", "x" * 5000, "main.js/x"):
            assert api.get(f"/static/{path}").status_code == 404


def test_a_proxy_on_this_machine_does_not_make_its_clients_local(api, products):
    for name, value in [
        ("x-forwarded-for", "127.0.0.1, {}"),
        ("x-forwarded-for", "::1, [::1]:4711, {}:4711"),
        ("x-real-ip", "{}"),
        ("x-real-ip", "::ffff:{}"),
        ("forwarded", 'for="{}:4711"'),
        ("forwarded", "proto=http;For={}"),
        ("forwarded", 'for="[::1]:4711", for="{}";by=x'),
    ]:
        assert "--token" in refusal(api.get(PAGE, headers={name: value.format("192.0.2.7")}), 403)
        assert api.get(PAGE, headers={name: value.format("127.0.0.1")}).status_code == 200


@pytest.mark.parametrize("access", [{"token": ""}, {"origins": ["*"]}, {"origins": ["http://a/"]}, {"hosts": ["a:1"]}])
def test_settings_that_would_not_do_what_they_seem_to(access):
    with pytest.raises(zpage.InvalidSetting):
        Access(**access)


def test_named_collections_are_all_that_is_served(server, db, products):
    db.collection("salary", {"amount": int})
    with client_of(whole_app(server.url, ["product"])) as api:
        assert api.get("/api/collections").json() == {"collections": ["product"], "keyspace": False}
        assert api.get(PAGE).status_code == 200
        for path in ("salary/page", "salaries/page", "keys", "ttl", "page?key=salary:1"):
            assert "salary" not in refusal(api.get(f"/api/{path}"), 404)
        assert "salary" not in api.get("/openapi.json").text


def test_the_page_may_load_nothing_from_elsewhere(api):
    assert "default-src 'self'" in api.get("/").headers["content-security-policy"]
    assert api.get("/api/collections").headers["x-content-type-options"] == "nosniff"
    assert api.get("/docs").status_code == api.get("/redoc").status_code == 404


def test_a_server_in_trouble_is_a_5xx_that_holds_no_password(program, monkeypatch, caplog):
    monkeypatch.setattr("zpage.wire.link.RESTART_SECONDS", 0.01)
    with Server(program, requirepass="hunter2") as server:
        url = server.url.replace("//", "//:hunter2@")
        with zpage.connect(url) as db:
            stock(db)
        with client_of(whole_app(url, write=True)) as api, client_of(whole_app(url.replace("r2", "r3"))) as locked_out:
            said = [api.get("/api/ttl").text, refusal(locked_out.get(PAGE), 503)]
            server.client.config_set("maxmemory", 1)
            assert api.get(PAGE).status_code == 200
            said.append(refusal(api.patch("/api/product/records/1", json={"price": 1}), 507))
            server.kill()
            paths = [PAGE, "/api/product/records/1", "/api/collections", "/api/keys", "/api/ttl", "/openapi.json"]
            said += [refusal(api.get(path), 503) for path in paths]
            said.append(refusal(api.delete("/api/product/records/1"), 503))
            server.start()
            assert api.get("/api/collections").status_code == 200
    assert "hunter" not in "".join(said) + caplog.text
