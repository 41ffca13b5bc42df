"""The whole app: every collection, the raw keys, their description and the web page."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import FileResponse
from starlette.types import ASGIApp

from zpage.asyncio import Database
from zpage.http import routing, shapes
from zpage.http.gate import Access, Gate
from zpage.http.keys import add_key_routes
from zpage.http.openapi import specialise
from zpage.http.parameters import Parameters
from zpage.http.route import Route
from zpage.http.shelf import Shelf
from zpage.http.shortcut import Shortcut

_FILES = {file.name: file for file in Path(__file__).with_name("static").iterdir()}
#: Not guessed: Windows' registry can call a script plain text, which a browser then refuses to run.
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


def create_app(db: Database, access: Access | None = None, collections: Iterable[str] = ()) -> ASGIApp:
    """What ``zpage serve`` runs. Naming ``collections`` serves those alone, and no raw keys."""
    routing.check_is_async(db)
    access, only = access or Access(), frozenset(collections)
    shelf = Shelf(db, only=only)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        yield
        await db.close()

    async def list_collections(given: Parameters, request: Request) -> dict[str, Any]:
        """The names of the collections."""
        names = [name for name in await db.collections() if name in only or not only]
        return {"collections": names, "keyspace": not only}

    async def describe(given: Parameters, request: Request) -> dict[str, Any]:
        return specialise(app.openapi(), await shelf.everything(), needs_token=access.token is not None)

    # With no openapi_url there is no /docs either, which would load its scripts from another site.
    app = FastAPI(title="zpage", version=version("zpage"), openapi_url=None, lifespan=lifespan, redirect_slashes=False)
    writes = [*routing.WRITES, routing.DELETE] if access.write else []
    routing.add_collection_routes(app.router, "/api/{collection}", shelf, [*routing.READS, routing.EXPLAIN, *writes])
    Route("GET", "/api/collections", list_collections, Parameters, shapes.Collections).add_to(app.router, "collections")
    if not only:
        add_key_routes(app.router, db)
    app.add_route("/openapi.json", Route("GET", "", describe, Parameters, None).plain_endpoint)
    app.add_route("/", _file_of_page)
    app.add_route("/static/{name}", _file_of_page)

    guarded = Gate(Shortcut(app), access)
    if not access.origins:
        return guarded
    return CORSMiddleware(guarded, access.origins, ["*"], ["authorization"], expose_headers=["server-timing"])


async def _file_of_page(request: Request) -> Response:
    if not (file := _FILES.get(request.path_params.get("name", "index.html"))):
        raise HTTPException(404)
    return FileResponse(file, media_type=_MEDIA_TYPES.get(file.suffix))
