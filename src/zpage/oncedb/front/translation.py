"""Decides what the server is sent for each command that the front looks at."""

import re
from functools import cache

from zpage.errors import Error
from zpage.oncedb.commands import COMMANDS, Request, claims, parse
from zpage.oncedb.front.framing import Command
from zpage.storage import layout
from zpage.wire.effects import pack
from zpage.wire.scripts import Script

WATCHED = frozenset([*COMMANDS, b"multi", b"exec", b"discard", b"reset", b"client"])

_REFUSE = Script("oncedb.front.refuse")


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
        return evaluation(request.script, layout.pack(request.query))

    def refusal(self, message: str) -> bytes:
        """A command that the server answers with this error."""
        if self._queuing:
            # Only an error at the time of queuing makes EXEC discard the whole transaction.
            return pack([(message,)])
        return evaluation(_REFUSE, message.encode())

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


def evaluation(script: Script, *args: bytes) -> bytes:
    """The source goes with every call: NOSCRIPT in mid-pipeline or in EXEC could not be retried in order."""
    return pack([(b"EVAL_RO" if script.only_reads else b"EVAL", _compact(script), b"0", *args)])


@cache
def _compact(script: Script) -> bytes:
    """The server hashes the source on each call, so comments and indentation would cost time.

    It also hangs up on a client that sends 16 kB before logging in, so every script must stay below that.
    """
    return re.sub(r"(?m)^ *(--.*\n)?\n*", "", script.source).encode()
