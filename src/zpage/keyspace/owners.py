"""Tells zpage's own keys and its collections' records from everybody else's keys."""

from typing import NamedTuple

from zpage.errors import Unsupported
from zpage.keyspace.scan.locations import Location, own_database
from zpage.storage import catalog
from zpage.wire.effects import Op
from zpage.wire.link import Link

INDEX_PREFIX = b"zpage:"


class Owner(NamedTuple):
    prefix: bytes
    label: str


INDEX = Owner(INDEX_PREFIX, "zpage index")


class Owners:
    def __init__(self, record_prefixes: dict[str, bytes]) -> None:
        self.collections = [Owner(prefix, f"collection {name}") for name, prefix in record_prefixes.items()]
        self.prefixes = (INDEX_PREFIX, *record_prefixes.values())

    def of(self, key: bytes, is_hash: bool) -> Owner | None:
        """Only a hash can be a record: ``user:7:cart``, a list, is not part of the collection ``user``."""
        if key.startswith(INDEX_PREFIX):
            return INDEX
        return next((owner for owner in self.collections if is_hash and key.startswith(owner.prefix)), None)


def find_owners(link: Link, location: Location) -> Op[Owners]:
    # On a cluster, a command that is routed by its key always runs in the URL's database.
    if link.is_cluster and location.db != own_database(link):
        raise Unsupported(
            f"Database {location.db} of a cluster must be audited or changed by itself. Name it in the URL."
        )
    return Owners((yield from catalog.prefixes(link, location.node)))
