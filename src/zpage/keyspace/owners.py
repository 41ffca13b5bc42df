"""Tells zpage's own keys and its collections' records from everybody else's keys."""

from typing import Any, NamedTuple

from zpage.errors import Unsupported
from zpage.keyspace.walk import Location, own_database
from zpage.storage import catalog
from zpage.storage.forms import FORMS
from zpage.wire.effects import Op
from zpage.wire.link import Link


class Owner(NamedTuple):
    prefix: bytes
    label: str


INDEX = Owner(b"zpage:", "zpage index")


class Owners:
    def __init__(self, schemas: dict[str, dict[str, Any]]) -> None:
        #: With the type of key that each one's records have.
        self.collections = {
            Owner(schema["prefix"].encode(), f"collection {name}"): FORMS[schema.get("storage", "hash")].key_type
            for name, schema in schemas.items()
        }
        self.prefixes = (INDEX.prefix, *(owner.prefix for owner in self.collections))

    def of(self, key: bytes, key_type: bytes) -> Owner | None:
        """The type counts too: ``user:7:cart``, a list, is not part of the collection ``user``."""
        if key.startswith(INDEX.prefix):
            return INDEX
        owners = (owner for owner, record_type in self.collections.items() if key_type == record_type)
        return next((owner for owner in owners if key.startswith(owner.prefix)), None)


def find_owners(link: Link, location: Location) -> Op[Owners]:
    # On a cluster, a command that is routed by its key always runs in the URL's database.
    if link.is_cluster and location.db != own_database(link):
        raise Unsupported(
            f"Database {location.db} of a cluster must be audited or changed by itself. Name it in the URL."
        )
    return Owners((yield from catalog.listing(link, location.node)))
