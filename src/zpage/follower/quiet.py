"""Tells from the server's count of changes that nothing was written, so that no sweep is needed."""

from typing import Any, NamedTuple

from redis.exceptions import ResponseError

from zpage.storage.catalog import LEASES
from zpage.wire.effects import Op
from zpage.wire.link import Link, evaluate
from zpage.wire.scripts import Script

COUNT = evaluate(Script("follower.count"), [LEASES], [])


class Count(NamedTuple):
    """Two values can be compared only if they have the same ``name``: see count.lua."""

    name: str
    value: int


def count_in(reply: Any) -> Count | None:
    return Count(reply[0].decode(), reply[1]) if isinstance(reply, list) else None


class Quiet:
    """The latest stretch of the count in which only this process's followers wrote, and they wrote no record."""

    def __init__(self, link: Link) -> None:
        self._link, self._first = link, 0
        #: The count as last read, plus the followers' writes since then.
        self.count: Count | None = None

    def read(self) -> Op[None]:
        """On a cluster it learns nothing, since each shard has its own count."""
        if not self._link.is_cluster:
            [reply] = yield from self._link.call_all([COUNT], tolerate=(ResponseError,))
            count = count_in(reply)
            self._first, self.count = count.value if count and count != self.count else self._first, count

    def add(self, writes: int) -> None:
        self.count = self.count and self.count._replace(value=self.count.value + writes)

    def is_since(self, earlier: Count | None) -> bool:
        """Whether nothing else was written between that count and the last ``read``."""
        last = self.count
        return bool(earlier and last and earlier.name == last.name and self._first <= earlier.value <= last.value)
