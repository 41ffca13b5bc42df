"""Tells zpage's own keys and its collections' records from everybody else's keys."""

import json
from typing import NamedTuple

from zpage.wire.effects import Node, Op
from zpage.wire.link import Call, Link, as_mapping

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


def find_owners(link: Link, node: Node) -> Op[Owners]:
    key = b"zpage:catalog"
    stored = as_mapping((yield from link.call(Call((b"HGETALL", key), key, node))))
    return Owners({name.decode(): json.loads(entry)["prefix"].encode() for name, entry in stored.items()})
