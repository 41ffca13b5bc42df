"""The routes for raw keys. They see the whole database, so only ``create_app`` has them."""

import asyncio
from typing import Any

from fastapi import APIRouter, HTTPException, Request

from zpage import parse_lookups
from zpage.asyncio import Database
from zpage.http import models
from zpage.http.parameters import AuditParameters, KeyFilter, KeyPageParameters, KeysParameters, split_pair
from zpage.http.routes import HttpRoute
from zpage.keyspace import unescape, unescape_pattern
from zpage.keyspace.api import Filters
from zpage.present import page_object


class _Handlers:
    def __init__(self, db: Database) -> None:
        self._keyspace = db.keyspace
        #: An audit reads every key, so reloading the page must not pile them onto the server.
        self._auditing = asyncio.Lock()

    async def keys(self, given: KeysParameters, request: Request) -> dict[str, Any]:
        """A batch of the matching keys. The scan has ended only when nextCursor is null."""
        filters = _filters(given)
        if given.where:
            filters["where"] = parse_lookups(split_pair("where", text) for text in given.where)
        batch = await self._keyspace.scan(_pattern(given), cursor=given.cursor or None, size=given.page_size, **filters)
        content = [key.as_dict() for key in batch.items]
        return {"content": content, "hasNext": batch.cursor is not None, "nextCursor": batch.cursor}

    async def audit(self, given: AuditParameters, request: Request) -> dict[str, Any]:
        """The families of keys, with their memory and TTLs. Those that leak most come first."""
        async with self._auditing:
            if await request.is_disconnected():
                raise HTTPException(408, "The client left while an earlier audit ran.")
            allowed = map(unescape_pattern, given.allow)
            audit = await self._keyspace.audit(
                _pattern(given), allow=allowed, examples=given.examples, **_filters(given)
            )
            return audit.as_dict()

    async def key_page(self, given: KeyPageParameters, request: Request) -> dict[str, Any]:
        """A page of one key's members, with the total."""
        page = await self._keyspace.page(
            unescape(given.key),
            given.page_index + 1,
            given.page_size,
            prefix=_name(given.prefix),
            min=given.min,
            max=given.max,
            desc=given.desc,
            join=_name(given.join),
        )
        return page_object(page, [entry.as_dict() for entry in page.items])


def add_key_routes(routes: APIRouter, db: Database) -> None:
    handlers = _Handlers(db)
    for route in (
        HttpRoute("GET", "/api/keys", handlers.keys, KeysParameters, models.KeyBatch),
        HttpRoute("GET", "/api/ttl", handlers.audit, AuditParameters, models.Audit),
        HttpRoute("GET", "/api/page", handlers.key_page, KeyPageParameters, models.KeyPage),
    ):
        route.add_to(routes, "keys")


def _name(printed: str | None) -> bytes | None:
    return None if printed is None else unescape(printed)


def _pattern(given: KeyFilter) -> bytes | None:
    return unescape_pattern(given.pattern) if given.pattern else None


def _filters(given: KeyFilter) -> Filters:
    return {"prefix": _name(given.prefix or None), "type": given.type or None, "no_ttl": given.no_ttl}
