"""Checks the words of each OnceDB command, with no I/O, and turns them into a script and its query."""

import math
import re
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

from zpage.errors import InvalidQuery, InvalidValue
from zpage.keyspace.criteria import STRING_FIELD, is_number, read_bound
from zpage.keyspace.names import quoted
from zpage.wire.scripts import Script

SEARCH, _FIND, _HASHES = Script("oncedb.search"), Script("oncedb.find"), Script("oncedb.hashes")
_WRITE, _REMOVE = Script("oncedb.write"), Script("oncedb.write", flag="allow-oom")
_WRITE_LIST, _READ_LIST = Script("oncedb.lists"), Script("oncedb.lists", flag="no-writes")

#: Lua cannot pass a command many more arguments than twice this.
MOST_FIELDS = 3000
#: A page of up to this many rows of one index is read in one step.
_ROWS_IN_ONE_STEP = 1000

_INTEGER = re.compile(rb"-?\d{1,19}")
_COMPARISONS = {b">": "gt", b">=": "gte", b"<": "lt", b"<=": "lte"}
_LOOKUPS = {b"=": "eq", b"~": "contains", b"~|": "contains", **_COMPARISONS}
_INDEX_OPERATORS = (b"?", b"/", b"*", b"?+", b"/+", b"*+")
_FIELD_OPERATORS = (b"=", b"?", b"/", b"*")
_GROUPING = (b"?", b"*")


class Request(NamedTuple):
    script: Script
    query: dict[str, Any]
    #: Whether it may be too long for one script. If so, it follows ``steps.lua``.
    stepwise: bool = False


class ReplyColumn(NamedTuple):
    """One value of a row, as ``steps.lua`` reads it."""

    field: bytes
    lookup: str | Literal[False] = False
    operand: bytes | bool = False
    shown: str = "whole"


class ScoreRange(NamedTuple):
    """A range of a sorted set, as ``sorted_sets.lua`` reads it."""

    key: bytes
    min: str = "-inf"
    max: str = "inf"
    reverse: bool = False


class KeyNames:
    def __init__(self, name: bytes) -> None:
        if not name:
            raise InvalidQuery("The schema's name is empty.")
        #: What goes before an id to name its record.
        self.prefix = name + b":"
        #: The sorted set of every id.
        self.ids = b"*" + name

    def index(self, field: bytes) -> bytes:
        return self.ids + b"." + field

    def groups(self, field: bytes, operator: bytes, value: bytes) -> list[bytes]:
        """The operator ``?`` files a record under its whole value, and ``*`` under each keyword between commas."""
        values = filter(None, value.split(b",")) if operator.startswith(b"*") else [value]
        return [self.index(field) + b":" + each for each in values]


def claims(words: Sequence[bytes]) -> bool:
    """Whether the command can be OnceDB's. XRANGE with anything but two integers is only for streams."""
    name = words[0].lower()
    if name == b"xrange":
        return len(words) == 4 and _is_integer(words[2]) and _is_integer(words[3])
    return name in COMMANDS


def parse(words: Sequence[bytes]) -> Request:
    name, arguments = words[0].lower(), words[1:]
    if name not in COMMANDS:
        raise InvalidQuery(f"{quoted(words[0])} is not a OnceDB command. Send it with a Redis client.")
    usage, read = COMMANDS[name]
    least = len(usage.removesuffix("...").split())
    if len(arguments) < least or (len(arguments) > least and not usage.endswith("...")):
        raise InvalidQuery(f"wrong number of arguments for '{name.decode()}' command. It takes: {usage}")
    return read(*arguments)


def _search(pattern: bytes, *condition: bytes) -> Request:
    columns = _conditions([STRING_FIELD, *condition], star_is_any=False)
    return Request(SEARCH, {"pattern": pattern, "type": "string", "columns": columns, "width": 2}, stepwise=True)


def _hsearch(pattern: bytes, *conditions: bytes) -> Request:
    columns = _conditions(conditions)
    query = {"pattern": pattern, "type": "hash", "columns": columns, "width": 1 + len(columns)}
    return Request(SEARCH, query, stepwise=True)


