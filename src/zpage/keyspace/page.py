"""A page of one key's members, with the total, and optionally the record that each member names."""

from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, NamedTuple, TypeAlias

from pydantic_core import from_json

from zpage.errors import InvalidQuery, NotFound
from zpage.keyspace.criteria import read_bound
from zpage.keyspace.names import escape, to_bytes, value_text
from zpage.query.paging.page import check_window
from zpage.storage.layout import pack
from zpage.wire.effects import Op
from zpage.wire.link import Link, as_mapping, evaluate_read_only
from zpage.wire.scripts import Script
from zpage.wire.shards import may_be_sharded

PAGE = Script("keyspace.page")
PLACEHOLDER = b"{member}"

#: A score, or its text. As in Redis, "(5" leaves 5 out.
Bound: TypeAlias = float | str | None
#: The ``range`` of ``page.lua``.
Range: TypeAlias = tuple[str | bytes, ...]


class Entry(NamedTuple):
    """One member of a sorted set, list, set, hash or stream."""

    #: The member of a sorted set or set, the item of a list, the field of a hash or the id of a stream entry.
    member: bytes
    score: float | None = None
    #: A hash field's value.
    value: bytes | None = None
    #: A stream entry's fields.
    fields: dict[bytes, bytes] | None = None
    #: The joined record: a hash's fields, a string's parsed JSON or else its bytes, or None if it is missing.
    record: Any = None
    record_key: bytes | None = None

    def as_dict(self) -> dict[str, Any]:
        """What this entry has, with text in place of bytes."""
        shown = {name: part for name, part in self._asdict().items() if part is not None}
        if shown.pop("record_key", None) is not None:
            shown["record"] = self.record
        return {name: _readable(part) for name, part in shown.items()}


@dataclass(frozen=True)
class KeyPage:
    """One page of a single key's members, with their exact total."""

    items: list[Entry]
    total: int
    number: int
    size: int
    #: The key's type.
    type: str

    @property
    def pages(self) -> int:
        """How many pages of this size there are."""
        return -(-self.total // self.size)

    @property
    def has_next(self) -> bool:
        """Whether a later page has members."""
        return self.number < self.pages

    @property
    def has_previous(self) -> bool:
        """Whether this is not the first page."""
        return self.number > 1


def read_range(prefix: str | bytes | None, min: Bound, max: Bound) -> Range | None:
    if min is None and max is None:
        return None if prefix is None else _prefix_range(to_bytes(prefix))
    if prefix is not None:
        raise InvalidQuery("A prefix needs equal scores, so it cannot go with min or max. Give one or the other.")
    ends = "-inf" if min is None else min, "inf" if max is None else max
    return "score", *(read_bound(to_bytes(str(end))) for end in ends)


def read_page(
    link: Link, key: bytes, number: int, size: int, range: Range | None, desc: bool, join: bytes | None
) -> Op[KeyPage]:
    number, size = check_window(number, size)
    if join is not None and PLACEHOLDER not in join:
        raise InvalidQuery("The join does not say where the member goes. Write it like 'demo:data:{member}'.")
    yield from link.greet()
    request: dict[str, Any] = {
        "offset": min((number - 1) * size, 2**53),
        "size": size,
        "desc": bool(desc),  # to Lua, 0 is true
        "range": range,
    }
    # A script can read only the records that are on the key's own node or shard.
    joins_later = join and (link.is_cluster or (yield from may_be_sharded(link, key)))
    if join and not joins_later:
        request["join"] = join.split(PLACEHOLDER)
    while True:
        call = evaluate_read_only(PAGE, (key,), (pack(request),))
        outcome, key_type, *rest = yield from link.call(call)
        if outcome != b"more":
            break
        request["total"], request["bookmark"] = rest
    if outcome != b"page":
        raise _refusal(outcome, escape(key), key_type.decode())
    total, members, details, records = rest
    entries = [_entry(key_type, member, detail) for member, detail in zip_longest(members, details)]
    if join:
        keys = [join.replace(PLACEHOLDER, member) for member in members]
        if joins_later:
            records = yield from link.call_all([evaluate_read_only(PAGE, (each,), ()) for each in keys])
        entries = [
            entry._replace(record=_record(each, *record), record_key=each)
            for entry, each, record in zip(entries, keys, records, strict=True)
        ]
    return KeyPage(entries, total, number, size, key_type.decode())


def _prefix_range(prefix: bytes) -> Range:
    # Appending \xff instead would leave out the members that go on with that very byte.
    stem = prefix.rstrip(b"\xff")
    return "prefix", b"[" + prefix, b"(" + stem[:-1] + bytes([stem[-1] + 1]) if stem else b"+"


def _refusal(outcome: bytes, key: str, key_type: str) -> Exception:
    if key_type == "none":
        return NotFound(f"There is no key '{key}'. Check its name and the database in the URL.")
    if outcome == b"unpageable":
        return InvalidQuery(f"'{key}' is a {key_type}. Only a sorted set, list, set, hash or stream has pages.")
    if outcome == b"not sorted":
        return InvalidQuery(f"'{key}' is a {key_type}, and only a sorted set takes a prefix, min or max. Drop them.")
    return InvalidQuery(
        f"Cannot page '{key}' by prefix: its scores differ, so members that start alike lie apart. "
        "Page it by score, or keep the members in a sorted set whose scores are all 0."
    )


def _entry(key_type: bytes, member: bytes, detail: Any) -> Entry:
    if key_type == b"zset":
        return Entry(member, float(detail))
    return Entry(member, fields=as_mapping(detail)) if key_type == b"stream" else Entry(member, value=detail)


def _record(key: bytes, key_type: bytes, content: Any) -> Any:
    if key_type == b"none":
        return None
    if key_type == b"hash":
        return as_mapping(content)
    if key_type != b"string":
        raise InvalidQuery(f"Cannot join '{escape(key)}', which is a {key_type.decode()}. Join hashes or strings.")
    try:
        return from_json(content, allow_inf_nan=False)
    except ValueError:
        return content


def _readable(part: Any) -> Any:
    if isinstance(part, dict):
        return {_readable(name): _readable(value) for name, value in part.items()}
    return value_text(part) if isinstance(part, bytes) else part
