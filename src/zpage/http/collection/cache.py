"""Keeps collections open between requests."""

import time
from typing import Any

from zpage import NotFound, SchemaError
from zpage.asyncio import Database
from zpage.http.collection.exposure import Exposed, Resource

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
