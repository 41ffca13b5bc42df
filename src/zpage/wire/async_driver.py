"""Runs operations on asyncio connections. Safe to share between the tasks of one event loop."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, TypeVar

from redis.exceptions import RedisError, ResponseError

from zpage.wire.effects import (
    Blocking,
    Command,
    Delegate,
    Effect,
    Emit,
    Exchange,
    Lost,
    Node,
    Op,
    Sleep,
    Stream,
    Take,
    pack,
)
from zpage.wire.target import Target

T = TypeVar("T")

#: Tasks are cheap and sockets are not, so further exchanges wait their turn.
MOST_EXCHANGES = 32


class AsyncDriver:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._seconds = target.settings.get("socket_timeout")
        self._loop: asyncio.AbstractEventLoop | None = None
        self._idle: defaultdict[Node, list[Any]] = defaultdict(list)
        self._turns = asyncio.Semaphore(MOST_EXCHANGES)

    async def run(self, op: Op[T]) -> T:
        try:
            effect = next(op)
            while True:
                try:
                    outcome = await self._perform(effect)
                except Exception as error:
                    effect = op.throw(error)
                else:
                    effect = op.send(outcome)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        finally:
            op.close()

    async def stream(self, op: Stream[T]) -> AsyncIterator[T]:
        with suppress(StopIteration):
            effect = next(op)
            while True:
                if isinstance(effect, Emit):
                    for item in effect.items:
                        yield item
                    effect = next(op)
                else:
                    effect = op.send(await self._perform(effect))

    async def close(self) -> None:
        self._follow_loop()
        for connections in list(self._idle.values()):
            while connections:
                await connections.pop().disconnect()

    def _follow_loop(self) -> None:
        """A connection belongs to the loop that opened it."""
        loop = asyncio.get_running_loop()
        if loop is not self._loop:
            self._loop, self._idle, self._turns = loop, defaultdict(list), asyncio.Semaphore(MOST_EXCHANGES)

    async def _perform(self, effect: Effect) -> Any:
        if isinstance(effect, Exchange):
            return await self._exchange(effect)
        if isinstance(effect, Sleep):
            return await asyncio.sleep(effect.seconds)
        if isinstance(effect, Blocking):
            return await asyncio.to_thread(effect.function)
        if isinstance(effect, Delegate):
            return await effect.driver.run(effect.op)
        return await _take(effect)

    async def _exchange(self, exchange: Exchange) -> list[list[Any]]:
        self._follow_loop()
        async with self._turns:
            sent = [
                (node, len(commands), await self._send(node, commands, exchange.writes))
                for node, commands in exchange.batches
            ]
            if exchange.meanwhile:
                exchange.meanwhile()
            return [await self._receive(*batch) for batch in sent]

    async def _send(self, node: Node, commands: Sequence[Command], writes: bool) -> Any:
        """The connection that will carry the replies, or why there is none."""
        connected = False
        try:
            connection = await self._borrow(node, writes)
            connected = True
            async with asyncio.timeout(self._seconds):
                await connection.send_packed_command(pack(commands), False)
        except (RedisError, OSError) as error:
            return Lost(error, sent=connected)
        return connection

    async def _borrow(self, node: Node, writes: bool) -> Any:
        idle = node.line.idle if node.line else self._idle[node]
        while idle:
            connection = idle.pop()
            # A write sent down a dead connection would be in doubt for no reason.
            if not (writes and connection._reader.at_eof()):
                return connection
            await connection.disconnect(nowait=True)
        connection = self._target.open(node)
        await connection.connect()
        connection.socket_timeout = None  # redis-py would start a task for every send, to time it
        return connection

    async def _receive(self, node: Node, count: int, connection: Any) -> list[Any]:
        if isinstance(connection, Lost):
            return [connection] * count
        replies: list[Any] = []
        try:
            async with asyncio.timeout(self._seconds):
                while len(replies) < count:
                    try:
                        replies.append(await connection.read_response(disable_decoding=True))
                    except ResponseError as error:
                        replies.append(error)
        except (RedisError, OSError) as error:
            # Whatever cut this connection has cut the others.
            for cut in [connection, *self._idle.pop(node, ())]:
                await cut.disconnect(nowait=True)
            return replies + [Lost(error, sent=True)] * (count - len(replies))
        (node.line.idle if node.line else self._idle[node]).append(connection)
        return replies


async def _take(take: Take) -> None:
    if isinstance(take.source, Iterator):
        take.into.extend(islice(take.source, take.count))
        return
    with suppress(StopAsyncIteration):
        for _ in range(take.count):
            take.into.append(await anext(take.source))
