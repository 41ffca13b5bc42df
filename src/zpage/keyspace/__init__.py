"""Operations on keys that zpage did not write: scans, the TTL audit, bulk changes and pages of one key."""

from zpage.keyspace.audit import Audit, Family
from zpage.keyspace.keys import ChangeBatch, Changes, Key, KeyBatch
from zpage.keyspace.names import escape, unescape, unescape_pattern
from zpage.keyspace.page import Entry, KeyPage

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
