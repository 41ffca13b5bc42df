"""Runs operations on asyncio connections. Safe to share between the tasks of one event loop."""

import asyncio
import os
from collections import defaultdict
from collections.abc import AsyncIterator, Hashable, Iterator, Sequence
from contextlib import nullcontext, suppress
from itertools import islice
from typing import Any, TypeVar

from redis.exceptions import RedisError, ResponseError

from zpage.wire import groups
from zpage.wire.effects import (
    Background,
    Blocking,
    Commands,
    Delegate,
    Destination,
    Effect,
    Emit,
    Exchange,
    Lost,
    Op,
    Share,
    Sleep,
    Stream,
    Take,
    pack,
)
from zpage.wire.refusals import is_from_wrong_server
from zpage.wire.target import Target

T = TypeVar("T")

#: Tasks are cheap and sockets are not, so further exchanges wait their turn.
MOST_EXCHANGES = 32
#: This much fits in the buffer of an idle connection, so sending it never waits, and needs no timer.
_BUFFERED_BYTES = 2**14
_AT_ONCE = nullcontext()


class _Pool:
    """The connections of one event loop in one process."""

    def __init__(self, loop: asyncio.AbstractEventLoop | None) -> None:
        self.loop, self.pid = loop, os.getpid()
        self.idle: defaultdict[Destination, list[Any]] = defaultdict(list)
        #: By ``Destination.replica``, so that a replica that hangs holds up nothing else.
        self.turns = defaultdict[int, asyncio.Semaphore](lambda: asyncio.Semaphore(MOST_EXCHANGES))
        #: Each replica's latest failure.
        self.losses: dict[int, Lost] = {}
        self.groups = groups.ShareGroups()
        #: The loop holds a task only weakly.
        self.tasks: set[asyncio.Task[None]] = set()
        self.background: set[asyncio.Task[None]] = set()


#: A forked child shares its parent's epoll set, so closing or collecting these would stop the parent's events too.
_inherited: list[_Pool] = []


