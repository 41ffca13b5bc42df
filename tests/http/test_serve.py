"""``zpage serve`` as a process, over a real socket."""

import http.client
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from typing import Annotated

import httpx
import pytest

import zpage
from tests.http.apps import refusal
from tests.servers import Server, free_port, wait_until

SERVE = [sys.executable, "-m", "zpage", "serve"]


@contextmanager
def serving(url, *options, **environment):
    command = [*SERVE, "--url", url, "--port", "0", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | environment) as process:
        try:
            greeting = process.stderr.readline()
            address = re.search(r"http://127\.0\.0\.1:\d+", greeting)
            assert address, greeting
            with httpx.Client(base_url=address[0], timeout=60, trust_env=False) as client:
                yield client
        finally:
            process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()


def test_by_default_it_is_read_only_on_loopback(tmp_path):
    try:
        with zpage.connect(tmp_path) as db:
            db.collection("note", {"id": str}).add({"id": "a%2Fb"})
        with serving(str(tmp_path)) as api:
            assert api.get("/api/note/records/a%252Fb").json() == {"id": "a%2Fb"}
            assert "--write" in refusal(api.delete("/api/note/records/a"), 405)
            assert "--token" in refusal(api.get("/api/note/page", headers={"x-forwarded-for": "192.0.2.7"}), 403)
            assert "<title>zpage</title>" in api.get("/").text
            zpage.stop(tmp_path)
            assert api.get("/api/note/page").json()["total"] == 1
    finally:
        zpage.stop(tmp_path)


def test_workers_share_the_settings(server, products):
    with serving(server.url, "--workers", "2", "--write", ZPAGE_TOKEN="s3cret") as api:
        assert refusal(api.delete("/api/product/records/1"), 401)
        assert api.delete("/api/product/records/1", headers={"authorization": "Bearer s3cret"}).status_code == 204
        anew = {"authorization": "Bearer s3cret", "connection": "close"}
        for _ in range(20):
            api.get("/api/product/page", headers=anew)
        counted = 'count{method="GET",route="/api/{collection}/page",status="200"} 20.0'
        wait_until(lambda: counted in api.get("/metrics", headers=anew).text, seconds=5)


def test_cache_bytes_bounds_what_it_keeps(program):
    def bytes_for_a_repeat(*options):
        with serving(server.url, *options) as api:
            for _ in range(3):
                before = server.client.info("stats")["total_net_output_bytes"]
                assert api.get("/api/sale/aggregate?aggregate=top=max:price&aggregate=all=sum:price").json() == answer
            return server.client.info("stats")["total_net_output_bytes"] - before

    prices = range(0, 20_000_000, 1_000)
    answer = {"groups": [{"top": max(prices), "all": sum(prices)}], "hasMore": False}
    with Server(program) as server, zpage.connect(server.url) as db:
        db.collection("sale", {"price": Annotated[int, zpage.Sort]}).add_many({"price": it} for it in prices)
        assert bytes_for_a_repeat("--cache-bytes", "0") > bytes_for_a_repeat() + len(prices)


def test_requests_as_other_clients_send_them(server, products):
    with serving(server.url, "--write") as api:
        for price, name in enumerate(["Upgrade", "upgrade", "UPGRADE"], 7):
            offer = {"Connection": "Upgrade, HTTP2-Settings", name: "h2c", "HTTP2-Settings": "AAEAAEAA"}
            assert api.patch("/api/product/records/1", json={"price": price}, headers=offer).json()["price"] == price
        with socket.create_connection(("127.0.0.1", api.base_url.port)) as typed:
            typed.sendall("GET /api/product/page?q=分页 HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
            answer = typed.makefile("rb").read()
            assert answer.startswith(b"HTTP/1.1 400 ") and b"percent-encoded" in answer


@pytest.mark.parametrize("step", [1, 7, 10_000])
def test_offers_to_upgrade_keep_their_bodies_however_the_bytes_arrive(server, products, step):
    head = "PATCH /api/product/records/1 HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    offer = head + "Connection: Upgrade\r\nUpgrade: h2c\r\n"
    requests = (
        f'{offer}Content-Length: 12\r\n\r\n{{"price": 7}}'
        f'{offer}Transfer-Encoding: chunked\r\n\r\nc\r\n{{"price": 8}}\r\n0\r\n\r\n'
        f'{head}Connection: close\r\nContent-Length: 12\r\n\r\n{{"price": 9}}'
    ).encode()
    with serving(server.url, "--write") as api, socket.create_connection(("127.0.0.1", api.base_url.port)) as typed:
        typed.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for start in range(0, len(requests), step):
            typed.sendall(requests[start : start + step])
        assert re.findall(rb'"price":"?(\d+)', typed.makefile("rb").read()) == [b"7", b"8", b"9"]


@pytest.mark.parametrize(
    ("headers", "following", "statuses"),
    [
        ("", "GET /a b HTTP/1.1", [b"204", b"400"]),
        ("Connection: Upgrade, close\r\nUpgrade: h2c\r\n", "GET / HTTP/1.1", [b"204"]),
    ],
)
def test_a_write_gets_its_own_answer_whatever_follows_it(server, products, headers, following, statuses):
    requests = f"DELETE /api/product/records/1 HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n{following}\r\n\r\n"
    with serving(server.url, "--write") as api, socket.create_connection(("127.0.0.1", api.base_url.port)) as typed:
        typed.sendall(requests.encode())
        assert re.findall(rb"HTTP/1.1 (\d+)", typed.makefile("rb").read()) == statuses


def test_ctrl_c_during_a_long_request_prints_no_traceback(program):
    with Server(program) as server, serving(server.url) as api:
        server.client.client_pause(60_000)
        with pytest.raises(httpx.ReadTimeout):
            api.get("/api/ttl", timeout=0.5)


def test_an_oversized_request_is_refused_early(server, products):
    with serving(server.url, "--write") as api:
        assert "query string" in refusal(api.get(f"/api/product/page?colour={'x' * 61_000}"), 414)
        connection = http.client.HTTPConnection("127.0.0.1", api.base_url.port, timeout=30)
        connection.request("GET", f"/api/product/page?colour={'x' * 200_000}")
        assert connection.getresponse().status == 414
        connection.close()
        json = {"content-type": "application/json"}

        connection = http.client.HTTPConnection("127.0.0.1", api.base_url.port, timeout=30)
        connection.request("POST", "/api/product/records", headers=json | {"content-length": str(10**10)})
        assert connection.getresponse().status == 413  # with none of the body sent
        connection.close()

        unannounced = (b" " * 2**20 for _ in range(17))
        assert "bytes" in refusal(api.post("/api/product/records", content=unannounced, headers=json), 413)

        megabytes = 0
        with socket.create_connection(("127.0.0.1", api.base_url.port)) as endless, suppress(ConnectionError):
            endless.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\nCookie: ")
            while megabytes < 64:
                endless.sendall(b"x" * 2**20)
                megabytes += 1
        assert megabytes < 64
        assert api.get("/api/product/page").json()["total"] == 137


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--host", "0.0.0.0"], "needs a token"),
        (["--port", "{taken}"], "Pass another --port"),
        (["--collection", "nope"], "no collection called nope"),
        (["--url", "redis://:hunter2@127.0.0.1:{free}"], "Cannot reach"),
    ],
)
def test_it_refuses_to_start(server, options, said):
    options = [option.format(taken=server.port, free=free_port()) for option in options]
    # On a port that is taken, so that it could not listen even if a check were missing.
    command = [*SERVE, "--url", server.url, "--port", str(server.port), *options]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (1, "", 1)
    assert said in done.stderr and "hunter2" not in done.stderr
