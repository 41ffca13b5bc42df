"""The few methods that have no sync twin to be derived from. The derived async classes inherit them."""

from collections.abc import Generator
from typing import TYPE_CHECKING, Any, TypeVar

from zpage.errors import InvalidQuery
from zpage.follower import Following
from zpage.wire.async_driver import AsyncDriver
from zpage.wire.link import Link

# Jedi takes ``Self`` for the class that defines the method, not the one that inherits it.
D = TypeVar("D", bound="AsyncDatabase")


class AsyncDatabase:
    _link: Link
    _driver: AsyncDriver
    _following: Following

    async def __aenter__(self: D) -> D:
        await self._driver.run(self._link.greet())
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._driver.run(self._following.close())
        await self._driver.close()

    def __await__(self: D) -> Generator[Any, None, D]:
        return self.__aenter__().__await__()


class AsyncQuery:
    def __bool__(self) -> bool:
        raise InvalidQuery("An async query has no truth value. Write `if await query.count():`.")

    if not TYPE_CHECKING:  # so that a type checker refuses a plain `for`

        def __iter__(self):
            raise InvalidQuery("This query is async. Iterate it with `async for`.")
