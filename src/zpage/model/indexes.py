"""The kinds of index: which lookups each answers, and what a value puts into a row's entry."""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, Literal

import msgpack

from zpage.model import folding, kinds, limits
from zpage.model.fields import Field
from zpage.model.markers import Marker

#: An entry's first three places, counted from 1 as Lua does. The fields' indexes follow.
DIGEST, ID, EXPIRY = 1, 2, 3

Role = Literal["sort", "tags", "unique", "folded", "grams"]
State = Literal["building", "ready", "dropping", "dropped"]

#: Text takes two places, side by side: the order of its folded form, then its grams and words.
ROLES: dict[Marker, tuple[Role, ...]] = {
    Marker.Tag: ("tags",),
    Marker.Sort: ("sort",),
    Marker.Unique: ("unique",),
    Marker.Text: ("folded", "grams"),
}
MARKERS = {role: marker for marker, roles in ROLES.items() for role in roles}

#: The structure that Lua keeps for each role.
STRUCTURES: dict[Role, str] = {"sort": "order", "folded": "order", "tags": "tags", "unique": "unique", "grams": "text"}

#: For each lookup, and for sorting, the roles that can answer it, best first.
ANSWERED_BY: dict[str, tuple[Role, ...]] = {
    "eq": ("tags", "unique", "sort", "grams"),
    "in": ("tags", "unique", "sort"),
    "all": ("tags",),
    **dict.fromkeys(("gt", "gte", "lt", "lte"), ("sort",)),
    "isnull": ("tags", "unique", "sort", "folded"),
    "startswith": ("folded",),
    "contains": ("grams",),
    "words": ("grams",),
}
SORTED_BY: tuple[Role, ...] = ("folded", "sort")
COUNTED_BY: tuple[Role, ...] = ("tags", "sort", "unique")

#: A list past either of these takes more bytes than lua/index/entries.lua keeps in an entry.
_SHORT_LIST_TAGS, _SHORT_LIST_BYTES = 64, 1024
_TAGS_PER_RUN = 200


def suits(role: Role, field: Field) -> bool:
    if field.kind in (kinds.JSON, kinds.BYTES):
        return False
    if field.many:
        return role == "tags"
    return field.kind is kinds.STR or role not in ("folded", "grams")


def text_mark(text: str) -> bytes:
    """Tells apart texts that fold alike, which equality must."""
    return blake2b(text.encode(), digest_size=8).digest()


@dataclass(frozen=True, slots=True)
class Index:
    """A position is never used again, so an entry written under any version of the schema still reads."""

    position: int
    field: str
    role: Role
    state: State = "building"

    @property
    def is_kept(self) -> bool:
        """Whether writes keep it true."""
        return self.state in ("building", "ready")

    def parts(self, field: Field, column: Sequence[Any]) -> list[Any]:
        """What each coerced value puts at this position of its entry."""
        if self.role == "folded":
            return field.keys(column, _folded_key)
        if self.role == "grams":
            return field.keys(column, _mark_and_words)
        if field.many:
            return field.keys(column, lambda values: _distinct_keys(field, values))
        return field.keys(column, _short_key if field.kind is kinds.STR else None)


def _short_key(text: str) -> bytes:
    key = kinds.escape(text) + b"\x00"
    if len(key) > limits.INDEXED_VALUE_BYTES and len(text.encode()) > limits.INDEXED_VALUE_BYTES:
        raise ValueError(f"is over the {limits.INDEXED_VALUE_BYTES:,} bytes that Tag, Sort and Unique allow")
    return key


class LongList(bytes):
    """The part for a list of many tags, which Lua can store without decoding it (see lua/index/postings.lua)."""

    tags: int


def _distinct_keys(field: Field, values: list[Any]) -> list[bytes] | LongList:
    if len(values) > limits.TAGS:
        raise ValueError(f"has more than {limits.TAGS:,} tags")
    keys = list(dict.fromkeys(map(_short_key if field.kind is kinds.STR else field.kind.key, values)))
    if len(keys) <= _SHORT_LIST_TAGS and len(b"".join(keys)) <= _SHORT_LIST_BYTES:
        return keys
    pack = msgpack.Packer(use_bin_type=False).pack
    runs = (pack(pack(keys[start : start + _TAGS_PER_RUN])) for start in range(0, len(keys), _TAGS_PER_RUN))
    part = LongList(b"".join([b"\xff", *runs]))
    part.tags = len(keys)
    return part


def _folded_key(text: str) -> bytes:
    if len(text) > limits.TEXT_BYTES // 4 and len(text.encode()) > limits.TEXT_BYTES:
        raise ValueError(f"is over the {limits.TEXT_BYTES:,} bytes that Text allows")
    return kinds.escape(folding.fold(text)) + b"\x00"


def _mark_and_words(text: str) -> bytes:
    return b"%b %b " % (text_mark(text), " ".join(folding.words(folding.fold(text))).encode())
