"""The whole app: every collection, the raw keys, the OpenAPI description, health, metrics and the web page."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from fastapi import APIRouter, FastAPI, HTTPException, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import FileResponse
from fastapi.routing import APIRoute
from prometheus_client import CollectorRegistry, Histogram, generate_latest
from prometheus_client.metrics_core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from zpage import AccessDenied, Error, parse_lookups
from zpage.asyncio import Database
from zpage.http import openapi, routes
from zpage.http.access import Access, AccessMiddleware
from zpage.http.parameters import AuditParameters, KeyFilter, KeyPageParameters, KeysParameters, Parameters, split_pair
from zpage.http.responses import refuse, reply
from zpage.http.routes import HttpRoute, ResourceCache
from zpage.keyspace import unescape, unescape_pattern
from zpage.keyspace.api import Filters
from zpage.lifecycle.checking import rows
from zpage.present import page_object
from zpage.storage.handle import Handle

_FILES = {file.name: file for file in Path(__file__).with_name("static").iterdir()}
#: ``mimetypes`` reads Windows' registry, which can call a script plain text, and a browser will not run that.
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}

#: Names the folder in which several workers share their counts. prometheus_client reads it when it is imported.
SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"

_PATIENCE_SECONDS = 2
_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)


def create_app(db: Database, access: Access | None = None, collections: Iterable[str] = ()) -> ASGIApp:
    """What ``zpage serve`` runs. Naming ``collections`` serves those alone, and no raw keys."""
    routes.check_is_async(db)
    access, only = access or Access(), frozenset(collections)
    cache = ResourceCache(db, only=only)
    monitor = _Monitor(db, cache)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        yield
        await db.close()

    async def list_collections(given: Parameters, request: Request) -> dict[str, Any]:
        """The names of the collections, and where they are."""
        names = [name for name in await db.collections() if name in only or not only]
        if only:
            return {"collections": names, "keyspace": False}
        target = db._link.target
        number = int(target.settings.get("db") or 0)
        server = f"{target.label}/{number}" if number else target.label
        listed = {"collections": names, "keyspace": True, "server": server, "url": target.url}
        return listed if names else listed | {"hasKeys": await _has_keys(db)}

    async def describe(given: Parameters, request: Request) -> dict[str, Any]:
        return openapi.specialise(app.openapi(), await cache.get_all(), needs_token=access.token is not None)

    # With no openapi_url there is no /docs either, which would load its scripts from another site.
    app = FastAPI(title="zpage", version=version("zpage"), openapi_url=None, lifespan=lifespan, redirect_slashes=False)
    writes = [*routes.WRITES, routes.DELETE] if access.write else []
    wanted = [*routes.READS, *routes.SERVED_READS, *writes]
    routes.add_collection_routes(app.router, "/api/{collection}", cache, wanted)
    listing = HttpRoute("GET", "/api/collections", list_collections, Parameters, openapi.Collections)
    listing.add_to(app.router, "collections")
    if not only:
        _add_key_routes(app.router, db)
    app.add_route("/openapi.json", HttpRoute("GET", "", describe, Parameters, None).plain_endpoint)
    app.add_route("/health", monitor.health)
    app.add_route("/metrics", monitor.metrics)
    app.add_route("/", _static_file)
    app.add_route("/static/{name}", _static_file)

    guarded = AccessMiddleware(monitor.timing(_dispatch_directly(app)), access)
    if not access.origins:
        return guarded
    allowed = ["authorization", "if-match", "if-none-match"]
    return CORSMiddleware(guarded, access.origins, ["*"], allowed, expose_headers=["etag", "server-timing"])


async def _has_keys(db: Database) -> bool:
    """Whether there is any key besides zpage's own, which a dropped collection can leave behind."""
    with suppress(AccessDenied):
        batch = await db.keyspace.scan(size=100)
        return batch.cursor is not None or any(not key.name.startswith(b"zpage:") for key in batch.items)
    return False


