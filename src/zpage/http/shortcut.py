"""Takes a request straight to its endpoint.

FastAPI's routing and dependency machinery costs about as much as a query, and these endpoints use none of it.
"""

from collections import defaultdict

from fastapi import FastAPI, HTTPException, Request
from fastapi.routing import APIRoute
from starlette.types import Receive, Scope, Send

from zpage.http.replies import refuse


class Shortcut:
    def __init__(self, app: FastAPI) -> None:
        self._app = app
        self._routes: defaultdict[str, list[APIRoute]] = defaultdict(list)
        for route in app.routes:
            if isinstance(route, APIRoute):
                for method in route.methods or ():
                    self._routes[method].append(route)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        for route in () if scope.get("root_path") else self._routes.get(scope.get("method", ""), ()):
            if found := route.path_regex.match(scope["path"]):
                scope["path_params"] = found.groupdict()
                try:
                    response = await route.endpoint(Request(scope, receive))
                except HTTPException as error:
                    response = refuse(error.status_code, error.detail)
                await response(scope, receive, send)
                return
        await self._app(scope, receive, send)
