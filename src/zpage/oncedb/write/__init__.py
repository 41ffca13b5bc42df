"""Checks the commands that change data, and puts each in the form that its script reads."""

from collections.abc import Sequence

from zpage.errors import InvalidQuery
from zpage.keyspace.names import quoted
from zpage.oncedb.request import KeyNames, Request, read_clauses, read_score
from zpage.wire.scripts import Script

_WRITE = Script("oncedb.write.store")
_REMOVE = Script("oncedb.write.remove")

_FIELD_OPERATORS = (b"=", b"?", b"/", b"*")
_GROUPING = (b"?", b"*")
#: Lua cannot pass a command many more arguments than this.
_WORDS_PER_HSET = 4000


def write(words: Sequence[bytes], existing: str) -> Request:
    schema = KeyNames(words[0])
    clauses = read_clauses(words[1:], "field operator value", (b"@", *_FIELD_OPERATORS))
    ids = [value for _, operator, value in clauses if operator == b"@"]
    if len(ids) != 1:
        raise InvalidQuery("A write needs exactly one primary key. Mark it with @, as in: id @ 001")
    values: dict[bytes, bytes] = {}
    for field, _, value in clauses:
        if values.setdefault(field, value) != value:
            raise InvalidQuery(f"The field {quoted(field)} is given two different values. Keep one.")
    flat = [word for pair in values.items() for word in pair]
    query = _record(schema, ids[0]) | {
        "existing": existing,
        "values": [flat[at : at + _WORDS_PER_HSET] for at in range(0, len(flat), _WORDS_PER_HSET)],
        "groups": [(field, schema.index(field), op, value) for field, op, value in clauses if op in _GROUPING],
        "sorts": [(schema.index(field), read_score(value)) for field, op, value in clauses if op == b"/"],
    }
    return Request(_WRITE, query, writes=True)


def remove(words: Sequence[bytes]) -> Request:
    schema = KeyNames(words[0])
    if words[1] != b"@":
        raise InvalidQuery("REMOVE takes @ and the id straight after the schema, as in: article @ 001")
    clauses = read_clauses(words[3:], "field operator", _FIELD_OPERATORS)
    query = _record(schema, words[2]) | {
        "groups": [(field, schema.index(field), op) for field, op in clauses if op in _GROUPING],
        "sorts": [schema.index(field) for field, op in clauses if op == b"/"],
    }
    return Request(_REMOVE, query, writes=True)


def _record(schema: KeyNames, id: bytes) -> dict[str, object]:
    if not id:
        raise InvalidQuery("The primary key is empty. Give the record an id after @.")
    return {"key": schema.prefix + id, "id": id, "ids": schema.ids}
