"""``/health`` for a load balancer, and ``/metrics`` for Prometheus."""

import asyncio
import os
import time
from types import SimpleNamespace
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute
from prometheus_client import CollectorRegistry, Histogram, generate_latest
from prometheus_client.metrics_core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from zpage import Error
from zpage.asyncio import Database
from zpage.http.responses import reply
from zpage.http.routes import ResourceCache
from zpage.lifecycle.checking import rows
from zpage.storage.handle import Handle

#: Names the folder in which several workers share their counts. prometheus_client reads it when it is imported.
SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"

_PATIENCE_SECONDS = 2
_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)


class Monitor:
    def __init__(self, db: Database, cache: ResourceCache) -> None:
        self._db, self._cache = db, cache
        self._registry = CollectorRegistry()
        self._seconds = Histogram(
            "zpage_http_request_duration_seconds",
            "How long requests took.",
            ["method", "route", "status"],
            buckets=_BUCKETS,
            registry=self._registry,
        )

    def timing(self, app: ASGIApp) -> ASGIApp:
        """A request is labelled by its route's pattern, so that no id is shown and no client can add labels."""

        async def timed(scope: Scope, receive: Receive, send: Send) -> None:
            started, status = time.perf_counter(), 500

            def send_noting(message: Message) -> Any:
                nonlocal status
                status = message.get("status", status)
                return send(message)

            try:
                await app(scope, receive, send_noting)
            finally:
                if isinstance(route := scope.get("route"), APIRoute):
                    method = scope["method"] if scope["method"] in (route.methods or ()) else "other"
                    self._seconds.labels(method, route.path_format, status).observe(time.perf_counter() - started)

        return timed

    async def health(self, request: Request) -> Response:
        """Says only whether the data can be reached, because this route needs no token."""
        try:
            await asyncio.wait_for(self._db.collections(), _PATIENCE_SECONDS)
        except (Error, TimeoutError):
            return reply({"status": "unavailable"}, 503)
        return reply({"status": "ok"})

    async def metrics(self, request: Request) -> Response:
        up = GaugeMetricFamily("zpage_up", "Whether the server answered.")
        counts = GaugeMetricFamily("zpage_collection_rows", "How many records there are.", labels=["collection"])
        ready = GaugeMetricFamily("zpage_collection_ready", "Whether every index is built.", labels=["collection"])
        try:
            async with asyncio.timeout(2 * _PATIENCE_SECONDS):
                for resource in await self._cache.get_all():
                    name, opened = resource.description.name, resource.collection._handle
                    handle = Handle(opened.link, opened.view.schema)  # a new handle need not wait for a long catch-up
                    counts.add_metric([name], await self._db._driver.run(rows(handle)))
                    ready.add_metric([name], resource.description.is_ready)
            up.add_metric([], 1)
        except (Error, TimeoutError):
            up.add_metric([], 0)
        requests = MultiProcessCollector(None) if SHARED_FOLDER in os.environ else self._registry  # type: ignore[no-untyped-call]
        body = generate_latest(SimpleNamespace(collect=lambda: [up, counts, ready, *requests.collect()]))
        return Response(body, media_type="text/plain; version=0.0.4; charset=utf-8")
