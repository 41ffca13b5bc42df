"""Finds out whether one address hides several shards, as on Redis Enterprise and Redis Cloud.

Such a host calls itself standalone, and runs a script on the shard of its declared key, where other keys may not be.
"""

import secrets
from contextlib import suppress

from redis.exceptions import NoPermissionError, ResponseError

from zpage.errors import AccessDenied
from zpage.wire.effects import HOME, Destination, Op
from zpage.wire.link import Call, Link, evaluate, evaluate_read_only
from zpage.wire.scripts import Script

_SEES = Script("wire.sees")

#: With two shards, all of them land on the same one once in four billion times.
_PROBES = 32


def is_sharded(link: Link, key: bytes, node: Destination = HOME) -> Op[bool]:
    """The test only reads, and finds out nothing unless ``key`` exists and the user may run scripts."""
    if link.is_sharded is None:
        stem = key.partition(b"{")[0]  # a hash tag would send every probe to the same shard
        # The first and last probes go to the key's own shard, and show that it existed throughout.
        routes = [key, *(b"%b:%d" % (stem, number) for number in range(_PROBES)), key]
        for run in (evaluate_read_only, evaluate):  # a user may be allowed just one of them
            with suppress(AccessDenied):
                probes = [run(_SEES, [route], [key], node=node) for route in routes]
                replies = yield from link.call_all(probes, tolerate=(ResponseError,))
                if replies[0] == replies[-1] == 1 and not any(isinstance(it, NoPermissionError) for it in replies):
                    link.is_sharded = any(reply != 1 for reply in replies)
                if isinstance(replies[0], int):
                    break
    return bool(link.is_sharded)


def may_be_sharded(link: Link, key: bytes, node: Destination = HOME) -> Op[bool]:
    """True unless a script is known to see all the keys of its node. It only reads."""
    if link.is_cluster:
        return False
    yield from is_sharded(link, key, node)
    return link.is_sharded is not False


def probe_with_any_key(link: Link, node: Destination = HOME) -> Op[bool]:
    """Tries ``is_sharded`` on a random key, which the user may have no right to. False if the database is empty."""
    [key] = yield from link.call_all([Call((b"RANDOMKEY",), node=node)], tolerate=(ResponseError,))
    if isinstance(key, bytes):
        yield from is_sharded(link, key, node)
    return key is not None


def is_sharded_for_writing(link: Link, prefix: bytes) -> Op[bool]:
    """Like ``is_sharded``, but works on an empty database too: it briefly writes a key under ``prefix``."""
    if link.is_sharded is None:
        key = prefix + secrets.token_hex().encode()
        yield from link.call_all([Call((b"SET", key, 1, b"EX", 60), key)], tolerate=(ResponseError,))
        yield from is_sharded(link, key)
        yield from link.call_all([Call((b"DEL", key), key)], tolerate=(ResponseError,))
    return bool(link.is_sharded)
