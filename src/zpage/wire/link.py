"""Gets each command to the node that owns its key, and its reply back, through restarts and failovers.

This is the only place that retries. A command whose reply is lost is sent again, so a write must
be harmless to repeat, carry a receipt (see ``write/applying.lua``), or turn off ``Call.may_repeat``.
"""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from redis import exceptions
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from zpage.errors import Error, OutcomeUnknown, Unsupported
from zpage.wire.cache import Cache
from zpage.wire.effects import HOME, Blocking, Command, Destination, EachKey, Exchange, Lost, Op, Sleep
from zpage.wire.refusals import explain, is_from_replica, is_from_wrong_server, lacks_scratch
from zpage.wire.scripts import Script
from zpage.wire.target import Target

#: How long to keep trying: for a lone server to come back, and for a failover, a reload or a hash slot's move.
RESTART_SECONDS = 1.0
FAILOVER_SECONDS = 30.0
#: A receipt lasts five minutes, and a process that was frozen for longer must not send its write again.
_RESEND_SECONDS = 240
_REPLY_LOST = "A write was sent, and its reply was lost: it took effect once or not at all."

_PASSING = (
    exceptions.AskError,  # MovedError too
    exceptions.BusyLoadingError,
    exceptions.ClusterDownError,
    exceptions.MasterDownError,
    exceptions.TryAgainError,
)


@dataclass(slots=True)
class Call:
    """A command and where it goes: to the owner of ``key``, else to ``node``.

    On a lone server ``node`` always counts, so it can choose a database.
    """

    command: Command
    key: bytes | None = None
    node: Destination = HOME
    writes: bool = False
    script: Script | None = None
    #: False for a write that has no receipt and is not harmless to repeat.
    may_repeat: bool = True

    def as_read_only(self) -> Command:
        """The command as a user who may not write has to spell it."""
        is_read = self.script and self.script.only_reads
        return (b"EVALSHA_RO", *self.command[1:]) if is_read else self.command


def evaluate(
    script: Script,
    keys: Sequence[bytes],
    args: Sequence[bytes | str | int],
    *,
    node: Destination = HOME,
    writes: bool = False,
) -> Call:
    command = (b"EVALSHA", script.sha, len(keys), *keys, *args)
    return Call(command, keys[0] if keys else None, node, writes, script)


def evaluate_read_only(
    script: Script, keys: Sequence[bytes], args: Sequence[bytes | str | int], *, node: Destination = HOME
) -> Call:
    command = (b"EVALSHA_RO", script.sha, len(keys), *keys, *args)
    return Call(command, keys[0] if keys else None, node, script=script)


