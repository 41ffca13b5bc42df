"""Gives each query to a replica, in turn, and to the primary if that one cannot answer.

Replicas lag by different amounts, and a read in several scripts is right only if it never goes back in time. So a
query, or a whole loop over one, stays on one server. It can move just once, to the primary, which is never behind.
There the step that failed starts over, and nothing that it learned on the replica is used.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

from zpage.errors import Error
from zpage.storage.failures import Failure
from zpage.storage.handle import Handle
from zpage.storage.view import View
from zpage.values.fields import ZonesUndecided
from zpage.wire.effects import Op
from zpage.wire.link import Link
from zpage.wire.replicas import ReplicaLink

T = TypeVar("T")

_turns: WeakKeyDictionary[Link, "count[int]"] = WeakKeyDictionary()


def for_reading(handle: Handle) -> Handle:
    """The handle for one query whose answer may lag. Whatever goes on to write must not use it."""
    return cast(Handle, _Pinned(handle)) if handle.link.replicas else handle


class _Pinned:
    """A handle whose ``current`` runs on one replica. All else is the primary's."""

    def __init__(self, handle: Handle) -> None:
        self._handle, self._has_chosen = handle, False
        self._replica: ReplicaLink | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._handle, name)

    def current(self, attempt: Callable[[View], Op[T]]) -> Op[T]:
        return self._handle.current(partial(self._anywhere, attempt))

    def _anywhere(self, attempt: Callable[[View], Op[T]], view: View) -> Op[T]:
        if not self._has_chosen:
            self._replica, self._has_chosen = (yield from _choose(view.link)), True
        if self._replica and self._replica.is_up:
            with suppress(Error, Failure, ZonesUndecided):  # if the query is at fault, the primary says so
                return (yield from attempt(view.on(self._replica)))
        self._replica = None
        return (yield from attempt(view))


def _choose(link: Link) -> Op[ReplicaLink | None]:
    turns = _turns.setdefault(link, count())
    for _ in link.replicas:
        replica = cast(ReplicaLink, link.replicas[next(turns) % len(link.replicas)])
        if (yield from replica.is_usable()):
            return replica
    return None
