"""Gets a collection through the builds that its users wait for: a migration, and that of a Unique index.

Whoever waits also builds, because the process that began may have died.
"""

import logging
import math
import time
from collections.abc import Callable
from typing import Self, TypeVar

from zpage.errors import AccessDenied, ServerError, UnfitRecords
from zpage.lifecycle import building
from zpage.repair.entries import Progress
from zpage.storage.handle import Handle
from zpage.storage.view import View
from zpage.wire.effects import Op, Sleep
from zpage.wire.refusals import refuses_writes

T = TypeVar("T")

log = logging.getLogger("zpage")

_POLL_SECONDS = 0.05
#: A thread or task that has reported no progress for this long may have been cancelled.
_SILENCE_SECONDS = 5


class WaitingHandle(Handle):
    """Of the threads or tasks that share it, one builds at a time."""

    _last_progress = -math.inf
    #: What each call has to wait for first, if the database follows: see follower/__init__.py.
    delay: Callable[[Handle], Op[None] | None] | None = None

    def without_model(self) -> Self:
        handle = super().without_model()
        handle.delay = self.delay
        return handle

    def current(self, attempt: Callable[[View], Op[T]]) -> Op[T]:
        delay = self.delay and self.delay(self)
        return self._after(delay, attempt) if delay else Handle.current(self, attempt)

    def _after(self, delay: Op[None], attempt: Callable[[View], Op[T]]) -> Op[T]:
        yield from delay
        return (yield from Handle.current(self, attempt))

    def wait_for_build(self) -> Op[None]:
        if time.monotonic() < self._last_progress + _SILENCE_SECONDS:
            yield Sleep(_POLL_SECONDS)
            yield from self.refresh()
            return
        self._note_progress()
        try:
            yield from self.refresh()
            yield from _finish(self, self._note_progress)
            yield from building.trim(self)  # writers could not while the index was incomplete
        finally:
            self._last_progress = -math.inf

    def _note_progress(self, *_: object) -> None:
        self._last_progress = time.monotonic()


def migrate(handle: Handle, progress: Progress | None) -> Op[None]:
    if handle.view.schema.is_migrating:
        yield from _finish(handle, progress)


def _finish(handle: Handle, progress: Progress | None) -> Op[None]:
    """What does not fit is no fault of the call that waits, so it is only logged."""
    builder = Handle(handle.link, handle.view.schema)
    try:
        if problems := (yield from building.finish(builder, progress)):
            log.warning("%s has %d problems, which `zpage check` lists.", handle.name, len(problems))
    except UnfitRecords as error:
        log.warning("%s", error)
    except ServerError as error:
        if not (builder.view.schema.is_migrating and (isinstance(error, AccessDenied) or refuses_writes(error))):
            raise
        raise type(error)(
            f"An earlier zpage stored {handle.name}, and this client cannot migrate it. Run `zpage index {handle.name}`"
            f" once on the primary, as a user who may write. {error}"
        ) from error.__cause__
    yield from handle.refresh()
