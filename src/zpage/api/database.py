"""A connection to one server or cluster."""

from collections.abc import Generator
from typing import TYPE_CHECKING, Any

from zpage.wire.link import Link
from zpage.wire.methods import D, Driven
from zpage.wire.sync_driver import SyncDriver

if TYPE_CHECKING:
    from zpage.wire.async_driver import AsyncDriver


class Database(Driven[D]):
    """What ``connect`` returns. Share one between threads or tasks."""

    def __init__(self, link: Link, driver: D) -> None:
        self._link = link
        self._driver = driver

    def __repr__(self) -> str:
        return f"<zpage.Database at {self._link.target.label}>"

    def close(self) -> Any:
        """Closes the idle connections (``await`` it when async). A later call opens new ones."""
        return self._driver.close()

    def __enter__(self: "Database[SyncDriver]") -> "Database[SyncDriver]":
        return self

    def __exit__(self: "Database[SyncDriver]", *exception: object) -> None:
        self.close()

    async def __aenter__(self: "Database[AsyncDriver]") -> "Database[AsyncDriver]":
        await self._driver.run(self._link.greet())
        return self

    async def __aexit__(self: "Database[AsyncDriver]", *exception: object) -> None:
        await self.close()

    def __await__(self: "Database[AsyncDriver]") -> Generator[Any, None, "Database[AsyncDriver]"]:
        return self.__aenter__().__await__()