def _hselect(count_word: bytes, *words: bytes) -> Request:
    count = _integer(count_word)
    if not 1 <= count < len(words):
        raise InvalidQuery("HSELECT takes a count of at least 1, then that many fields, then the keys.")
    _check_field_count(count)
    return Request(_HASHES, {"fields": words[:count], "keys": words[count:]})


def _zhsearch(key: bytes, start: bytes, stop: bytes, prefix: bytes, *conditions: bytes) -> Request:
    return _by_index(ScoreRange(key), prefix, _conditions(conditions), _integer(start), _integer(stop))


def _by_rank(reverse: bool, key: bytes, start: bytes, stop: bytes, prefix: bytes, *fields: bytes) -> Request:
    index, columns = ScoreRange(key, reverse=reverse), list(map(ReplyColumn, fields))
    return _by_index(index, prefix, columns, _integer(start), _integer(stop), scored=True)


def _by_score(reverse: bool, key: bytes, first: bytes, last: bytes, prefix: bytes, *fields: bytes) -> Request:
    low, high = map(read_bound, (last, first) if reverse else (first, last))
    return _by_index(ScoreRange(key, low, high, reverse), prefix, list(map(ReplyColumn, fields)), 0, -1, scored=True)


def _find(name: bytes, first: bytes, last: bytes, *words: bytes) -> Request:
    schema = KeyNames(name)
    start, has_min, low = first.partition(b"@")
    stop, has_max, high = last.partition(b"@")
    clauses = _clauses(words, "field operator operand", (*_INDEX_OPERATORS, *_LOOKUPS))

    marked = [clause for clause in clauses if clause[1].endswith(b"+")]
    if len(marked) > 1:
        raise InvalidQuery("Only one index can give the order. Keep one +.")
    named = [key for clause in [*marked, *clauses] for key in _index_keys(schema, *clause)]
    if named and not marked and (has_min or has_max):
        raise InvalidQuery("A score range needs to know its index. Mark that with +, as in: visit /+ *")

    key, *others = dict.fromkeys(named or [schema.ids])
    index = ScoreRange(key, read_bound(low if has_min else b"-inf"), read_bound(high if has_max else b"inf"))
    return _by_index(index, schema.prefix, _columns(clauses), _integer(start), _integer(stop), others)


