"""Finds out whether a server is set up in a way that changes how a collection can be kept there."""

import re
import secrets

from redis.exceptions import NoPermissionError, ResponseError

from zpage.errors import AccessDenied, ServerError, Unsupported
from zpage.wire.effects import Op
from zpage.wire.link import Call, Link, evaluate
from zpage.wire.scripts import Script

_SEES = Script("sees")

#: With two shards, all of them land on the same one once in four billion times.
_PROBES = 32


def is_sharded(link: Link, existing_key: bytes | None = None) -> Op[bool]:
    """Whether one address hides several shards, as on Redis Enterprise and Redis Cloud.

    Such a host calls itself standalone, and runs a script on the shard of its declared key. With no key that is
    known to exist, one is made for the purpose.
    """
    key = existing_key or b"zpage:probe:" + secrets.token_hex().encode()
    if not existing_key:
        yield from link.call(Call((b"SET", key, 1, b"EX", 60), key))
    probes = [evaluate(_SEES, [b"zpage:probe:%d" % number], [key]) for number in range(_PROBES)]
    replies = yield from link.call_all(probes, tolerate=(ResponseError,))
    still_exists = yield from link.call(Call((b"EXISTS" if existing_key else b"DEL", key), key))
    return bool(still_exists) and any(reply != 1 and not isinstance(reply, NoPermissionError) for reply in replies)


def refuse_evicting_server(link: Link) -> Op[None]:
    calls = [Call((b"INFO", b"memory"), node=node) for node in (yield from link.primaries())]
    try:
        replies = yield from link.call_all(calls)
    except ServerError as error:
        if type(error) not in (ServerError, AccessDenied):
            raise
        return  # INFO is withheld. A lost index key is still noticed when it is next needed.
    for reply in replies:
        if policy := re.search(rb"maxmemory_policy:(allkeys-\w+)", reply):
            raise Unsupported(
                f"{link.target.label} has maxmemory-policy {policy[1].decode()}, which can evict the keys of an "
                "index. Set it to noeviction or a volatile-* policy, or use another server."
            )