class AsyncDriver:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._seconds = [server.settings.get("socket_timeout") for server in (target, *target.replicas)]
        self._pool = _Pool(None)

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
        pool = self._current_pool()
        for task in pool.background:
            task.cancel()
        await asyncio.gather(*pool.background, return_exceptions=True)
        for connections in list(pool.idle.values()):
            while connections:
                await connections.pop().disconnect()

    def _current_pool(self) -> _Pool:
        pool, loop = self._pool, asyncio.get_running_loop()
        if pool.pid != os.getpid():
            _inherited.append(pool)
        elif pool.loop is loop:
            return pool
        self._pool = pool = _Pool(loop)
        return pool

    async def _perform(self, effect: Effect) -> Any:
        if isinstance(effect, Exchange):
            return await self._exchange(effect)
        if isinstance(effect, Share):
            return await self._share(effect)
        if isinstance(effect, Sleep):
            return await asyncio.sleep(effect.seconds)
        if isinstance(effect, Blocking):
            return await asyncio.to_thread(effect.function)
        if isinstance(effect, Delegate):
            return await effect.driver.run(effect.op)
        if isinstance(effect, Background):
            tasks = self._current_pool().background
            tasks.add(task := asyncio.create_task(self.run(effect.op)))
            return task.add_done_callback(tasks.discard)
        return await _take(effect)

    async def _share(self, share: Share) -> Any:
        pool = self._current_pool()
        if pool.groups.start_alone(share.key):
            try:
                return (await self.run(share.run([share.item])))[0]
            finally:
                self._hand_over(pool, share.key)
        waiter = groups.Waiter(share, asyncio.get_running_loop().create_future())
        pool.groups.wait(waiter)
        await waiter.signal
        return waiter.result()

    def _hand_over(self, pool: _Pool, key: Hashable, ended: Sequence[groups.Waiter] = ()) -> None:
        """A group runs in a task of its own, so that cancelling one of its callers leaves the others alone."""

        def end(task: asyncio.Task[None]) -> None:
            pool.tasks.discard(task)
            self._hand_over(pool, key, group)
            for waiter in group:
                if not waiter.signal.done():
                    waiter.signal.set_result(None)

        if not pool.loop or pool.loop.is_closed():  # the collector is ending a task that was abandoned
            return
        while formed := pool.groups.follow(key, ended):
            if group := [waiter for waiter in formed if not waiter.signal.cancelled()]:
                task = pool.loop.create_task(self.run(groups.run(group)))
                pool.tasks.add(task)
                task.add_done_callback(end)
                return

    async def _exchange(self, exchange: Exchange) -> list[list[Any]]:
        pool = self._current_pool()
        sent: list[Any] = []
        replies: list[list[Any]] = []
        replica = exchange.batches[0][0].replica if exchange.batches else 0
        earlier_loss = pool.losses.get(replica)
        async with pool.turns[replica]:
            if replica and (loss := pool.losses.get(replica)) is not earlier_loss:
                # It failed while this exchange waited its turn, and those in the queue must not each find that out.
                return [[loss] * len(commands) for _, commands in exchange.batches]
            try:
                for node, commands in exchange.batches:
                    sent.append(await self._send(pool, node, commands, exchange.writes))
                if exchange.meanwhile:
                    exchange.meanwhile()
                for (node, commands), connection in zip(exchange.batches, sent, strict=True):
                    replies.append(await self._receive(pool, node, len(commands), connection))
            except asyncio.CancelledError:
                for unread in sent[len(replies) :]:
                    if not isinstance(unread, Lost):
                        await unread.disconnect(nowait=True)
                raise
            if replica and isinstance(replies[0][-1], Lost):
                pool.losses[replica] = replies[0][-1]
        return replies

    async def _send(self, pool: _Pool, node: Destination, commands: Commands, writes: bool) -> Any:
        """The connection that will carry the replies, or why there is none."""
        connected = False
        try:
            connection = await self._borrow(pool, node, writes)
            connected = True
            packed = pack(commands)
            async with asyncio.timeout(self._seconds[node.replica]) if len(packed) > _BUFFERED_BYTES else _AT_ONCE:
                await connection.send_packed_command(packed, False)
        except (RedisError, OSError) as error:
            return Lost(error, sent=connected)
        return connection

    async def _borrow(self, pool: _Pool, node: Destination, writes: bool) -> Any:
        idle = pool.idle[node]
        while idle:
            connection = idle.pop()
            with suppress(RedisError, OSError):
                # Test it first: a write sent down a dead connection would have an unknown outcome.
                if not (writes and (await _can_read(connection) or self._target.is_outdated(connection))):
                    return connection
            await connection.disconnect(nowait=True)
        connection = self._target.open(node)
        await connection.connect()
        connection.socket_timeout = None  # redis-py would start a task for every send, to time it
        return connection

    async def _receive(self, pool: _Pool, node: Destination, count: int, connection: Any) -> list[Any]:
        if isinstance(connection, Lost):
            return [connection] * count
        replies: list[Any] = []
        is_usable = True
        try:
            async with asyncio.timeout(self._seconds[node.replica]):
                while len(replies) < count:
                    try:
                        replies.append(await connection.read_response(disable_decoding=True))
                    except ResponseError as error:
                        replies.append(error)
                        is_usable &= not is_from_wrong_server(error)
        except (RedisError, OSError) as error:
            replies += [Lost(error, sent=True)] * (count - len(replies))
            is_usable = False
        if is_usable:
            pool.idle[node].append(connection)
        else:
            for unusable in [connection, *pool.idle.pop(node, ())]:  # the others lead to the same server
                await unusable.disconnect(nowait=True)
        return replies


def _can_read(connection: Any) -> Any:
    """redis-py 8 renamed this method."""
    return connection.can_read() if hasattr(connection, "can_read") else connection.can_read_destructive()


async def _take(take: Take) -> None:
    if isinstance(take.source, Iterator):
        take.into.extend(islice(take.source, take.count))
        return
    with suppress(StopAsyncIteration):
        for _ in range(take.count):
            take.into.append(await anext(take.source))
