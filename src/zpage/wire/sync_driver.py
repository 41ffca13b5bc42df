"""Runs operations on blocking connections. Safe to share between threads and across a fork."""

import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, TypeVar

from redis.exceptions import RedisError, ResponseError

from zpage.errors import InvalidQuery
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
    pack,
)
from zpage.wire.refusals import is_from_wrong_server
from zpage.wire.target import Target

T = TypeVar("T")


class _Sharing:
    """Makes threads wait for their group. A write stays with the group that it began in.

    Groups run in a thread of their own, which under gevent is a greenlet. A caller can be stopped by a timeout or a
    kill at any moment, and if it were sending the others' writes, nobody would learn their outcomes.
    """

    def __init__(self, run: Callable[[Op[Any]], Any]) -> None:
        self._run, self._groups, self._lock = run, groups.ShareGroups(), threading.Lock()

    def perform(self, share: Share) -> Any:
        waiter = None
        with self._lock:
            if not self._groups.start_alone(share.key):
                waiter = groups.Waiter(share, threading.Lock())
                waiter.signal.acquire()
                self._groups.wait(waiter)
        if waiter:
            return self._wait(waiter)
        try:
            return self._run(share.run([share.item]))[0]
        finally:
            if (group := self._follow(share.key)) and not _start_thread(self._run_groups, group):
                self._run_groups(group)

    def _wait(self, waiter: groups.Waiter) -> Any:
        try:
            waiter.signal.acquire()
        except BaseException:
            with self._lock:
                self._groups.leave(waiter)
            raise
        return waiter.result()

    def _run_groups(self, group: list[groups.Waiter]) -> None:
        """Runs this group, and then each next one for as long as callers are waiting."""
        while ended := group:
            try:
                self._run(groups.run(ended))
            finally:
                group = self._follow(ended[0].share.key, ended)
                for waiter in ended:
                    waiter.signal.release()

    def _follow(self, key: Hashable, ended: Sequence[groups.Waiter] = ()) -> list[groups.Waiter]:
        with self._lock:
            return self._groups.follow(key, ended)


def _start_thread(function: Callable[[T], object], argument: T) -> bool:
    """Returns False if the interpreter is ending, or may have no more threads."""
    thread = threading.Thread(target=function, args=[argument], name="zpage", daemon=True)
    try:
        thread.start()
    except RuntimeError:
        if thread in threading.enumerate() or thread.ident:  # it has started, so this is the caller's own timeout
            raise
        return False
    return True


class SyncDriver:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._start_afresh()

    def _start_afresh(self) -> None:
        """A forked child has none of its parent's threads, and must use none of its connections."""
        self._sharing = _Sharing(self.run)
        # A plain stack: redis-py's pool spends longer lending a connection than Redis spends on a lookup.
        self._idle: defaultdict[Destination, list[Any]] = defaultdict(list)
        self._pid = os.getpid()

    def run(self, op: Op[T]) -> T:
        try:
            effect = next(op)
            while True:
                try:
                    outcome = self._perform(effect)
                except Exception as error:
                    effect = op.throw(error)
                else:
                    effect = op.send(outcome)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        finally:
            op.close()

    def stream(self, op: Stream[T]) -> Iterator[T]:
        with suppress(StopIteration):
            effect = next(op)
            while True:
                if isinstance(effect, Emit):
                    yield from effect.items
                    effect = next(op)
                else:
                    effect = op.send(self._perform(effect))

    def close(self) -> None:
        for connections in list(self._idle.values()):
            while connections:
                connections.pop().disconnect()

    def _perform(self, effect: Effect) -> Any:
        if isinstance(effect, Exchange):
            return self._exchange(effect)
        if isinstance(effect, Share):
            return self._share(effect)
        if isinstance(effect, Sleep):
            return time.sleep(effect.seconds)
        if isinstance(effect, Blocking):
            return effect.function()
        if isinstance(effect, Delegate):
            return effect.driver.run(effect.op)
        if isinstance(effect, Background):
            return _start_thread(self.run, effect.op)
        if not isinstance(effect.source, Iterator):
            raise InvalidQuery("An async iterable needs zpage.asyncio.connect.")
        return effect.into.extend(islice(effect.source, effect.count))

    def _share(self, share: Share) -> Any:
        # A signal's handler can raise at any step of the main thread, so no other thread may depend on that one.
        if threading.get_ident() == threading.main_thread().ident:
            return self.run(share.run([share.item]))[0]
        if self._pid != os.getpid():
            self._start_afresh()
        return self._sharing.perform(share)

    def _exchange(self, exchange: Exchange) -> list[list[Any]]:
        if self._pid != os.getpid():
            self._start_afresh()
        sent = [
            (node, len(commands), self._send(node, commands, exchange.writes)) for node, commands in exchange.batches
        ]
        if exchange.meanwhile:
            exchange.meanwhile()
        return [self._receive(*batch) for batch in sent]

    def _send(self, node: Destination, commands: Commands, writes: bool) -> Any:
        """The connection that will carry the replies, or why there is none."""
        connected = False
        try:
            connection = self._borrow(node, writes)
            connected = True
            connection.send_packed_command([pack(commands)], False)
        except (RedisError, OSError) as error:
            return Lost(error, sent=connected)
        return connection

    def _borrow(self, node: Destination, writes: bool) -> Any:
        idle = self._idle[node]
        while True:
            try:
                connection = idle.pop()
            except IndexError:
                break
            try:
                # Test it first: a write sent down a dead connection would have an unknown outcome.
                if not (writes and (connection.can_read() or self._target.is_outdated(connection))):
                    return connection
            except (RedisError, OSError):
                pass
            connection.disconnect()
        connection = self._target.open(node)
        connection.connect()
        return connection

    def _receive(self, node: Destination, count: int, connection: Any) -> list[Any]:
        if isinstance(connection, Lost):
            return [connection] * count
        replies: list[Any] = []
        is_usable = True
        while len(replies) < count:
            try:
                replies.append(connection.read_response(disable_decoding=True))
            except ResponseError as error:
                replies.append(error)
                is_usable &= not is_from_wrong_server(error)
            except (RedisError, OSError) as error:
                replies += [Lost(error, sent=True)] * (count - len(replies))
                is_usable = False
        if is_usable:
            self._idle[node].append(connection)
        else:
            connection.disconnect()
            self._idle[node] = []  # the others lead to the same server
        return replies
