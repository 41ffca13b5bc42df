"""Decides what the server is sent for each command that the front looks at, and runs long reads in steps.

The steps go over the client's own connection, while that client's other replies flow past unparsed.

A step's reply starts and ends with a random token, which is how it is found. A step that fails gets a plain
error instead. That is the right answer for the client too, so it flows past like any other, but the front
must still learn that the step is over. So when an error goes by, it sends a probe: two commands that can only
fail, and that quote the token. If they are answered before the token is, the step has failed.
"""

import re
import secrets
from functools import cache
from typing import Any

from zpage.errors import Error
from zpage.oncedb.commands import COMMANDS, Request, claims, parse
from zpage.oncedb.front.framing import Command, parse_whole
from zpage.oncedb.ops import ReplyBuilder
from zpage.storage import layout
from zpage.wire.effects import pack
from zpage.wire.scripts import Script

WATCHED = frozenset([*COMMANDS, b"multi", b"exec", b"discard", b"reset", b"client"])

_REFUSE = Script("oncedb.front.refuse")

#: The whole reply is held, because its length must go first.
MOST_REPLY_BYTES = 256 * 1024 * 1024

_TOO_LARGE = b"-ERR The reply would pass %d MB. Narrow the search, or ask for fewer fields.\r\n"
_PROBE_REPLY_BYTES = 512
#: A last line that is unfinished, or the lines that may turn out to open a step's reply.
_UNDECIDED = re.compile(rb"(\*7\r\n(\$32\r\n)?)?[^\n]{0,64}\Z")


class Translator:
    """One client's commands, in order.

    A long read can run in steps only if each is answered at once: not in a transaction, and not with replies
    off. The server's replies to MULTI and CLIENT REPLY are not seen here, so both are assumed to succeed.
    If they fail, a read runs as one script, which is correct in every state.
    """

    def __init__(self) -> None:
        self._queuing = self._silent = self._skipping = False

    def translate(self, piece: bytes | Command) -> bytes | Request:
        """The bytes to send, or a request to run in steps."""
        skipped, self._skipping = self._skipping, False
        if not isinstance(piece, Command):
            return piece
        if not claims(piece.words):
            self._follow([word.lower() for word in piece.words[:4]])
            return piece.raw
        try:
            request = parse(piece.words)
        except Error as error:
            return self.refusal(str(error))
        if request.stepwise and not (self._queuing or self._silent or skipped):
            return request
        return _evaluation(request.script, layout.pack(request.query))

    def refusal(self, message: str) -> bytes:
        """A command that the server answers with this error."""
        if self._queuing:
            # Only an error at the time of queuing makes EXEC discard the whole transaction.
            return pack([(message,)])
        return _evaluation(_REFUSE, message.encode())

    def _follow(self, words: list[bytes]) -> None:
        match words:
            case [b"multi"]:
                self._queuing = True
            case [b"exec", *_] | [b"discard"]:
                self._queuing = False
            case [b"reset"]:
                self._queuing = self._silent = False
            case [b"client", b"reply", b"on"] if not self._queuing:
                self._silent = False
            case [b"client", b"reply", b"skip"] if not self._queuing:
                self._skipping = True
            case [b"client", b"reply", b"off" | b"skip"]:
                self._silent = True


