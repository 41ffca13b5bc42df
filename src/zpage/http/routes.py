"""Lists the routes of a collection, adds them to a router, and opens the collection for each request."""

import re
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Annotated, Any, NamedTuple

from fastapi import APIRouter, Depends, Request, Response
from pydantic import BaseModel
from starlette.convertors import PathConvertor, register_url_convertor

from zpage import Error, Forbidden, InvalidQuery, InvalidSetting, NotFound, Q, SchemaError
from zpage.asyncio import Database
from zpage.http import openapi, parameters, queries, records, view
from zpage.http.exposure import Exposed, Resource, redact
from zpage.http.parameters import Parameters
from zpage.http.responses import failure, reply

Endpoint = Callable[..., Awaitable[Response]]

#: How old a description may be. Queries always run on the current schema; this only picks and checks names.
_FRESH_SECONDS = 1.0

_REFUSALS = {"4XX": "The request is at fault.", "5XX": "The data cannot be reached or stored now."}
_ETAG = {"ETag": {"description": "Changes whenever the record, as it is shown, does.", "schema": {"type": "string"}}}
_PRECONDITIONS = {
    "If-Match": "Go ahead only if the record has one of these ETags or, with `*`, exists.",
    "If-None-Match": "Go ahead only if the record has none of these ETags or, with `*`, does not exist.",
}


class HttpRoute(NamedTuple):
    method: str
    path: str
    #: Takes the parameters and the request, after the resource if it has one. Its docstring is the route's summary.
    handler: Callable[..., Awaitable[Any]]
    parameters: type[Parameters]
    response_model: type[BaseModel] | None
    status: int = 200
    #: Whether the handler needs the current list of fields, so that a cached one will not do.
    needs_fresh_schema: bool = False

    @property
    def has_etag(self) -> bool:
        return self.response_model is openapi.Record

    async def respond(self, request: Request, *resource: object) -> Response:
        started = time.perf_counter()
        given = self.parameters.read(request.scope["query_string"])
        answer = await self.handler(*resource, given, request)
        return answer if isinstance(answer, Response) else reply(answer, self.status, started, self.has_etag)

    async def plain_endpoint(self, request: Request) -> Response:
        """For a route that belongs to no collection."""
        try:
            return await self.respond(request)
        except Error as error:
            return failure(error)

    def add_to(self, router: APIRouter, tag: str, endpoint: Endpoint | None = None) -> None:
        in_path = [
            {"name": name, "in": "path", "required": True, "schema": {"type": "string", "minLength": 1}}
            for name in re.findall(r"{(\w+)", self.path)
        ]
        extra: dict[str, Any] = {"parameters": in_path + self.parameters.describe()}
        if self.method in ("POST", "PUT", "PATCH"):
            extra["requestBody"] = {"required": True, "content": {"application/json": {"schema": {"type": "object"}}}}
        responses: dict[int | str, dict[str, Any]] = {
            status: {"model": openapi.Refusal, "description": text} for status, text in _REFUSALS.items()
        }
        if self.handler is queries.export:
            extra["responses"] = {"200": {"content": {media_type: {} for media_type in queries.MEDIA_TYPES.values()}}}
        if self.has_etag:
            responses[self.status] = {"headers": _ETAG}
        if any(parameter["name"] == "id" for parameter in in_path):
            extra["parameters"] += [
                {"name": name, "in": "header", "description": text, "schema": {"type": "string"}}
                for name, text in _PRECONDITIONS.items()
            ]
            responses[412] = {"model": openapi.Refusal, "description": "A precondition is false. Nothing was changed."}
            if self.method in ("PUT", "PATCH"):
                responses[204] = {"description": "The change was made, but another stored value does not fit."}
            if self.method == "GET":
                responses[304] = {"description": "The record matches If-None-Match.", "headers": _ETAG}
        router.add_api_route(
            self.path,
            endpoint or self.plain_endpoint,
            methods=[self.method],
            name=self.handler.__name__,
            summary=self.handler.__doc__,
            tags=[tag],
            status_code=self.status,
            response_model=self.response_model,
            responses=responses,
            openapi_extra=extra,
        )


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
            with suppress(NotFound):  # it is not served, or is being dropped
                resources.append(await self.get(name, fresh=True))
        return resources


class _AnyText(PathConvertor):
    """Starlette's ``path`` drops a final line break, so two different ids would reach the same record."""

    regex = "(?s:.+)"


register_url_convertor("zpage_id", _AnyText())
_RECORD = "/records/{id:zpage_id}"

READS = [
    HttpRoute("GET", "/page", queries.page, parameters.PageParameters, openapi.RecordPage),
    HttpRoute("GET", "/facets", queries.facets, parameters.FacetParameters, openapi.Facets),
    HttpRoute("GET", "/aggregate", queries.aggregate, parameters.AggregateParameters, openapi.Groups),
    HttpRoute("GET", "/export", queries.export, parameters.ExportParameters, None, needs_fresh_schema=True),
    HttpRoute("GET", "/schema", queries.schema, Parameters, openapi.CollectionSchema, needs_fresh_schema=True),
    HttpRoute("GET", "/records", queries.page, parameters.PageParameters, openapi.RecordPage),
    HttpRoute("GET", _RECORD, records.get, Parameters, openapi.Record),
]
WRITES = [
    HttpRoute("POST", "/records", records.add, Parameters, openapi.Record, 201),
    HttpRoute("PUT", _RECORD, records.put, Parameters, openapi.Record, needs_fresh_schema=True),
    HttpRoute("PATCH", _RECORD, records.update, Parameters, openapi.Record),
]
DELETE = HttpRoute("DELETE", _RECORD, records.delete, Parameters, None, 204)
#: Only for ``zpage serve``. /explain would reveal the filter of ``within``. /stats covers hidden fields and other
#: tenants, and anybody could keep it scanning. /view is for the web page.
SERVED_READS = [
    HttpRoute("GET", "/explain", queries.explain, parameters.PageParameters, openapi.QuerySteps),
    HttpRoute("GET", "/stats", queries.stats, Parameters, openapi.Stats),
    HttpRoute("GET", "/view", view.view, parameters.ViewParameters, openapi.CollectionView, needs_fresh_schema=True),
]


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
