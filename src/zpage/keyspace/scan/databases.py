"""Where a scan has to go: each primary, and on each the one database or all that hold keys."""

import re
from itertools import count
from typing import NamedTuple

from redis.exceptions import NoPermissionError

from zpage.errors import ServerError, Unavailable
from zpage.wire.effects import Node, Op
from zpage.wire.link import Call, Link


class Place(NamedTuple):
    """One database of one primary. Places are visited in the order in which they sort."""

    primary: int
    db: int
    node: Node


def find_places(link: Link, all_databases: bool) -> Op[list[Place]]:
    places = []
    for number, primary in enumerate(sorted((yield from link.primaries()))):
        if all_databases:
            in_use = yield from _databases_in_use(link, primary)
            places += [Place(number, each, primary._replace(db=each)) for each in in_use]
        else:
            places.append(Place(number, own_database(link), primary))
    return places


def own_database(link: Link) -> int:
    return int(link.target.settings.get("db") or 0)


def slot_layout(link: Link) -> Op[bytes]:
    """Who owns which slots, as each primary sees it; nothing on a lone server.

    A key that moves from a node not yet scanned to one already scanned would be missed. So a scan is
    trusted only if no slot is moving as it starts or ends, and the layout is the same at both times.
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
        f"Slots of the cluster at {link.target.label} have changed owner or are moving, so the scan could "
        "miss keys. Start it again once the resharding or failover has ended."
    )


def _databases_in_use(link: Link, primary: Node) -> Op[list[int]]:
    [info] = yield from link.call_all([Call((b"INFO", b"keyspace"), node=primary)], None, (NoPermissionError,))
    if isinstance(info, bytes):
        return sorted(map(int, re.findall(rb"^db(\d+):", info, re.MULTILINE)))
    # A read-only user is often denied INFO, and learns how many databases there are only by running out.
    in_use = []
    for db in count():
        try:
            if (yield from link.call(Call((b"DBSIZE",), node=primary._replace(db=db)))):
                in_use.append(db)
        except ServerError as error:
            if not re.search("out of range|not allowed in cluster", str(error)):
                raise
            break
    return in_use