class _Step:
    """Picks one step's reply out of the server's bytes."""

    def __init__(self) -> None:
        self.token = secrets.token_hex(16).encode()
        self.is_over = False
        #: The step's reply. It stays empty if the step fails.
        self.envelope = b""
        #: What has not been relayed. Once the step is over, that is what followed its reply.
        self.unread = bytearray()
        self._mark = b"$32\r\n%b\r\n" % self.token
        self._searched = 0
        self._probe_reply: re.Pattern[bytes] | None = None

    def feed(self, data: bytes) -> bytes:
        """Returns the bytes that come before the step's reply."""
        self.unread += data
        before = b"" if self.envelope or self._searched else self._seek_start()
        if self._searched and not self.envelope:
            end = self.unread.find(self._mark, self._searched)
            if end < 0:
                self._searched = max(self._searched, len(self.unread) - len(self._mark))
                return before
            self.envelope = self._cut(end + len(self._mark))
        if not self._probe_reply:
            self.is_over = bool(self.envelope)
        elif probed := self._probe_reply.search(self.unread):
            del self.unread[probed.start() : probed.end()]
            self.is_over = True
        return before

    def probe_after(self, relayed: bytes) -> bytes:
        """The probe, if it is now needed."""
        if self.is_over or self._probe_reply or self._searched:
            return b""
        if not (relayed.startswith((b"-", b"+QUEUED")) or b"\n-" in relayed or b"\n+QUEUED" in relayed):
            return b""
        # Neither command is enough alone. Before login, Valkey answers an unknown command with a bare NOAUTH,
        # and a subscriber may not send HELLO.
        self._probe_reply = re.compile(
            rb"-ERR[^\r]*'%b'[^\r]*\r\n[^\r]*\r\n|-NOAUTH[^\r]*\r\n-ERR[^\r]*'%b'\r\n" % (self.token, self.token)
        )
        return pack([(self.token,), (b"HELLO", b"2", self.token)])

    def _seek_start(self) -> bytes:
        start = self.unread.find(b"*7\r\n" + self._mark)
        if start >= 0:
            self._searched = len(self._mark)
            return self._cut(start)
        if self._probe_reply:
            quoted = self.unread.find(b"'%b'" % self.token)
            return self._cut(max(0, (len(self.unread) if quoted < 0 else quoted) - _PROBE_REPLY_BYTES))
        undecided = _UNDECIDED.search(self.unread, max(0, len(self.unread) - 80))
        assert undecided
        return self._cut(undecided.start())

    def _cut(self, end: int) -> bytes:
        piece = bytes(self.unread[:end])
        del self.unread[:end]
        return piece


class SteppedRead:
    """Send ``start()`` to the server, then ``feed`` this all that comes back until it ``is_over``."""

    def __init__(self, request: Request) -> None:
        self.is_over = False
        self._builder = ReplyBuilder(request)
        self._step = _Step()
        self._count, self._items = 0, bytearray()

    def start(self) -> bytes:
        return _evaluation(self._builder.script, *self._builder.arguments(self._step.token))

    def feed(self, data: bytes) -> tuple[bytes, bytes]:
        """What to send to the client, and what to send to the server."""
        step = self._step
        before = step.feed(data)
        if not step.is_over:
            return before, step.probe_after(before)
        reply = self._add(step.envelope) if step.envelope else b""
        if reply is not None:
            self.is_over = True
            return b"".join([before, reply, step.unread]), b""
        self._step = _Step()
        return before + step.unread, self.start()

    def _add(self, envelope: bytes) -> bytes | None:
        """The client's reply, once there is one."""
        items = self._builder.take(parse_whole(envelope))
        nil = b"_\r\n" if envelope.startswith(b"_", envelope.index(self._step.token) + 34) else b"$-1\r\n"
        self._count += len(items)
        self._items += _encode(items, nil)
        if len(self._items) > MOST_REPLY_BYTES:
            return _TOO_LARGE % (MOST_REPLY_BYTES >> 20)
        return b"*%d\r\n" % self._count + self._items if self._builder.is_complete else None


def _encode(items: list[Any], nil: bytes) -> bytes:
    """The items of an array: perhaps a leading integer, then strings and nils."""
    if items and isinstance(items[0], int):
        return b":%d\r\n" % items[0] + _encode(items[1:], nil)
    if items and None not in items:
        return pack([tuple(items)]).partition(b"\n")[2]  # a command is an array of strings
    return b"".join([nil if item is None else b"$%d\r\n%b\r\n" % (len(item), item) for item in items])


def _evaluation(script: Script, *args: bytes) -> bytes:
    """The source goes with every call: NOSCRIPT in mid-pipeline or in EXEC could not be retried in order."""
    return pack([(b"EVAL_RO" if script.only_reads else b"EVAL", _compact(script), b"0", *args)])


@cache
def _compact(script: Script) -> bytes:
    """The server hashes the source on each call, so comments and indentation would cost time.

    It also hangs up on a client that sends 16 kB before logging in, so every script must stay below that.
    """
    return re.sub(r"(?m)^ *(--.*\n)?\n*", "", script.source).encode()
