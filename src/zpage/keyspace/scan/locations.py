"""Where a scan has to go: each primary, and on each the one database or all that hold keys."""

import re
from itertools import count
from typing import NamedTuple

from redis.exceptions import NoPermissionError

from zpage.errors import ServerError
from zpage.wire.effects import Node, Op
from zpage.wire.link import Call, Link


class Location(NamedTuple):
    """One database of one primary. Locations are visited in the order in which they sort."""

    primary: int
    db: int
    node: Node


def find_locations(link: Link, all_databases: bool) -> Op[list[Location]]:
    locations = []
    for number, primary in enumerate(sorted((yield from link.primaries()))):
        if all_databases:
            in_use = yield from _databases_in_use(link, primary)
            locations += [Location(number, each, primary._replace(db=each)) for each in in_use]
        else:
            locations.append(Location(number, own_database(link), primary))
    return locations


def own_database(link: Link) -> int:
    return int(link.target.settings.get("db") or 0)


def _databases_in_use(link: Link, primary: Node) -> Op[list[int]]:
    [info] = yield from link.call_all([Call((b"INFO", b"keyspace"), node=primary)], None, (NoPermissionError,))
    if isinstance(info, bytes):
        return sorted(map(int, re.findall(rb"^db(\d+):", info, re.MULTILINE)))
    # A read-only user is often denied INFO, so try each database number until one is out of range.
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
