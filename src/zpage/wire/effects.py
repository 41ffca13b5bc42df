"""What an operation may ask of a driver.

An operation is a generator. It yields these effects, receives each one's outcome, and returns its result.
It never touches a connection or a clock that blocks, so the sync and async drivers can both run it.
"""

from collections.abc import AsyncIterator, Callable, Generator, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import hiredis

T = TypeVar("T")

Command: TypeAlias = tuple[bytes | str | int, ...]


@dataclass(slots=True)
class EachKey:
    """The same command for each of many keys, which takes a quarter of the time to pack."""

    name: bytes
    keys: list[bytes]
    arguments: Sequence[str]

    def __len__(self) -> int:
        return len(self.keys)


Commands: TypeAlias = Sequence[Command] | EachKey


def pack(commands: Commands) -> bytes:
    if isinstance(commands, EachKey):
        head, _, tail = pack([(commands.name, b"", *commands.arguments)]).partition(b"$0\r\n")
        return b"".join([b"%b$%d\r\n%b%b" % (head, len(key), key, tail) for key in commands.keys])
    return b"".join(map(hiredis.pack_command, map(_without_numbers, commands)))  # type: ignore[arg-type]


def _without_numbers(command: Command) -> tuple[bytes | str, ...]:
    """hiredis crashes the process if a signal's handler raises, as for Ctrl-C, while it formats a number."""
    return tuple([b"%d" % word if isinstance(word, int) else word for word in command])


class Destination(NamedTuple):
    """One database of one server. What is left as None comes from the connection settings."""

    address: tuple[str, int] | None = None
    db: int | None = None
    #: One of the target's ``replicas``, counted from 1.
    replica: int = 0


HOME = Destination()


class Lost(NamedTuple):
    """Stands in for a reply that never came."""

    cause: Exception
    sent: bool


@dataclass(slots=True)
class Exchange:
    """Send each node its commands, and only then read the replies, so that the nodes work side by side.

    The outcome is one list of replies per batch. An error reply is returned as its exception.
    ``meanwhile`` runs while the servers are busy, and must not raise.
    """

    batches: Sequence[tuple[Destination, Commands]]
    writes: bool = False
    meanwhile: Callable[[], None] | None = None


@dataclass(slots=True)
class Sleep:
    seconds: float


@dataclass(slots=True)
class Blocking:
    """Call a function that may block, away from the event loop if there is one."""

    function: Callable[[], object]


@dataclass(slots=True)
class Background:
    """Start an operation in a thread or a task, and go on at once. It must not raise, and may never end."""

    op: "Op[None]"


@dataclass(slots=True)
class Take:
    """Append up to ``count`` items of the caller's iterator, sync or async, to ``into``."""

    source: Iterator[Any] | AsyncIterator[Any]
    count: int
    into: list[Any]


@dataclass(slots=True)
class Delegate:
    """Run an operation on another database's driver, which must be sync or async as this one is."""

    driver: Any
    op: "Op[Any]"


@dataclass(slots=True)
class Share:
    """Process ``item`` in one group with the items of other callers that wait with the same ``key``.

    ``run`` takes the items and gives an outcome for each. A group holds items of up to 1 ``weight`` in all.
    """

    key: Hashable
    item: Any
    weight: float
    run: "Callable[[list[Any]], Op[list[Any]]]"


@dataclass(slots=True)
class Emit(Generic[T]):
    """Hand items to the caller of a streaming operation."""

    items: Sequence[T]


Effect: TypeAlias = Exchange | Sleep | Blocking | Background | Take | Delegate | Share
Op: TypeAlias = Generator[Effect, Any, T]
Stream: TypeAlias = Generator[Effect | Emit[T], Any, None]


def meanwhile(op: Op[T], work: Callable[[], None]) -> Op[T]:
    """Runs ``op``, and calls ``work`` while the servers are busy with its first request, if it makes one."""
    try:
        effect = next(op)
        if isinstance(effect, Exchange) and not effect.meanwhile:
            effect.meanwhile = work
        while True:
            try:
                outcome = yield effect
            except Exception as error:
                effect = op.throw(error)
            else:
                effect = op.send(outcome)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    finally:
        op.close()