async def _static_file(request: Request) -> Response:
    if not (file := _FILES.get(request.path_params.get("name", "index.html"))):
        raise HTTPException(404)
    return FileResponse(file, media_type=_MEDIA_TYPES.get(file.suffix))


def _dispatch_directly(app: FastAPI) -> ASGIApp:
    """Calls the endpoints without FastAPI's layers, since they take only the request. Other paths go to FastAPI.

    Without this, a client waits 10% longer for one record, and 9% longer for a page.
    """
    api_routes = [route for route in app.routes if isinstance(route, APIRoute)]

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        for route in () if scope.get("root_path") else api_routes:
            if scope.get("method") in (route.methods or ()) and (found := route.path_regex.match(scope["path"])):
                scope["path_params"], scope["route"] = found.groupdict(), route
                try:
                    response = await route.endpoint(Request(scope, receive))
                except HTTPException as error:
                    response = refuse(error.status_code, error.detail)
                await response(scope, receive, send)
                return
        await app(scope, receive, send)

    return dispatch


class _KeyHandlers:
    """The routes for raw keys. They see the whole database, so an app of the user's own cannot mount them."""

    def __init__(self, db: Database) -> None:
        self._keyspace = db.keyspace
        #: An audit reads every key, so reloading the page must not pile them onto the server.
        self._auditing = asyncio.Lock()

    async def keys(self, given: KeysParameters, request: Request) -> dict[str, Any]:
        """A batch of the matching keys. The scan has ended only when nextCursor is null."""
        filters = _filters(given)
        if given.where:
            filters["where"] = parse_lookups(split_pair("where", text) for text in given.where)
        batch = await self._keyspace.scan(_pattern(given), cursor=given.cursor or None, size=given.page_size, **filters)
        content = [key.as_dict() for key in batch.items]
        return {"content": content, "hasNext": batch.cursor is not None, "nextCursor": batch.cursor}

    async def audit(self, given: AuditParameters, request: Request) -> dict[str, Any]:
        """The families of keys, with their memory and TTLs. Those that leak most come first."""
        async with self._auditing:
            if await request.is_disconnected():
                raise HTTPException(408, "The client left while an earlier audit ran.")
            allowed = map(unescape_pattern, given.allow)
            audit = await self._keyspace.audit(
                _pattern(given), allow=allowed, examples=given.examples, **_filters(given)
            )
            return audit.as_dict()

    async def key_page(self, given: KeyPageParameters, request: Request) -> dict[str, Any]:
        """A page of one key's members, with the total."""
        page = await self._keyspace.page(
            unescape(given.key),
            given.page_index + 1,
            given.page_size,
            prefix=_name(given.prefix),
            min=given.min,
            max=given.max,
            desc=given.desc,
            join=_name(given.join),
        )
        return page_object(page, [entry.as_dict() for entry in page.items])


def _add_key_routes(routes: APIRouter, db: Database) -> None:
    handlers = _KeyHandlers(db)
    for route in (
        HttpRoute("GET", "/api/keys", handlers.keys, KeysParameters, openapi.KeyBatch),
        HttpRoute("GET", "/api/ttl", handlers.audit, AuditParameters, openapi.Audit),
        HttpRoute("GET", "/api/page", handlers.key_page, KeyPageParameters, openapi.KeyPage),
    ):
        route.add_to(routes, "keys")


def _name(printed: str | None) -> bytes | None:
    return None if printed is None else unescape(printed)


def _pattern(given: KeyFilter) -> bytes | None:
    return unescape_pattern(given.pattern) if given.pattern else None


def _filters(given: KeyFilter) -> Filters:
    return {"prefix": _name(given.prefix or None), "type": given.type or None, "no_ttl": given.no_ttl}


class _Monitor:
    """``/health`` for a load balancer, and ``/metrics`` for Prometheus."""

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
