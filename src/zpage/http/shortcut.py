"""Takes a read straight to its endpoint.

FastAPI's routing and dependency machinery costs about as much as a query, and these endpoints use none of it.
"""

from fastapi import FastAPI, Request
from fastapi.routing import APIRoute
from starlette.types import Receive, Scope, Send


class Shortcut:
    def __init__(self, app: FastAPI) -> None:
        self._app = app
        reads = [route for route in app.routes if isinstance(route, APIRoute) and "GET" in (route.methods or ())]
        self._endpoints = [(route.path_regex.match, route.endpoint) for route in reads]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") == "GET" and not scope.get("root_path"):
            for match, endpoint in self._endpoints:
                if found := match(scope["path"]):
                    scope["path_params"] = found.groupdict()
                    response = await endpoint(Request(scope, receive))
                    await response(scope, receive, send)
                    return
        await self._app(scope, receive, send)
