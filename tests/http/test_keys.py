"""The routes for raw keys."""

import httpx
import pytest

from tests.http.apps import client_of, listening, refusal, whole_app


def scan(api, **parameters):
    batch = {"nextCursor": "", "hasNext": True}
    while batch["hasNext"]:
        batch = api.get("/api/keys", params=parameters | {"cursor": batch["nextCursor"]}).json()
        yield batch["content"]


def fill(client):
    for n in range(300):
        client.set(f"session:{n}", "x", ex=500 if n % 3 else None)


def test_keys_with_no_ttl_come_in_batches(api, server):
    fill(server.client)
    batches = list(scan(api, noTtl="true", pageSize=20))
    assert len(batches) > 2
    found = [(key["key"], key["type"], key["ttl"]) for batch in batches for key in batch]
    assert sorted(found) == sorted((f"session:{n}", "string", None) for n in range(0, 300, 3))


def test_a_scan_covers_every_primary(cluster):
    fill(cluster.client)
    with client_of(whole_app(cluster.url)) as api:
        assert sum(map(len, scan(api, noTtl="true", pageSize=20))) == 100


def test_keys_by_value_and_by_a_name_that_is_not_text(api, server):
    server.client.hset(b"user:\xff", "age", 40)
    server.client.hset("user:2", "age", 9)
    [[key]] = scan(api, where="age__gte=18")
    assert (key["key"], key["values"]) == ("user:\\xff", {"age": "40"})
    assert api.get("/api/page", params={"key": key["key"]}).json()["content"] == [{"member": "age", "value": "40"}]


def test_the_audit(api, server):
    fill(server.client)
    [family] = api.get("/api/ttl").json()["families"]
    assert (family["family"], family["keys"], family["leaks"], family["ttls"]["<1h"]) == ("session:*", 300, 100, 200)
    assert api.get("/api/ttl?allow=session:*").json()["leaks"] == 0


def test_an_audit_that_nobody_waits_for_is_not_run(server):
    def scans():
        return server.client.info("commandstats")["cmdstat_scan"]["calls"]

    server.client.set("key", 1)
    with listening(whole_app(server.url)) as address, httpx.Client(base_url=address, trust_env=False) as client:
        client.get("/api/ttl")
        server.client.config_resetstat()
        client.get("/api/ttl")
        each = scans()
        server.client.client_pause(1500)
        for _ in range(4):
            with pytest.raises(httpx.ReadTimeout):
                client.get("/api/ttl", timeout=0.1)
        assert client.get("/api/ttl", timeout=30).json()["keys"] == 1
    assert scans() == 3 * each  # the first to be abandoned had begun


def test_a_page_of_a_sorted_set_with_its_records(api, server):
    server.client.zadd("rank", {n: n for n in range(50)} | {"top": "inf"})
    server.client.set("data:38", '{"id": 9007199254740993}')
    page = api.get("/api/page?key=rank&desc=true&max=(41&pageIndex=1&pageSize=2&join=data:{member}").json()
    assert (page["total"], page["totalPage"]) == (41, 21)
    assert page["content"] == [
        {"member": "38", "score": 38, "record": {"id": "9007199254740993"}},
        {"member": "37", "score": 37, "record": None},
    ]
    assert api.get("/api/page?key=rank&min=50").json()["content"] == [{"member": "top", "score": "Infinity"}]


def test_bad_parameters_are_named(api, server):
    server.client.zadd("rank", {"a": 1})
    bad = {
        "keys?noTtl=maybe": "noTtl",
        "keys?nottl=true": "nottl",
        "keys?cursor=x": "cursor",
        "keys?type=tree": "type",
        "keys?where=age": "where",
        "page": "key",
        "page?key=rank&min=low": "min",
        "page?key=rank&max=high": "max",
        "page?key=rank&join=x": "join",
    }
    for query, named in bad.items():
        assert named in refusal(api.get(f"/api/{query}"), 400), query
    assert "nope" in refusal(api.get("/api/page?key=nope"), 404)


def test_the_audit_names_as_many_leaks_as_asked(api, server):
    names = [f"user:{first}{second}" for first in "ghijklm" for second in "nopqrs"]  # merged into one family
    server.client.mset(dict.fromkeys(names, "x"))

    def examples(most):
        [family] = api.get("/api/ttl", params={"allow": "user:g*", "examples": most}).json()["families"]
        return family.get("examples", [])

    assert sorted(examples(100)) == names[6:]
    assert len(set(examples(5)) & set(names[6:])) == len(examples(5)) == 5
    assert examples(0) == []
