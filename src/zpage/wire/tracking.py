"""A connection on which a server reports the keys that change: client tracking, broadcast over RESP3.

That needs neither CONFIG nor REDIRECT. The server sends one report for each prefix and each pass of its event loop.

A server buffers the reports that nobody reads, so a frozen process could fill it. The connection therefore has a
dead man's switch. The client keeps a few *beats* queued on it. A beat switches to RESP3, subscribes to a channel,
blocks for half a second, unsubscribes and switches back to RESP2, in which the server sends no reports. The server
runs the end of one beat and the start of the next in one go, so nothing is missed while the client keeps adding beats.
When it stops, the reports end within three seconds, and so does the subscription that shows it to be alive.
"""

import time
from collections import deque
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import hiredis
from redis.connection import DefaultParser
from redis.exceptions import ConnectionError, RedisError, ResponseError

from zpage.wire.effects import Command, Destination, pack
from zpage.wire.target import Target

_PATIENCE_SECONDS = 10
_BEAT_MS, _BEATS = 500, 6
#: After a longer pause in reading, new beats may not arrive before the last old one ends.
_LONGEST_PAUSE_SECONDS = (_BEATS - 2) * _BEAT_MS / 1000
#: A longer time between two beats, by the server's clock, means that the second one came late.
_MOST_BETWEEN_BEATS_US = 100_000

#: The replies of a beat that mean something.
_Reply: TypeAlias = Literal["began", "probe", "ended"] | None


class _ReportParser(DefaultParser):  # type: ignore[misc, valid-type]
    def handle_push_response(self, response: Any, **options: Any) -> Any:
        """Returns a report to whoever reads. redis-py would hand it to its own cache, and to nobody else."""
        return response