class Link:
    """What is known of one server or cluster, and the operations that talk to it."""

    def __init__(self, target: Target, cache: Cache | None = None) -> None:
        self.target, self.cache = target, cache or Cache(0)
        #: Filled in by replicas.py.
        self.replicas: Sequence[Link] = ()
        #: A query that takes this long is logged.
        self.slow_seconds = 0.1
        self._is_greeted = False
        #: How often a connection has been lost or given up. A SCAN cursor does not outlive its server.
        self.losses = 0
        #: None until shards.py has found out.
        self.is_sharded: bool | None = None
        #: On a cluster, the primary of each hash slot.
        self._owners: list[Destination] = []
        self._members: list[Destination] = [HOME]
        #: Whether the server called itself a replica when it was greeted.
        self._is_replica = False
        #: The keys for which this user was denied EVALSHA, and may still have EVALSHA_RO.
        self._read_only_keys: set[bytes | None] = set()

    @property
    def is_cluster(self) -> bool:
        return bool(self._owners)

    def greet(self) -> Op[None]:
        """Learns, once, what the server is."""
        if self._is_greeted:
            return
        calls = [Call((b"HELLO",))]
        [hello] = yield from self._recover(calls, (yield from self._send(calls)), (exceptions.ResponseError,), 0)
        facts = {} if isinstance(hello, Exception) else as_mapping(hello)
        version = facts.get(b"version", b"older than 6.2").decode()
        if not version[0].isdigit() or int(version.partition(".")[0]) < 7:
            raise Unsupported(f"{self.target.label} is Redis {version}. Upgrade it to Redis 7+ or Valkey.")
        if facts[b"mode"] == b"sentinel":
            raise Unsupported(f"{self.target.label} is a Sentinel. Use redis+sentinel://HOST:PORT/SERVICE.")
        if facts[b"mode"] == b"cluster":
            if self.target.replicas:
                raise Unsupported(
                    f"{self.target.label} is part of a cluster, whose partitions spread queries over its primaries. "
                    "Leave out `replicas`."
                )
            self._owners = [HOME] * REDIS_CLUSTER_HASH_SLOTS
            yield from self._map_slots()
        self._is_replica = facts.get(b"role") == b"replica" and not self._owners
        self._is_greeted = True

    def primaries(self) -> Op[list[Destination]]:
        """The nodes that hold keys now."""
        yield from self.greet()
        if not self._owners:
            return [HOME]
        yield from self._map_slots()
        return list(dict.fromkeys(self._owners))

    def call(self, call: Call) -> Op[Any]:
        """The command's reply, in bytes, as RESP2 or RESP3 gives it."""
        if not self._is_greeted:
            yield from self.greet()
        sent_at = time.time()
        [[reply]] = replies = yield Exchange([(self.route(call), (self._command(call),))], call.writes)
        if isinstance(reply, (Exception, Lost)):
            [reply] = yield from self._recover([call], replies[0], (), sent_at)
        return reply

    def call_all(
        self,
        calls: Sequence[Call],
        meanwhile: Callable[[], None] | None = None,
        tolerate: tuple[type[Exception], ...] = (),
    ) -> Op[list[Any]]:
        """Pipelines the calls, to all nodes at once. Error replies of a tolerated type are returned."""
        if not self._is_greeted:
            yield from self.greet()
        sent_at = time.time()
        replies = yield from self._send(calls, meanwhile)
        return (yield from self._recover(calls, replies, tolerate, sent_at))

    def try_each(self, reads: Iterable[EachKey]) -> Op[list[list[Any]]]:
        """Sends each once, to the owner of its first key. A reply may be an error, or ``Lost``."""
        replies: list[list[Any]] = yield Exchange([(self.route(Call((), it.keys[0])), it) for it in reads])
        return replies

    def route(self, call: Call) -> Destination:
        return self._owners[key_slot(call.key)] if self._owners and call.key is not None else call.node

    def _command(self, call: Call) -> Command:
        return call.as_read_only() if call.key in self._read_only_keys else call.command

    def _send(self, calls: Sequence[Call], meanwhile: Callable[[], None] | None = None) -> Op[list[Any]]:
        nodes = [self.route(call) for call in calls]
        batches: dict[Destination, list[Command]] = {}
        for node, call in zip(nodes, calls, strict=True):
            batches.setdefault(node, []).append(self._command(call))
        answers = yield Exchange(list(batches.items()), any(call.writes for call in calls), meanwhile)
        by_node = dict(zip(batches, map(iter, answers), strict=True))
        return [next(by_node[node]) for node in nodes]

    def _recover(
        self, calls: Sequence[Call], replies: list[Any], tolerate: tuple[type[Exception], ...], sent_at: float
    ) -> Op[list[Any]]:
        """Resends the calls that met a temporary fault, until each has a reply or the time limit passes.

        ``sent_at`` is by the wall clock, because the monotonic one stands still while a machine is suspended.
        """
        started, pause, in_doubt = time.monotonic(), 0.0, False
        while failed := [at for at, reply in enumerate(replies) if _needs_recovery(reply, tolerate)]:
            in_doubt |= any(calls[at].writes and _may_have_run(replies[at]) for at in failed)
            self.losses += any(isinstance(replies[at], Lost) or is_from_wrong_server(replies[at]) for at in failed)
            waited = time.monotonic() - started
            for at in failed:
                cause = replies[at].cause if isinstance(replies[at], Lost) else replies[at]
                if in_doubt and not calls[at].may_repeat:
                    raise OutcomeUnknown(f"{_REPLY_LOST} Read the record to find out.") from cause
                if isinstance(cause, exceptions.NoPermissionError) and calls[at].as_read_only() != calls[at].command:
                    calls[at].command = calls[at].as_read_only()
                    self._read_only_keys.add(calls[at].key)
                elif waited >= self._patience(cause, in_doubt):
                    if lacks_scratch(cause) or isinstance(cause, exceptions.NoPermissionError):
                        self._read_only_keys.clear()  # the user may be given other rights
                    raise self._give_up(cause, in_doubt)
            yield Sleep(pause)
            pause = min(0.2, pause * 2 + 0.002)
            yield from self._remedy([(calls[at], replies[at]) for at in failed])
            if in_doubt and time.time() - sent_at > _RESEND_SECONDS:
                raise OutcomeUnknown(
                    f"{_REPLY_LOST} That was minutes ago, so the server may have forgotten it, and sending it again "
                    "could apply it twice."
                )
            for at, reply in zip(failed, (yield from self._send([calls[at] for at in failed])), strict=True):
                replies[at] = reply
        return replies

    def _patience(self, cause: Exception, in_doubt: bool) -> float:
        if isinstance(cause, (exceptions.NoScriptError, *_PASSING)):
            return FAILOVER_SECONDS
        if isinstance(cause, exceptions.AuthenticationError):
            return 0
        fails_over = self.is_cluster or (self.target.fails_over and self._is_greeted)
        if isinstance(cause, exceptions.ResponseError) and (self._is_replica or not is_from_replica(cause)):
            return 0
        if fails_over or self.target.revive:
            return FAILOVER_SECONDS
        return 5 * RESTART_SECONDS if in_doubt else RESTART_SECONDS

    def _give_up(self, cause: Exception, in_doubt: bool) -> Error:
        error = explain(cause, self.target.label)
        if in_doubt:
            error = OutcomeUnknown(f"{_REPLY_LOST} On resending it: {error}")
            error.__cause__ = cause
        return error

    def _remedy(self, failures: Sequence[tuple[Call, Any]]) -> Op[None]:
        missing = {
            (self.route(call), call.script)
            for call, reply in failures
            if call.script and isinstance(reply, exceptions.NoScriptError)
        }
        if missing:
            loads = [Call((b"SCRIPT", b"LOAD", script.source), node=node) for node, script in missing]
            for reply in (yield from self._send(loads)):
                if isinstance(reply, exceptions.ResponseError) and not isinstance(reply, _PASSING):
                    raise explain(reply, self.target.label)
        elif self._owners:
            yield from self._map_slots()
        elif self.target.revive:
            yield Blocking(self.target.revive)

    def _map_slots(self) -> Op[None]:
        """Asks the first member that answers who owns each hash slot."""
        for member in list(self._members):
            [[ranges]] = yield Exchange([(member, [(b"CLUSTER", b"SLOTS")])])
            if isinstance(ranges, exceptions.NoPermissionError):
                raise explain(ranges, self.target.label)
            if isinstance(ranges, list):
                break
        else:
            return
        members = []
        for first, last, *holders in ranges:
            nodes = [Destination(self.target.locate(host, port)) for host, port, *_ in holders]
            self._owners[first : last + 1] = [nodes[0]] * (last + 1 - first)
            members += nodes
        # The member that answered goes last, so that one with a stale view is not asked for ever.
        self._members = list(dict.fromkeys([member, HOME, *members]))[::-1]


def as_mapping(reply: list[Any] | dict[Any, Any]) -> dict[Any, Any]:
    """A map reply, which RESP2 flattens into a list."""
    return reply if isinstance(reply, dict) else dict(zip(reply[::2], reply[1::2], strict=True))


def _needs_recovery(reply: object, tolerate: tuple[type[Exception], ...]) -> bool:
    if isinstance(reply, Exception):
        return not isinstance(reply, tolerate) or isinstance(reply, (exceptions.NoScriptError, *_PASSING))
    return isinstance(reply, Lost)


def _may_have_run(reply: object) -> bool:
    return isinstance(reply, Lost) and reply.sent and not isinstance(reply.cause, _PASSING)
