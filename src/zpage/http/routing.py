"""The routes of a collection, and how each request finds its way to an answer."""

from collections.abc import Iterable
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response
from starlette.convertors import PathConvertor, register_url_convertor

from zpage import Error, Forbidden, InvalidQuery, Q, SchemaError
from zpage.asyncio import Database
from zpage.http import reading, shapes, writing
from zpage.http.discretion import discreet
from zpage.http.exposure import Exposed
from zpage.http.parameters import FacetParameters, PageParameters, Parameters
from zpage.http.replies import failure
from zpage.http.route import Endpoint, Route
from zpage.http.shelf import Shelf
from zpage.wire.async_driver import AsyncDriver


class _AnyText(PathConvertor):
    """Starlette's ``path`` drops a final line break, and so would take one id for another."""

    regex = "(?s:.+)"


register_url_convertor("zpage_id", _AnyText())
_RECORD = "/records/{id:zpage_id}"

READS = [
    Route("GET", "/page", reading.page, PageParameters, shapes.RecordPage),
    Route("GET", "/facets", reading.facets, FacetParameters, shapes.Facets),
    Route("GET", "/schema", reading.schema, Parameters, shapes.CollectionSchema, needs_fresh_schema=True),
    Route("GET", "/records", reading.page, PageParameters, shapes.RecordPage),
    Route("GET", _RECORD, reading.get, Parameters, shapes.Record),
]
WRITES = [
    Route("POST", "/records", writing.add, Parameters, shapes.Record, 201),
    Route("PUT", _RECORD, writing.put, Parameters, shapes.Record, needs_fresh_schema=True),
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
    tag = shelf.exposed.name if shelf.exposed else "collections"
    for route in wanted:
        route._replace(path=prefix + route.path).add_to(routes, tag, _endpoint(route, shelf))


def _endpoint(route: Route, shelf: Shelf) -> Endpoint:
    exposed = shelf.exposed

    async def respond(request: Request, scope: Q | None, fresh: bool = route.needs_fresh_schema) -> Response:
        resource = None
        name = exposed.name if exposed else request.path_params["collection"]
        try:
            resource = await shelf.get(name, fresh)
            resource = resource if scope is None else resource.within(scope)
            return await route.respond(request, resource)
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