class Tracker:
    """The methods block, and raise RedisError or OSError. A server that will not track raises ResponseError at once.

    ``name`` names the connection, and is its channel if it ``subscribes``. ``own_prefix`` begins keys that belong to
    the node and that nobody else uses. ``probe`` is a command to run at the start of each beat.
    """

    def __init__(
        self,
        target: Target,
        node: Destination,
        prefixes: Sequence[bytes],
        name: bytes,
        own_prefix: bytes,
        subscribes: bool,
        probe: Command | None,
    ) -> None:
        self.own_prefix = own_prefix
        #: The keys of each report, in order, and None for a flush. The caller takes them.
        self.reports: list[list[bytes] | None] = []
        #: The probe's reply at a moment up to which every report has been read.
        self.probed: Any = None
        self._name, self._subscribes, self._probe = name, subscribes, probe
        self._connection = target.open(
            node, protocol=3, parser_class=_ReportParser, decode_responses=False, socket_timeout=_PATIENCE_SECONDS
        )
        self._expected = deque[_Reply]()
        self._beats, self._ended_us, self._probe_reply, self._mark = 0, 0, None, b""
        self._error: Exception | None = None
        self._heard_at = self._beat_at = self._polled_at = time.monotonic()
        #: Whether no report has come since the last mark, so that none can be waiting in the server.
        self.is_settled = True

        words = [word for prefix in (own_prefix, *prefixes) for word in (b"PREFIX", prefix)]
        # A trial beat that does not block shows at once whether the server allows all of a beat's commands.
        opening = [command for command, reply in self._beat(blocks=False) if reply != "probe"]
        opening += (b"HELLO", 3, b"SETNAME", name), (b"CLIENT", b"TRACKING", b"ON", b"BCAST", *words)
        try:
            self._connection.connect()
            self._send([*((command, None) for command in opening), *self._beat() * _BEATS])
            while self._expected.count("began") == _BEATS:
                self._receive()
        except BaseException:
            self.close()
            raise

    @property
    def heard_at(self) -> float:
        """Every change before this moment is in ``reports``, or was taken from there."""
        return min(self._heard_at, self._beat_at + 2 * _BEAT_MS / 1000)  # a connection with no beat may be dead

    def poll(self) -> None:
        """Reads what has arrived, and keeps the beats going. It leaves an error for ``check`` to raise."""
        if self._error:
            return
        try:
            began = time.monotonic()
            self._drain()
            if self._beats < _BEATS:
                self._send(self._beat() * (_BEATS - self._beats))
            if time.monotonic() > self._polled_at + _LONGEST_PAUSE_SECONDS:
                raise ConnectionError("This process was held up, so the server may have left out reports.")
            if began > self._beat_at + _PATIENCE_SECONDS:
                raise ConnectionError("The server has stopped answering.")
            self._polled_at = began
            self._heard_at = began if self.is_settled else self._heard_at
        except (RedisError, OSError) as error:
            self._error = error

    def check(self) -> None:
        if self._error:
            raise self._error

    def wait_for(self, mark: bytes, marked_at: float) -> None:
        """Reads up to the report of a key under ``own_prefix``, which the caller began to write at ``marked_at``."""
        while self._mark != mark:
            if time.monotonic() > marked_at + _PATIENCE_SECONDS:
                raise ConnectionError("The server has stopped reporting.")
            self.check()
            self._receive()
            self.poll()
        self._heard_at = max(self._heard_at, marked_at)

    def close(self) -> None:
        """In a forked child, this leaves the parent's connection as it is."""
        self._connection.disconnect()

    def _beat(self, blocks: bool = True) -> list[tuple[Command, _Reply]]:
        wait = (b"BLOCK", _BEAT_MS) if blocks else ()
        beat: list[tuple[Any, _Reply]] = [
            ((b"HELLO", 3), None),
            (self._subscribes and (b"SUBSCRIBE", self._name), None),
            ((b"TIME",), "began"),
            (self._probe, "probe"),
            ((b"XREAD", *wait, b"STREAMS", self.own_prefix, b"$"), None),
            ((b"TIME",), "ended"),
            (self._subscribes and (b"UNSUBSCRIBE",), None),
            ((b"HELLO", 2), None),
        ]
        return [(command, reply) for command, reply in beat if command]

    def _send(self, commands: list[tuple[Command, _Reply]]) -> None:
        self._expected += (reply for _, reply in commands)
        self._beats += sum(reply == "ended" for _, reply in commands)
        self._connection.send_packed_command([pack([command for command, _ in commands])], False)

    def _drain(self) -> None:
        """Stops after a beat's length, since a flood of reports may never leave the socket empty."""
        deadline = time.monotonic() + _BEAT_MS / 1000
        while time.monotonic() < deadline and self._connection.can_read(0):
            self._receive()

    def _receive(self) -> None:
        try:
            message = self._connection.read_response(push_request=True)
        except ResponseError as error:
            message = error
        if isinstance(message, hiredis.PushNotification) and message[0] == b"invalidate":
            self._take_report(message[1])
        elif self._expected:
            self._take_reply(self._expected.popleft(), message)
        else:
            raise ConnectionError(f"The server sent {message!r:.80} unasked.")

    def _take_report(self, keys: list[bytes] | None) -> None:
        if keys and keys[0].startswith(self.own_prefix):
            self._mark, self.is_settled = keys[-1], True
        else:
            self.reports.append(keys)
            self.is_settled = False

    def _take_reply(self, expected: _Reply, reply: Any) -> None:
        if expected == "probe":
            self._probe_reply = None if isinstance(reply, ResponseError) else reply
        elif isinstance(reply, ResponseError):
            raise reply
        elif expected == "ended":
            self._beats, self._beat_at, self._ended_us = self._beats - 1, time.monotonic(), _microseconds(reply)
            self.probed = self._probe_reply
        elif expected == "began" and self._ended_us and _microseconds(reply) > self._ended_us + _MOST_BETWEEN_BEATS_US:
            raise ConnectionError("A beat came late, so the server may have left out reports.")


def _microseconds(time_reply: list[bytes]) -> int:
    return int(time_reply[0]) * 10**6 + int(time_reply[1])
