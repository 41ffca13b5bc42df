"""Operations on keys that zpage did not write: scans, the TTL audit, bulk changes and pages of one key."""

from zpage.keyspace.audit import Audit, Family
from zpage.keyspace.changes import ChangeBatch, Changes
from zpage.keyspace.names import escape, unescape, unescape_pattern
from zpage.keyspace.page import Entry, KeyPage
from zpage.keyspace.scan.listing import Key, KeyBatch

__all__ = [
    "Audit",
    "ChangeBatch",
    "Changes",
    "Entry",
    "Family",
    "Key",
    "KeyBatch",
    "KeyPage",
    "escape",
    "unescape",
    "unescape_pattern",
]
