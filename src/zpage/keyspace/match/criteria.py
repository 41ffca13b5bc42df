"""Which keys a scan keeps: what the caller asked for, checked and put in the form that the scripts read."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from zpage.errors import InvalidQuery
from zpage.keyspace.match.conditions import Condition, Logic, Where, read_where
from zpage.keyspace.names import to_bytes
from zpage.storage.layout import pack
from zpage.wire.scanning import literal_glob

TYPES = ("string", "hash", "list", "set", "zset", "stream")
#: The field name under which a string key's value is searched.
STRING_FIELD = b"value"
_MODULE_TYPE = re.compile(r"[\w-]{9}")


class Columns(NamedTuple):
    """What to find out about each key that is kept."""

    with_ttl: bool = False
    with_type: bool = False
    with_size: bool = False


@dataclass(frozen=True)
class Criteria:
    pattern: bytes | None = None
    type: str | None = None
    no_ttl: bool = False
    conditions: tuple[Condition, ...] = ()
    logic: Logic = ("and",)

    @property
    def searches_strings(self) -> bool:
        return all(condition.field == STRING_FIELD for condition in self.conditions)

    def packed(self, columns: Columns) -> bytes:
        """The criteria of ``filter.lua``."""
        table = {
            "pattern": self.pattern,
            "type": self.type,
            "no_ttl": self.no_ttl,
            "conditions": self.conditions or None,
            "logic": self.logic,
            "strings": self.searches_strings,
            **columns._asdict(),
        }
        return pack(table)


def read_criteria(
    pattern: str | bytes | None = None,
    prefix: str | bytes | None = None,
    type: str | None = None,
    no_ttl: bool = False,
    where: Where | None = None,
) -> Criteria:
    conditions, logic = read_where(where)
    criteria = Criteria(_read_glob(pattern, prefix), _read_type(type), bool(no_ttl), conditions, logic)
    if conditions and criteria.type not in (None, "hash", "string"):
        raise InvalidQuery(f"Only strings and hashes can be searched by value, not a {type}. Drop the type.")
    if criteria.type == "string" and not criteria.searches_strings:
        raise InvalidQuery("A string has no fields. Call its value 'value', as in value__contains.")
    return criteria


def _read_glob(pattern: str | bytes | None, prefix: str | bytes | None) -> bytes | None:
    if pattern is not None and prefix is not None:
        raise InvalidQuery("Give a pattern or a prefix, not both.")
    if not isinstance(pattern, str | bytes | None) or not isinstance(prefix, str | bytes | None):
        raise InvalidQuery("A pattern or prefix is str or bytes.")
    if prefix:
        return literal_glob(to_bytes(prefix)) + b"*"
    return None if pattern is None else to_bytes(pattern)


def _read_type(type: str | None) -> str | None:
    if type is None:
        return None
    if type.lower() in (*TYPES, "array"):  # arrays came with Redis 8.8
        return type.lower()
    if _MODULE_TYPE.fullmatch(type) and type.lower() not in ("sortedset", "hashtable"):
        return type
    raise InvalidQuery(f"No key has the type {type!r}. Use {', '.join(TYPES)}, or what TYPE gives for a module's.")
