"""Lists the routes of a collection, and opens the collection for each request."""

import time
from collections.abc import Iterable
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response
from starlette.convertors import PathConvertor, register_url_convertor

from zpage import Error, Forbidden, InvalidQuery, InvalidSetting, NotFound, Q, SchemaError
from zpage.asyncio import Database
from zpage.http import models
from zpage.http.collection import read, view, write
from zpage.http.collection.exposure import Exposed, Resource, redact
from zpage.http.parameters import (
    AggregateParameters,
    ExportParameters,
    FacetParameters,
    PageParameters,
    Parameters,
    ViewParameters,
)
from zpage.http.responses import failure
from zpage.http.route import Endpoint, HttpRoute

#: How old a description may be. Queries always run on the current schema; this only picks and checks names.
_FRESH_SECONDS = 1.0


class ResourceCache:
    """Caches the exposed collection, or, if there is none, each collection that a client asks for."""

    def __init__(self, db: Database, exposed: Exposed | None = None, only: frozenset[str] = frozenset()) -> None:
        self.exposed = exposed
        self._db, self._only = db, only
        self._open: dict[str, tuple[Resource, float]] = {}

    async def get(self, name: str, fresh: bool = False) -> Resource:
        known, until = self._open.get(name, (None, 0.0))
        if known and not fresh and time.monotonic() < until:
            return known
        if self._only and name not in self._only:
            raise NotFound(f"The collections served here are {', '.join(sorted(self._only))}.")
        try:
            resource = await self._describe(name, known)
        except (NotFound, SchemaError) as error:
            self._open.pop(name, None)
            raise (SchemaError if self.exposed else NotFound)(str(error)) from error
        self._open[name] = resource, time.monotonic() + _FRESH_SECONDS
        return resource

    async def _describe(self, name: str, known: Resource | None) -> Resource:
        model: Any = self.exposed and self.exposed.model
        if known:
            description = await known.collection.describe()
            # Without a model, a put clears only the fields that there were when the collection was opened.
            if model or description == known.description:
                return Resource.of(known.collection, description, self.exposed)
        collection = await self._db.collection(name, model)
        return Resource.of(collection, await collection.describe(), self.exposed)

    async def get_all(self) -> list[Resource]:
        resources = []
        for name in await self._db.collections():
            try:
                resources.append(await self.get(name, fresh=True))
            except NotFound:
                continue  # not served, or being dropped
        return resources


class _AnyText(PathConvertor):
    """Starlette's ``path`` drops a final line break, so two different ids would reach the same record."""

    regex = "(?s:.+)"


register_url_convertor("zpage_id", _AnyText())
_RECORD = "/records/{id:zpage_id}"

READS = [
    HttpRoute("GET", "/page", read.page, PageParameters, models.RecordPage),
    HttpRoute("GET", "/facets", read.facets, FacetParameters, models.Facets),
    HttpRoute("GET", "/aggregate", read.aggregate, AggregateParameters, models.Groups),
    HttpRoute(
        "GET",
        "/export",
        read.export,
        ExportParameters,
        None,
        needs_fresh_schema=True,
        files=read.MEDIA_TYPES.values(),
    ),
    HttpRoute("GET", "/schema", read.schema, Parameters, models.CollectionSchema, needs_fresh_schema=True),
    HttpRoute("GET", "/records", read.page, PageParameters, models.RecordPage),
    HttpRoute("GET", _RECORD, read.get, Parameters, models.Record),
]
WRITES = [
    HttpRoute("POST", "/records", write.add, Parameters, models.Record, 201),
    HttpRoute("PUT", _RECORD, write.put, Parameters, models.Record, needs_fresh_schema=True),
    HttpRoute("PATCH", _RECORD, write.update, Parameters, models.Record),
]
DELETE = HttpRoute("DELETE", _RECORD, write.delete, Parameters, None, 204)
#: Never for an exposed collection: it would reveal the filter of ``within``.
EXPLAIN = HttpRoute("GET", "/explain", read.explain, PageParameters, models.QuerySteps)
#: For the web page alone.
VIEW = HttpRoute("GET", "/view", view.view, ViewParameters, models.CollectionView, needs_fresh_schema=True)


def router(db: Database, *collections: Exposed) -> APIRouter:
    """Routes for ``app.include_router``, under which each collection has ``/NAME/page`` and the rest."""
    check_is_async(db)
    if not collections or not all(isinstance(exposed, Exposed) for exposed in collections):
        raise SchemaError("Name what to serve: router(db, Exposed('article', fields=['title'])).")
    if len({exposed.name for exposed in collections}) < len(collections):
        raise SchemaError("A collection is exposed twice. Give each view of it a router with its own prefix.")
    routes = APIRouter()
    for exposed in collections:
        wanted = [*READS, *(WRITES if exposed.writable else ()), *([DELETE] if exposed.deletable else ())]
        add_collection_routes(routes, f"/{exposed.name}", ResourceCache(db, exposed), wanted)
    return routes


def check_is_async(db: object) -> None:
    if not isinstance(db, Database):
        raise InvalidSetting("The HTTP routes need the async API. Pass zpage.asyncio.connect(...).")


def add_collection_routes(routes: APIRouter, prefix: str, cache: ResourceCache, wanted: Iterable[HttpRoute]) -> None:
    tag = cache.exposed.name if cache.exposed else "collections"
    for route in wanted:
        route._replace(path=prefix + route.path).add_to(routes, tag, _endpoint(route, cache))


def _endpoint(route: HttpRoute, cache: ResourceCache) -> Endpoint:
    exposed = cache.exposed

    async def respond(request: Request, scope: Q | None, fresh: bool = route.needs_fresh_schema) -> Response:
        resource = None
        name = exposed.name if exposed else request.path_params["collection"]
        try:
            resource = await cache.get(name, fresh)
            resource = resource if scope is None else resource.within(scope)
            return await route.respond(request, resource)
        except Error as error:
            if isinstance(error, InvalidQuery) and not fresh:
                return await respond(request, scope, fresh=True)  # the field may be a new one
            return failure(await redact(error, resource) if exposed else error)

    async def unscoped(request: Request) -> Response:
        return await respond(request, None)

    if not (exposed and exposed.within):
        return unscoped

    async def scoped(request: Request, scope: Annotated[Any, Depends(exposed.within)]) -> Response:
        if not isinstance(scope, Q):  # a forgotten return must not open everything
            return failure(await redact(Forbidden(f"within returned a {type(scope).__name__}, not a Q."), None))
        return await respond(request, scope)

    return scoped
