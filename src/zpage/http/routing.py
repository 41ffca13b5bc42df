"""The routes of a collection, and how each request finds its way to an answer."""

import re
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import Annotated, Any, NamedTuple

from fastapi import APIRouter, Depends, Request, Response
from pydantic import BaseModel
from starlette.convertors import PathConvertor, register_url_convertor

from zpage import Error, Forbidden, InvalidQuery, Q, SchemaError
from zpage.asyncio import Database
from zpage.http import reading, shapes, writing
from zpage.http.discretion import discreet
from zpage.http.exposure import Exposed, Resource
from zpage.http.parameters import FacetParameters, PageParameters, Parameters
from zpage.http.replies import failure, reply
from zpage.http.shelf import Shelf
from zpage.wire.async_driver import AsyncDriver


class _AnyText(PathConvertor):
    """Starlette's ``path`` drops a final line break, and so would take one id for another."""

    regex = "(?s:.+)"


register_url_convertor("zpage_id", _AnyText())
_RECORD = "/records/{id:zpage_id}"


class Route(NamedTuple):
    method: str
    path: str
    #: Its docstring is the route's summary.
    answer: Callable[..., Awaitable[Any]]
    parameters: type[Parameters]
    shape: type[BaseModel] | None
    status: int = 200


READS = [
    Route("GET", "/page", reading.page, PageParameters, shapes.RecordPage),
    Route("GET", "/facets", reading.facets, FacetParameters, shapes.Facets),
    Route("GET", "/schema", reading.schema, Parameters, shapes.CollectionSchema),
    Route("GET", "/records", reading.page, PageParameters, shapes.RecordPage),
    Route("GET", _RECORD, reading.get, Parameters, shapes.Record),
]
WRITES = [
    Route("POST", "/records", writing.add, Parameters, shapes.Record, 201),
    Route("PUT", _RECORD, writing.put, Parameters, shapes.Record),
    Route("PATCH", _RECORD, writing.update, Parameters, shapes.Record),
]
DELETE = Route("DELETE", _RECORD, writing.delete, Parameters, None, 204)
#: Never for an exposed collection: it would spell out the filter of ``within``.
EXPLAIN = Route("GET", "/explain", reading.explain, PageParameters, shapes.QuerySteps)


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
        add_collection_routes(routes, f"/{exposed.name}", Shelf(db, exposed), wanted)
    return routes


def check_is_async(db: object) -> None:
    if not isinstance(getattr(db, "_driver", None), AsyncDriver):
        raise InvalidQuery("The HTTP routes need the async API. Pass zpage.asyncio.connect(...).")


def add_collection_routes(routes: APIRouter, prefix: str, shelf: Shelf, wanted: Iterable[Route]) -> None:
    for route in wanted:
        tag = shelf.exposed.name if shelf.exposed else "collections"
        add_route(routes, route._replace(path=prefix + route.path), _endpoint(route, shelf), tag)


def add_route(routes: APIRouter, route: Route, endpoint: Callable[..., Awaitable[Response]], tag: str) -> None:
    in_path = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string", "minLength": 1}}
        for name in re.findall(r"{(\w+)", route.path)
    ]
    extra: dict[str, Any] = {"parameters": in_path + route.parameters.describe()}
    if route.method in ("POST", "PUT", "PATCH"):
        extra["requestBody"] = {"required": True, "content": {"application/json": {"schema": {"type": "object"}}}}
    refusals = {"4XX": "The request is at fault.", "5XX": "The data cannot be reached or stored now."}
    routes.add_api_route(
        route.path,
        endpoint,
        methods=[route.method],
        name=route.answer.__name__,
        summary=route.answer.__doc__,
        tags=[tag],
        status_code=route.status,
        response_model=route.shape,
        responses={status: {"model": shapes.Refusal, "description": text} for status, text in refusals.items()},
        openapi_extra=extra,
    )


def _endpoint(route: Route, shelf: Shelf) -> Callable[..., Awaitable[Response]]:
    exposed = shelf.exposed

    async def respond(request: Request, scope: Q | None, fresh: bool = route.answer is reading.schema) -> Response:
        resource = None
        name = exposed.name if exposed else request.path_params["collection"]
        try:
            resource = _confined(await shelf.get(name, fresh), scope)
            started = time.perf_counter()
            given = route.parameters.read(request.scope["query_string"])
            return reply(await route.answer(resource, given, request), route.status, started)
        except Error as error:
            if isinstance(error, InvalidQuery) and not fresh:
                return await respond(request, scope, fresh=True)  # the field may be a new one
            return failure(await discreet(error, resource) if exposed else error)

    async def unconfined(request: Request) -> Response:
        return await respond(request, None)

    if not (exposed and exposed.within):
        return unconfined

    async def confined(request: Request, scope: Annotated[Any, Depends(exposed.within)]) -> Response:
        if not isinstance(scope, Q):  # a forgotten return must not open everything
            return failure(await discreet(Forbidden(f"within returned a {type(scope).__name__}, not a Q."), None))
        return await respond(request, scope)

    return confined


def _confined(resource: Resource, scope: Q | None) -> Resource:
    return resource if scope is None else resource.within(scope)
