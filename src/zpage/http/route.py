"""What a route is, and how it is added to a router along with its OpenAPI description."""

import re
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, NamedTuple

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from zpage import Error
from zpage.http import models
from zpage.http.parameters import Parameters
from zpage.http.responses import failure, reply

Endpoint = Callable[..., Awaitable[Response]]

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
    #: The media types of a route whose handler makes its own response, and not JSON.
    files: Iterable[str] = ()

    @property
    def has_etag(self) -> bool:
        return self.response_model is models.Record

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
            status: {"model": models.Refusal, "description": text} for status, text in _REFUSALS.items()
        }
        if self.files:
            extra["responses"] = {"200": {"content": {media_type: {} for media_type in self.files}}}
        if self.has_etag:
            responses[self.status] = {"headers": _ETAG}
        if any(parameter["name"] == "id" for parameter in in_path):
            extra["parameters"] += [
                {"name": name, "in": "header", "description": text, "schema": {"type": "string"}}
                for name, text in _PRECONDITIONS.items()
            ]
            responses[412] = {"model": models.Refusal, "description": "A precondition is false. Nothing was changed."}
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
