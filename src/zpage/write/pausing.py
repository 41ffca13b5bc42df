"""Holds a write back just before it is sent, so that several can go in one script of the caller's choosing."""

from typing import Any

from zpage.wire.effects import Op
from zpage.write.commit import Commit, Outcome


class Paused:
    """A write, such as ``updating.update``. Its reads, repairs and retries go on as they do when it runs alone."""

    def __init__(self, write: Op[Any]) -> None:
        self._write = write
        #: What it wants to send. None before it has begun, and once it has ended.
        self.commit: Commit | None = None
        self.result: Any = None

    def advance(self, outcome: Outcome | None = None) -> Op[None]:
        """Begins the write, or gives it the outcome that it waits for, and runs it to its next commit or its end."""
        self.commit, write = None, self._write
        try:
            effect = write.send(outcome)
            while not isinstance(effect, Commit):
                try:
                    reply = yield effect
                except Exception as error:
                    effect = write.throw(error)
                else:
                    effect = write.send(reply)
            self.commit = effect
        except StopIteration as end:
            self.result = end.value
