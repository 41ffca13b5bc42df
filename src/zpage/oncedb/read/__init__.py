"""Checks the commands that read, and follows a read that runs in steps. ``steps.lua`` describes that exchange."""

import heapq
from collections.abc import Iterator, Sequence
from itertools import islice
from operator import itemgetter
from typing import Any, Literal, NamedTuple

from zpage.errors import InvalidQuery
from zpage.keyspace.match import STRING_FIELD, is_number, read_bound
from zpage.keyspace.names import quoted
from zpage.oncedb.request import KeyNames, Request, read_clauses, read_integer
from zpage.storage.layout import pack, unpack
from zpage.wire.scripts import Script

SEARCH = Script("oncedb.read.search")
_HASHES = Script("oncedb.read.hashes")
_FIND = Script("oncedb.read.find.find")

#: Lua cannot pass a command many more arguments than twice this.
MOST_FIELDS = 3000
#: A page of up to this many rows of one index is read in one step.
_ROWS_IN_ONE_STEP = 1000

_COMPARISONS = {b">": "gt", b">=": "gte", b"<": "lt", b"<=": "lte"}
_LOOKUPS = {b"=": "eq", b"~": "contains", b"~|": "contains", **_COMPARISONS}
_INDEX_OPERATORS = (b"?", b"/", b"*", b"?+", b"/+", b"*+")


_LARGE_INTERSECTION = Script("oncedb.read.find.large_intersection")

#: A step checks each member of its batch against each index, and can take this many checks.
_CHECKS_PER_BATCH = 3000


class ReplyColumn(NamedTuple):
    """One value of a row, as ``columns.lua`` reads it."""

    field: bytes
    lookup: str | Literal[False] = False
    operand: bytes | bool = False
    shown: str = "whole"


class ScoreRange(NamedTuple):
    """A range of a sorted set, as ``ranks.lua`` reads it."""

    key: bytes
    min: str = "-inf"
    max: str = "inf"
    reverse: bool = False


def search(words: Sequence[bytes]) -> Request:
    return _scan(words[0], "string", _conditions([STRING_FIELD, *words[1:]], star_is_any=False))


def hsearch(words: Sequence[bytes]) -> Request:
    return _scan(words[0], "hash", _conditions(words[1:]))


def hselect(words: Sequence[bytes]) -> Request:
    count = read_integer(words[0])
    if not 1 <= count <= len(words) - 2:
        raise InvalidQuery("HSELECT takes a count of at least 1, then that many fields, then the keys.")
    _check_field_count(count)
    return Request(_HASHES, {"fields": words[1 : count + 1], "keys": words[count + 1 :]})


def hmgetall(words: Sequence[bytes]) -> Request:
    return Request(_HASHES, {"keys": words})


def zhsearch(words: Sequence[bytes]) -> Request:
    key, start, stop, prefix, *clauses = words
    return _read_by_index(ScoreRange(key), prefix, _conditions(clauses), read_integer(start), read_integer(stop))


def zrangehmget(words: Sequence[bytes], reverse: bool) -> Request:
    key, start, stop, prefix, *fields = words
    index, columns = ScoreRange(key, reverse=reverse), [ReplyColumn(field) for field in fields]
    return _read_by_index(index, prefix, columns, read_integer(start), read_integer(stop), scored=True)


def zrangehmgetbyscore(words: Sequence[bytes], reverse: bool) -> Request:
    key, first, last, prefix, *fields = words
    low, high = map(read_bound, (last, first) if reverse else (first, last))
    columns = [ReplyColumn(field) for field in fields]
    return _read_by_index(ScoreRange(key, low, high, reverse), prefix, columns, 0, -1, scored=True)


def find(words: Sequence[bytes]) -> Request:
    schema = KeyNames(words[0])
    start, has_min, low = words[1].partition(b"@")
    stop, has_max, high = words[2].partition(b"@")
    clauses = read_clauses(words[3:], "field operator operand", (*_INDEX_OPERATORS, *_LOOKUPS))

    marked = [clause for clause in clauses if clause[1].endswith(b"+")]
    if len(marked) > 1:
        raise InvalidQuery("Only one index can give the order. Keep one +.")
    named = [key for clause in [*marked, *clauses] for key in _index_keys(schema, *clause)]
    if named and not marked and (has_min or has_max):
        raise InvalidQuery("A score range needs to know its index. Mark that with +, as in: visit /+ *")

    key, *others = dict.fromkeys(named or [schema.ids])
    index = ScoreRange(key, read_bound(low if has_min else b"-inf"), read_bound(high if has_max else b"inf"))
    columns = _columns(clauses)
    return _read_by_index(index, schema.prefix, columns, read_integer(start), read_integer(stop), others)


def _scan(pattern: bytes, type: str, columns: list[ReplyColumn]) -> Request:
    query = {"pattern": pattern, "type": type, "columns": columns, "width": 1 + len(columns)}
    return Request(SEARCH, query, stepwise=True)


