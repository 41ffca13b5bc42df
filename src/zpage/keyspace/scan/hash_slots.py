"""Notices when a cluster's hash slots move during a scan."""

import re
from typing import Any

from zpage.errors import Unavailable
from zpage.wire.effects import Op
from zpage.wire.link import Call, Link
from zpage.wire.refusals import explain

_MOVED_IN_SCRIPT = re.compile("non local key|during rehashing|being migrated")


def slot_layout(link: Link) -> Op[bytes]:
    """Who owns which hash slots, as each primary sees it; nothing on a lone server.

    A key that moves from a node not yet scanned to one already scanned would be missed. So a scan is
    trusted only if no hash slot is moving as it starts or ends, and the layout is the same at both times.
    """
    if not link.is_cluster:
        return b""
    primaries = sorted((yield from link.primaries()))
    views = yield from link.call_all([Call((b"CLUSTER", b"NODES"), node=node) for node in primaries])
    own_lines = [line.split() for view in views for line in view.splitlines() if b"myself" in line]
    layout = b" ".join(b",".join([node_id, *rest[7:]]) for node_id, *rest in own_lines)
    if b"[" in layout:
        raise slots_moved(link)
    return layout


def slots_moved(link: Link) -> Unavailable:
    return Unavailable(
        f"Hash slots of the cluster at {link.target.label} have changed owner or are moving, so the scan could "
        "miss keys. Start it again once the resharding or failover has ended."
    )


def checked(link: Link, reply: Any) -> Any:
    """Returns the reply, or raises it if it is an error."""
    if not isinstance(reply, Exception):
        return reply
    raise slots_moved(link) if _MOVED_IN_SCRIPT.search(str(reply)) else explain(reply, link.target.label)
