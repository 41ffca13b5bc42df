"""The whole app: every collection, the raw keys, the OpenAPI description and the web page."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import FileResponse
from fastapi.routing import APIRoute
from starlette.types import ASGIApp, Receive, Scope, Send

from zpage import AccessDenied
from zpage.asyncio import Database
from zpage.http import models
from zpage.http.access import Access, AccessMiddleware
from zpage.http.keys import add_key_routes
from zpage.http.monitoring import STATS, Monitor
from zpage.http.openapi import specialise
from zpage.http.parameters import Parameters
from zpage.http.responses import refuse
from zpage.http.routes import (
    DELETE,
    EXPLAIN,
    READS,
    VIEW,
    WRITES,
    HttpRoute,
    ResourceCache,
    add_collection_routes,
    check_is_async,
)

_FILES = {file.name: file for file in Path(__file__).with_name("static").iterdir()}
#: ``mimetypes`` reads Windows' registry, which can call a script plain text, and a browser will not run that.
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


def create_app(db: Database, access: Access | None = None, collections: Iterable[str] = ()) -> ASGIApp:
    """What ``zpage serve`` runs. Naming ``collections`` serves those alone, and no raw keys."""
    check_is_async(db)
    access, only = access or Access(), frozenset(collections)
    cache = ResourceCache(db, only=only)
    monitor = Monitor(db, cache)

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
        return specialise(app.openapi(), await cache.get_all(), needs_token=access.token is not None)

    # With no openapi_url there is no /docs either, which would load its scripts from another site.
    app = FastAPI(title="zpage", version=version("zpage"), openapi_url=None, lifespan=lifespan, redirect_slashes=False)
    writes = [*WRITES, DELETE] if access.write else []
    add_collection_routes(app.router, "/api/{collection}", cache, [*READS, EXPLAIN, STATS, VIEW, *writes])
    HttpRoute("GET", "/api/collections", list_collections, Parameters, models.Collections).add_to(
        app.router, "collections"
    )
    if not only:
        add_key_routes(app.router, db)
    app.add_route("/openapi.json", HttpRoute("GET", "", describe, Parameters, None).plain_endpoint)
    app.add_route("/health", monitor.health)
    app.add_route("/metrics", monitor.metrics)
    app.add_route("/", _static_file)
    app.add_route("/static/{name}", _static_file)

    guarded = AccessMiddleware(monitor.timing(dispatch_directly(app)), access)
    if not access.origins:
        return guarded
    allowed = ["authorization", "if-match", "if-none-match"]
    return CORSMiddleware(guarded, access.origins, ["*"], allowed, expose_headers=["etag", "server-timing"])


async def _has_keys(db: Database) -> bool:
    """But for zpage's own, which a dropped collection can leave."""
    with suppress(AccessDenied):
        batch = await db.keyspace.scan(size=100)
        return batch.cursor is not None or any(not key.name.startswith(b"zpage:") for key in batch.items)
    return False


async def _static_file(request: Request) -> Response:
    if not (file := _FILES.get(request.path_params.get("name", "index.html"))):
        raise HTTPException(404)
    return FileResponse(file, media_type=_MEDIA_TYPES.get(file.suffix))


def dispatch_directly(app: FastAPI) -> ASGIApp:
    """For an app whose endpoints take only the request. Whatever matches none of them goes to FastAPI.

    Without this, a client waits 10% longer for one record, and 9% longer for a page.
    """
    routes = [route for route in app.routes if isinstance(route, APIRoute)]

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        for route in () if scope.get("root_path") else routes:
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