def _read_by_index(
    index: ScoreRange,
    prefix: bytes,
    columns: list[ReplyColumn],
    start: int,
    stop: int,
    others: Sequence[bytes] = (),
    scored: bool = False,
) -> Request:
    _check_field_count(max(len(columns), len(others)))
    filters = any(column.lookup for column in columns)
    if filters and (start < 0 or stop < -1):
        raise InvalidQuery("A scan has no total to count back from. Count from 0, and end with -1 for all rows.")
    query = {
        "index": index._asdict(),
        "others": others,
        "prefix": prefix,
        "columns": columns,
        "filters": filters,
        "start": start,
        "stop": stop,
        "scored": scored,
        "width": len(columns) + (4 if scored else 1),
    }
    fits_one_step = not filters and not others and (start < 0) == (stop < 0) and stop - start < _ROWS_IN_ONE_STEP
    return Request(_FIND, query, stepwise=not fits_one_step)


def _index_keys(schema: KeyNames, field: bytes, operator: bytes, operand: bytes) -> list[bytes]:
    if operator.startswith(b"?"):
        return [schema.group(field, operand)]
    if operator.startswith(b"*"):
        if not operand.strip(b","):
            raise InvalidQuery(f"No keyword is given for {quoted(field)}. Name one, or several between commas.")
        return [schema.group(field, keyword) for keyword in operand.split(b",") if keyword]
    if operator.startswith(b"/"):
        if operand != b"*":
            raise InvalidQuery("A sort index takes the operand *. For a range, write: 0@20 -1@30 visit /+ *")
        return [schema.index(field)]
    return []


def _conditions(words: Sequence[bytes], star_is_any: bool = True) -> list[ReplyColumn]:
    return _columns(read_clauses(words, "field operator operand", _LOOKUPS), star_is_any)


def _columns(clauses: Sequence[Sequence[bytes]], star_is_any: bool = True) -> list[ReplyColumn]:
    _check_field_count(len(clauses))
    columns, seen = [], set()
    for field, operator, operand in clauses:
        if operator in _COMPARISONS and not is_number(operand):
            raise InvalidQuery(f"{operator.decode()} compares numbers, and {quoted(operand)} is not one.")
        shown = "blank" if field in seen else "excerpt" if operator == b"~|" else "whole"
        seen.add(field)
        if star_is_any and (operator, operand) == (b"=", b"*"):
            columns.append(ReplyColumn(field, "isnull", False, shown))
        else:
            columns.append(ReplyColumn(field, _LOOKUPS.get(operator) or False, operand, shown))
    return columns


def _check_field_count(count: int) -> None:
    if count > MOST_FIELDS:
        raise InvalidQuery(f"A read names at most {MOST_FIELDS} fields or keywords. Use HMGETALL, or split it.")


class ReplyBuilder:
    """Builds one reply from the steps of a read, and supplies each next step's arguments."""

    def __init__(self, request: Request) -> None:
        self.is_complete = False
        #: For the next step.
        self.script = self._first_script = request.script
        self._query, self._width = request.packed(), request.query["width"]
        #: Where the last step stopped, in a form that only the script reads.
        self.state = b""
        self._batch = b""
        self._batch_size = -(-_CHECKS_PER_BATCH // (1 + len(request.query.get("others", ()))))
        self._unread: list[bytes] = []
        self._candidates: list[list[tuple[float, bytes]]] = []
        self._picked: Iterator[bytes] = iter(())
        self._seen: set[bytes] = set()

    def arguments(self, token: bytes = b"") -> list[bytes]:
        """For the next step."""
        return [self._query, token, *((self.state, self._batch) if self.state else ())]

    def take(self, envelope: list[Any]) -> list[Any]:
        """What a step adds to the reply. It drops repeats: SCAN may repeat a key, and a member's score may change."""
        _, _, state, packed, head, rows, _ = envelope
        later = unpack(packed) or {}
        self._hold(later)
        batch = self._next_batch()
        self.is_complete = state is None or (b"unread" in later and not batch)
        self.script = _LARGE_INTERSECTION if b"large_intersection" in later else self._first_script
        self.state, self._batch = state, pack(batch)

        width, seen = self._width, self._seen
        names = rows[::width]
        if not seen.isdisjoint(names):
            rows = [item for at, item in enumerate(rows) if names[at // width] not in seen]
        if not self.is_complete:
            seen.update(names)
        return [*head, *rows]

    def _hold(self, later: dict[bytes, Any]) -> None:
        self._unread[:0] = later.get(b"unread", ())
        if later.get(b"members"):
            self._candidates.append(sorted(zip(later[b"scores"], later[b"members"], strict=True)))
        if b"pick" in later:
            skip, count = later[b"pick"]
            # One sort of them all would hold up the front's other clients.
            in_order, self._candidates = heapq.merge(*self._candidates), []
            self._picked = map(itemgetter(1), islice(in_order, skip, skip + count) if count else ())

    def _next_batch(self) -> list[bytes]:
        batch, self._unread = self._unread[: self._batch_size], self._unread[self._batch_size :]
        return batch or list(islice(self._picked, self._batch_size))
