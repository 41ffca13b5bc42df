"""Finds out whether a server is set up in a way that changes how a collection can be kept there."""

import re

from zpage.errors import AccessDenied, ServerError, Unsupported
from zpage.wire.effects import Op
from zpage.wire.link import Call, Link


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
