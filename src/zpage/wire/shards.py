"""Finds out whether one address hides several shards, as on Redis Enterprise and Redis Cloud.

Such a host calls itself standalone, and runs a script on the shard of its declared key, where other keys may not be.
"""

import secrets

from redis.exceptions import NoPermissionError, ResponseError

from zpage.wire.effects import Op
from zpage.wire.link import Call, Link, evaluate
from zpage.wire.scripts import Script

_SEES = Script("wire.sees")

#: With two shards, all of them land on the same one once in four billion times.
_PROBES = 32


def is_sharded(link: Link, key: bytes) -> Op[bool]:
    """Only reads, and learns nothing unless ``key`` exists."""
    if link.is_sharded is None:
        probes = [evaluate(_SEES, [b"%b:%d" % (key, number)], [key]) for number in range(_PROBES)]
        replies = yield from link.call_all([*probes, Call((b"EXISTS", key), key)], tolerate=(ResponseError,))
        if replies[-1] == 1 and not isinstance(replies[0], NoPermissionError):
            link.is_sharded = any(reply != 1 for reply in replies)
    return bool(link.is_sharded)


def is_sharded_for_writing(link: Link, prefix: bytes) -> Op[bool]:
    """Works on an empty database too, with a key of its own under a prefix that the caller may write."""
    if link.is_sharded is None:
        key = prefix + secrets.token_hex().encode()
        yield from link.call_all([Call((b"SET", key, 1, b"EX", 60), key)], tolerate=(ResponseError,))
        yield from is_sharded(link, key)
        yield from link.call_all([Call((b"DEL", key), key)], tolerate=(ResponseError,))
    return bool(link.is_sharded)
