"""The link to a replica that was named to ``connect``. It only reads, and never waits for a fault to pass."""

import logging
import math
import time

from redis import exceptions

from zpage.errors import Error, Unsupported
from zpage.wire.cache import Cache
from zpage.wire.effects import Background, Command, Destination, Op
from zpage.wire.link import RESTART_SECONDS, Call, Link
from zpage.wire.refusals import lacks_scratch
from zpage.wire.target import Target

log = logging.getLogger("zpage")

#: How long a replica counts as healthy after a check, and how long it is avoided after a failure.
CHECK_SECONDS, REST_SECONDS = 1.0, 5.0


def link_to(target: Target, cache_bytes: int) -> Link:
    link = Link(target, Cache(cache_bytes))
    link.replicas = [ReplicaLink(target, number, link.cache) for number in range(1, len(target.replicas) + 1)]
    return link


class ReplicaLink(Link):
    def __init__(self, primary: Target, number: int, cache: Cache) -> None:
        super().__init__(primary.replicas[number - 1], cache)
        self._node, self._is_greeted = Destination(replica=number), True
        self._is_primary = self.target.label == primary.label
        self.is_up, self._is_read_only, self._check_at = True, False, -math.inf

    def is_usable(self) -> Op[bool]:
        """Whether it answers, and is connected to a primary. No caller waits to find out whether it is back."""
        if time.monotonic() >= self._check_at:
            self._check_at = time.monotonic() + REST_SECONDS  # so that only one caller checks
            if self.is_up:
                yield from self._check()
            else:
                yield Background(self._check())
        return self.is_up

    def _check(self) -> Op[None]:
        try:
            [info] = yield from self.call_all([Call((b"INFO", b"replication"))], None, (exceptions.ResponseError,))
        except Error as error:
            return self._rest(str(error))
        if isinstance(info, bytes):  # a host may withhold it
            if b"master_link_status:up" not in info and not self._is_primary:
                return self._rest("It is not connected to a primary.")
            self._is_read_only = b"slave_read_only:1" in info
        self.is_up, self._check_at = True, time.monotonic() + CHECK_SECONDS

    def _rest(self, reason: str) -> None:
        if self.is_up:
            log.warning("Queries avoid the replica %s until it is back. %s", self.target.label, reason)
        self.is_up, self._check_at = False, time.monotonic() + REST_SECONDS

    def route(self, call: Call) -> Destination:
        if call.writes or (call.script and not call.script.only_reads):
            raise Unsupported(f"{self.target.label} is a replica, which zpage only reads.")
        return self._node

    def _command(self, call: Call) -> Command:
        # The driver drops a connection that says READONLY, and under EVALSHA_RO the refusal has other words.
        return call.as_read_only() if self._is_read_only else super()._command(call)

    def _patience(self, cause: Exception, in_doubt: bool) -> float:
        return RESTART_SECONDS if isinstance(cause, exceptions.NoScriptError) else 0

    def _give_up(self, cause: Exception, in_doubt: bool) -> Error:
        error = super()._give_up(cause, in_doubt)
        if not lacks_scratch(cause):
            self._rest(str(error))
        return error
