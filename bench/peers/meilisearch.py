"""Meilisearch on loopback, with its analytics off. See ``engines`` for the methods."""

import http.client
import json
import subprocess
import tempfile
import time
from contextlib import suppress

from bench.harness import find_program
from bench.harness.shapes import SIZE
from bench.peers.engines import BEST, Engine
from tests.servers import free_port, wait_until

EVERYTHING = 10_000_000


class Meilisearch(Engine):
    name = "Meilisearch"
    needs_spaces = False

    def __init__(self, bench, language):
        port = free_port()
        options = ["--no-analytics", f"--http-addr=127.0.0.1:{port}", "--log-level=OFF"]
        server = subprocess.Popen(
            [find_program("meilisearch"), *options],
            cwd=tempfile.mkdtemp(dir=bench.folder),
            env={},  # no MEILI_ variable may point it at other data
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        bench.callback(server.wait)
        bench.callback(server.kill)
        self._connection = http.client.HTTPConnection("127.0.0.1", port)
        bench.callback(self._connection.close)
        bench.version(self.name, wait_until(self._version))
        settings = {
            "searchableAttributes": ["text"],
            "filterableAttributes": ["section"],
            "pagination": {"maxTotalHits": EVERYTHING},  # or totals stop at 1,000
        }
        self._finish(self._call("PATCH", "/indexes/docs/settings", settings))

    def _version(self):
        self._connection.close()
        with suppress(ConnectionError):
            return self._call("GET", "/version")["pkgVersion"]

    def _call(self, method, path, body=None):
        body = body and json.dumps(body, ensure_ascii=False).encode()
        self._connection.request(method, path, body, {"Content-Type": "application/json"})
        response = self._connection.getresponse()
        reply = json.loads(response.read())
        if response.status >= 400:
            raise RuntimeError(f"Meilisearch refused {path}: {reply}")
        return reply

    def _finish(self, queued):
        while (task := self._call("GET", f"/tasks/{queued['taskUid']}"))["status"] in {"enqueued", "processing"}:
            time.sleep(0.05)
        if task["error"]:
            raise RuntimeError(f"Meilisearch failed: {task['error']}")

    def reconnect(self):
        self._connection.close()  # the server drops a connection that has been idle

    def load(self, rows):
        self.reconnect()
        self._finish(self._call("POST", "/indexes/docs/documents?primaryKey=id", rows))

    def size(self):
        return self._call("GET", "/stats")["databaseSize"]

    def _search(self, query, **options):
        """Quotes turn off typos and prefixes, and asking by page makes the total exact."""
        asked = {"q": " ".join(f'"{word}"' for word in query.words), "matchingStrategy": "all"}
        if query.section:
            asked["filter"] = f"section = {query.section}"
        return self._call("POST", "/indexes/docs/search", asked | options)

    def ways(self, query, offset):
        def page():
            found = self._search(query, page=offset // SIZE + 1, hitsPerPage=SIZE)
            return found["totalHits"], [(hit["id"], hit["text"], hit["section"]) for hit in found["hits"]]

        return {"one search": page}

    def listing(self, query):
        return [hit["id"] for hit in self._search(query, limit=EVERYTHING, attributesToRetrieve=["id"])["hits"]]

    def rankings(self, text, words):
        found = self._call("POST", "/indexes/docs/search", {"q": text, "limit": BEST, "attributesToRetrieve": ["id"]})
        return {"its defaults": [hit["id"] for hit in found["hits"]]}
