"""Who may reach the app: the checks of Host, Origin and token, which come before any route.

Listening on loopback is not enough, since any page open in the user's browser can send requests there, or point
a name of its own at 127.0.0.1 and read the answers.
"""

import hmac
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from ipaddress import ip_address

from fastapi import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from zpage import InvalidSetting
from zpage.http.responses import refuse

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+?)\.?)(?::\d+)?", re.ASCII)
_LISTED = re.compile(r"[^,\s]+")
_PROXIED = {
    b"x-forwarded-for": _LISTED,
    b"x-real-ip": _LISTED,
    b"forwarded": re.compile(r'for="?([^";,\s]+)', re.IGNORECASE),
}
_HEADERS = [
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"no-store"),
]
_PAGE_HEADERS = [
    *_HEADERS,
    (b"referrer-policy", b"no-referrer"),
    (
        b"content-security-policy",
        b"default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        b"require-trusted-types-for 'script'",
    ),
]


@dataclass(frozen=True)
class Access:
    """By default anyone on this machine may read, and nobody may write."""

    write: bool = False
    #: Clients send it as ``Authorization: Bearer TOKEN``. Without one, only loopback is answered.
    token: str | None = field(default=None, repr=False)
    #: Names by which the app is reached, beside localhost and IP addresses.
    hosts: Sequence[str] = ()
    #: Other sites whose pages may call it, such as ``http://localhost:5173``.
    origins: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.token is not None and not re.fullmatch(r"[!-~]+", self.token):
            raise InvalidSetting("A token is printable ASCII with no spaces. `openssl rand -hex 16` makes one.")
        for origin in self.origins:
            if not re.fullmatch(r"https?://[a-z0-9.:\[\]_-]+", origin):
                raise InvalidSetting(
                    "Write an origin as a browser sends it, such as http://localhost:5173: no path or *."
                )
        for host in self.hosts:
            if not re.fullmatch(r"[\w-][\w.-]+", host, re.ASCII):
                raise InvalidSetting("Write a host as its name alone, such as data.example.com: no port or *.")


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    try:
        return ip_address(host.removeprefix("::ffff:")).is_loopback
    except ValueError:
        return host == "localhost"


def _senders(scope: Scope) -> Iterator[str]:
    """The client's address, and each that a proxy says it is acting for."""
    if scope.get("client"):
        yield scope["client"][0]
    for name, value in scope["headers"]:
        if name in _PROXIED:
            for sender in _PROXIED[name].findall(value.decode("latin-1")):
                parts = _HOST.fullmatch(sender)  # some proxies add the port
                yield parts[1] or parts[2] if parts else sender


class AccessMiddleware:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access
        self._credentials = f"{access.token}".encode()
        self._origins = {origin.encode() for origin in access.origins}
        self._is_ours = lru_cache(maxsize=64)(self._is_our_host)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        # These paths hold no data, and neither a browser nor a health check sends a token for them.
        is_page = path in ("/", "/health") or path.startswith("/static/")

        async def send_guarded(message: Message) -> None:
            if "headers" in message:
                message["headers"] = [*message["headers"], *(_PAGE_HEADERS if is_page else _HEADERS)]
            await send(message)

        return await (self._refusal(scope, is_page) or self._app)(scope, receive, send_guarded)

    def _refusal(self, scope: Scope, is_page: bool) -> Response | None:
        headers = dict(scope["headers"])
        host, origin = headers.get(b"host", b""), headers.get(b"origin")
        if not self._is_ours(host):
            return refuse(403, "The Host header names another site. If that name is yours, pass --allow-host.")
        if origin is None:
            # An image or a script on another site's page sends no Origin.
            is_foreign = headers.get(b"sec-fetch-site", b"").endswith(b"-site")
            is_foreign = is_foreign and headers.get(b"sec-fetch-dest") != b"document"
        else:
            is_foreign = origin.partition(b"://")[2] != host and origin not in self._origins
        if is_foreign:
            return refuse(403, "The request comes from another Origin. If that site is yours, pass --allow-origin.")
        if self._access.token is None:
            if not all(map(is_loopback, _senders(scope))):
                return refuse(403, "Without a token, only this machine is answered. Pass --token.")
        elif not (is_page or self._has_token(headers.get(b"authorization", b""))):
            return refuse(401, "Send the token as Authorization: Bearer TOKEN.", {"www-authenticate": "Bearer"})
        if not self._access.write and scope["method"] in ("POST", "PUT", "PATCH", "DELETE"):
            return refuse(405, "This server is read-only. Start it with --write.", {"allow": "GET"})
        return None

    def _is_our_host(self, header: bytes) -> bool:
        if not (parts := _HOST.fullmatch(header.decode("latin-1").lower())):
            return False
        host = parts[1] or parts[2]
        is_address = bool(parts[1] or re.fullmatch(r"[\d.]+", host))  # DNS rebinding needs a name
        is_named = host in (name.lower().removesuffix(".") for name in self._access.hosts)
        return is_loopback(host) or is_named or (is_address and self._access.token is not None)

    def _has_token(self, authorization: bytes) -> bool:
        scheme, _, credentials = authorization.partition(b" ")
        return scheme.lower() == b"bearer" and hmac.compare_digest(credentials.strip(), self._credentials)