def _by_index(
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
    if operator in _LOOKUPS:
        return []
    if operator.startswith(_GROUPING):
        if keys := schema.groups(field, operator, operand):
            return keys
        raise InvalidQuery(f"No keyword is given for {quoted(field)}. Name one, or several between commas.")
    if operand != b"*":
        raise InvalidQuery("A sort index takes the operand *. For a range, write: 0@20 -1@30 visit /+ *")
    return [schema.index(field)]


def _conditions(words: Sequence[bytes], star_is_any: bool = True) -> list[ReplyColumn]:
    return _columns(_clauses(words, "field operator operand", _LOOKUPS), star_is_any)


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


def _write(existing: str, name: bytes, *words: bytes) -> Request:
    schema = KeyNames(name)
    clauses = _clauses(words, "field operator value", (b"@", *_FIELD_OPERATORS))
    ids = [value for _, operator, value in clauses if operator == b"@"]
    if len(ids) != 1:
        raise InvalidQuery("A write needs exactly one primary key. Mark it with @, as in: id @ 001")
    values: dict[bytes, bytes] = {}
    for field, _, value in clauses:
        if values.setdefault(field, value) != value:
            raise InvalidQuery(f"The field {quoted(field)} is given two different values. Keep one.")
    flat = [word for pair in values.items() for word in pair]
    query, size = _record(schema, ids[0], clauses), 2 * MOST_FIELDS
    hashing = [("HSET", query["key"], *flat[at : at + size]) for at in range(0, len(flat), size)]
    sorting = [("ZADD", schema.index(field), _score(value), ids[0]) for field, op, value in clauses if op == b"/"]
    groups = [key for field, op, value in clauses if op in _GROUPING for key in schema.groups(field, op, value)]
    query |= {"existing": existing, "commands": hashing + sorting, "ids": schema.ids, "groups": groups}
    return Request(_WRITE, query)


def _remove(name: bytes, at_sign: bytes, id: bytes, *words: bytes) -> Request:
    schema = KeyNames(name)
    if at_sign != b"@":
        raise InvalidQuery("REMOVE takes @ and the id straight after the schema, as in: article @ 001")
    clauses = _clauses(words, "field operator", _FIELD_OPERATORS)
    query = _record(schema, id, [(field, op, False) for field, op in clauses])
    indexes = [schema.ids, *(schema.index(field) for field, op in clauses if op == b"/")]
    return Request(_REMOVE, query | {"commands": [("DEL", query["key"]), *(("ZREM", key, id) for key in indexes)]})


def _record(schema: KeyNames, id: bytes, clauses: list[Any]) -> dict[str, Any]:
    if not id:
        raise InvalidQuery("The primary key is empty. Give the record an id after @.")
    fields = [(field, schema.index(field) + b":", op == b"*", value) for field, op, value in clauses if op in _GROUPING]
    return {"key": schema.prefix + id, "id": id, "fields": fields}


def _on_list(script: Script, command: str, key: bytes, *numbers: bytes) -> Request:
    return Request(script, {"command": command, "key": key, "numbers": [str(_integer(word)) for word in numbers]})


def _is_integer(word: bytes) -> bool:
    return _INTEGER.fullmatch(word) is not None and -(2**63) <= int(word) < 2**63


def _integer(word: bytes) -> int:
    if not _is_integer(word):
        raise InvalidQuery(f"{quoted(word)} is not a 64-bit integer.")
    return int(word)


def _score(word: bytes) -> str:
    """The nearest double, spelled so that every server version takes it."""
    if not is_number(word) or not math.isfinite(float(word)):
        raise InvalidValue(f"{quoted(word)} is not a number that can be a score. Store other values with = or ?.")
    return repr(float(word))


def _clauses(words: Sequence[bytes], shape: str, operators: Collection[bytes]) -> list[Any]:
    """The words in groups like ``shape``, such as "field operator value". The operator is always second."""
    size = len(shape.split())
    if len(words) % size:
        raise InvalidQuery(f"The last '{shape}' is incomplete.")
    for operator in words[1::size]:
        if operator not in operators:
            raise InvalidQuery(f"{quoted(operator)} is not an operator here. Use {b' '.join(operators).decode()}")
    return list(zip(*[iter(words)] * size, strict=True))


#: Each command's arguments, where "..." allows more, and the function that takes them.
COMMANDS: dict[bytes, tuple[str, Callable[..., Request]]] = {
    b"search": ("pattern op operand", _search),
    b"hsearch": ("pattern field op operand ...", _hsearch),
    b"hselect": ("count field key ...", _hselect),
    b"hmgetall": ("key ...", lambda *keys: Request(_HASHES, {"keys": keys})),
    b"zhsearch": ("zset from to prefix field op operand ...", _zhsearch),
    b"zrangehmget": ("zset start stop prefix field ...", partial(_by_rank, False)),
    b"zrevrangehmget": ("zset start stop prefix field ...", partial(_by_rank, True)),
    b"zrangehmgetbyscore": ("zset min max prefix field ...", partial(_by_score, False)),
    b"zrevrangehmgetbyscore": ("zset max min prefix field ...", partial(_by_score, True)),
    b"find": ("schema from to field op operand ...", _find),
    b"insert": ("schema field op value ...", partial(_write, "refuse")),
    b"update": ("schema field op value ...", partial(_write, "require")),
    b"upsert": ("schema field op value ...", partial(_write, "allow")),
    b"remove": ("schema @ id ...", _remove),
    b"xinsert": ("key integer", partial(_on_list, _WRITE_LIST, "xinsert")),
    b"xinsertdesc": ("key integer", partial(_on_list, _WRITE_LIST, "xinsertdesc")),
    b"xrange": ("key low high", partial(_on_list, _READ_LIST, "xrange")),
    b"xsearch": ("key integer", partial(_on_list, _READ_LIST, "xsearch")),
}
