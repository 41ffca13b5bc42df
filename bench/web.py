"""Pages over HTTP.

wrk asks for a page of 10, newest first, with its total, over 16 connections. The peer is a Flask app under
gunicorn that pages with ZREVRANGEBYSCORE ... LIMIT and MGET, with the better of gunicorn's sync and threaded
workers for each page. Each side has a worker for every two cores, and its own server. They take turns, the median
run counts, and their answers are checked to be the same JSON.
"""

import importlib.metadata
import json
import os
import re
import statistics
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from urllib.request import urlopen

from bench.harness import agree, find_program, require, timed
from bench.harness.data import held, products
from bench.harness.subject import declare, load
from tests.servers import free_port, wait_until

SIZES = (1_000_000,)

WORKERS = max(1, os.cpu_count() // 2)
CONNECTIONS = 16
PAGE_SIZE = 10
ONLY_OURS = {"nextCursor": None, "leftOut": 0}
GUNICORNS = {"sync": [], "threads": ["--threads", "4"]}

OTHER_REQUESTS = {
    "middle page of a tag and a range": "page?status=active&price__lt=50000&sort=-created&pageIndex={eighth}",
    "page of 1,000": "page?sort=-created&pageSize=1000",
    "facets of 25 values under a filter": "facets?facet=category&limit=25&status=active",
    "one record": "records/1",
}


def run(bench):
    rows = held(products(bench.rows))
    server = bench.server()
    bench.say("loading")
    load(declare(bench, server), rows)
    api = start_service(bench, server, WORKERS) + "/api/product"
    for package in ("fastapi", "uvicorn"):
        bench.version(package, importlib.metadata.version(package))

    ratios = {}
    with bench.peer("wrk and Flask"):
        wrk = find_program("wrk")
        ratios = _against_flask(bench, wrk, api, rows)
        table = bench.table("Other requests to zpage", "request", "requests a second", "ms for one alone")
        for name, path in OTHER_REQUESTS.items():
            url = f"{api}/{path.format(eighth=bench.rows // PAGE_SIZE // 8)}"
            table.add(name, _requests_a_second(wrk, url, 1), timed(lambda url=url: _fetch(url)).ms)
    bench.measure("requests a second on the first page, against Flask", ratios.get("first"))
    bench.measure("requests a second on the middle page, against Flask", ratios.get("middle"))
    bench.note(f"Workers on each side: {WORKERS}. wrk and the servers run on the same cores as they do.")


def start_service(bench, server, workers=1):
    """Runs ``zpage serve``, and returns its address."""
    command = ["zpage", "serve", "--url", server.url, "--write", "--workers", str(workers), "--port", "{port}"]
    return _start(bench, command, "/api/collections")


def _against_flask(bench, wrk, api, rows):
    for package in ("flask", "gunicorn"):
        require(package)
        bench.version(package, importlib.metadata.version(package))
    server = bench.server()
    require("bench.peers.flask_pages").load(server.client, rows)
    app = f"bench.peers.flask_pages:create_app({server.url!r})"
    urls = {"zpage": f"{api}/page?sort=-created&"}
    for name, options in GUNICORNS.items():
        command = ["gunicorn", "--workers", str(WORKERS), "--bind", "127.0.0.1:{port}", *options, app]
        urls[f"Flask, {name}"] = _start(bench, command, "/page") + "/page?"

    table = bench.table("Requests a second", "page", *urls, "ratio")
    seconds, rounds = (2, 5) if bench.rows >= 100_000 else (1, 1)
    ratios = {}
    for page, index in {"first": 0, "middle": bench.rows // PAGE_SIZE // 2}.items():
        bench.say(f"the {page} page")
        pages = {name: f"{url}pageIndex={index}&pageSize={PAGE_SIZE}" for name, url in urls.items()}
        agree(f"the {page} page", {name: _fetch(url) | ONLY_OURS for name, url in pages.items()})
        runs = [[_requests_a_second(wrk, url, seconds) for url in pages.values()] for _ in range(rounds)]
        ours, *theirs = map(statistics.median, zip(*runs, strict=True))
        ratios[page] = ours / max(theirs)
        table.add(page, ours, *theirs, ratios[page])
    return ratios


def _start(bench, arguments, path):
    """Runs a module that serves HTTP on ``{port}``, and returns its address once ``path`` answers."""
    port = free_port()
    command = [sys.executable, "-m", *(argument.replace("{port}", str(port)) for argument in arguments)]
    log = bench.enter_context((bench.folder / f"{port}.log").open("w"))
    process = bench.enter_context(subprocess.Popen(command, stderr=log, cwd=Path(__file__).parent.parent))
    bench.callback(process.terminate)

    def answers():
        if process.poll() is not None:
            raise RuntimeError(Path(log.name).read_text())
        with suppress(OSError):
            return _fetch(f"http://127.0.0.1:{port}{path}")

    wait_until(answers)
    return f"http://127.0.0.1:{port}"


def _fetch(url):
    with urlopen(url) as response:
        return json.load(response)


def _requests_a_second(wrk, url, seconds):
    command = [wrk, "--threads", "1", "--connections", str(CONNECTIONS), "--duration", f"{seconds}s", url]
    report = subprocess.check_output([*command, "--timeout", "30s"], text=True)
    if "Non-2xx" in report:
        raise RuntimeError(f"Some requests failed:\n{report}")
    _fetch(url)  # waits out the requests that wrk left behind, which would slow the next run
    return float(re.search(r"Requests/sec:\s+([\d.]+)", report)[1])
