"""Notes which records a copy has transformed, so that one which was cut short does not do them again.

A position in the source would not do: a record before it may have changed since, and so may the function. So the
journal has a digest of each record together with the function, and a copy passes over a record only if that is the
same. It is a list in the target, with an item for each batch, and ends with the copy.
"""

import os
from collections.abc import Iterator
from functools import partial
from hashlib import blake2b
from numbers import Number
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from zpage.storage.view import View
from zpage.transfer.extraction import Remainder
from zpage.wire.effects import Op
from zpage.wire.link import Call

#: Digests of the id and of the record, and whether the function gave a result.
_NOTE = np.dtype([("id", "<u8"), ("record", "<u8"), ("is_stored", "?")])
#: In place of a record's digest, for one that has to be done again.
_VOID = 0
_KEPT_SECONDS = 7 * 86_400
_ITEMS_AT_ONCE = 200

Found = list[tuple[dict[str, Any], Remainder]]


class Journal:
    """Call ``open``, then ``sift`` and ``note`` around each batch, then ``close``."""

    def __init__(self, target: View, transform: object) -> None:
        self._link, self._key = target.link, target.layout.partitions[0].home + b"copy"
        self._function = _fingerprint(transform)
        #: Each id's latest note from earlier copies, in order, and the notes for the batch in hand.
        self._earlier = self._batch = np.empty(0, _NOTE)
        #: How many of the records that were passed over are in the target.
        self.passed = 0

    def open(self, records_in_target: int) -> Op[None]:
        items: list[bytes] = []
        while more := (yield from self._call(b"LRANGE", len(items), len(items) + _ITEMS_AT_ONCE - 1)):
            items += more
        notes = np.frombuffer(b"".join(items), _NOTE)[::-1]
        latest = notes[np.unique(notes["id"], return_index=True)[1]]
        if latest["is_stored"].sum() <= records_in_target:
            self._earlier = latest
        else:  # somebody has deleted what was copied
            yield from self.close()

    def sift(self, found: Found) -> Op[Found]:
        """The records that are still to do."""
        notes = self._batch = np.array([self._note_of(*it) for it in found], _NOTE)
        if not len(self._earlier):
            return found
        earlier = self._earlier[np.searchsorted(self._earlier["id"], notes["id"]) % len(self._earlier)]
        is_known = earlier["id"] == notes["id"]
        is_done = is_known & (earlier["record"] == notes["record"]) & (notes["record"] != _VOID)
        self.passed += int(earlier["is_stored"][is_done].sum())
        self._batch = notes[~is_done]
        # Their notes must not outlast a kill between the write and the new note.
        outdated = earlier[is_known & ~is_done]
        outdated["record"] = _VOID
        yield from self._append(outdated.tobytes())
        return [it for it, done in zip(found, is_done, strict=True) if not done]

    def note(self, are_stored: list[bool]) -> Op[None]:
        self._batch["is_stored"] = are_stored
        return self._append(self._batch.tobytes())

    def close(self) -> Op[None]:
        yield from self._call(b"UNLINK")

    def _note_of(self, row: dict[str, Any], remainder: Remainder) -> tuple[int, int, bool]:
        """Nothing shows whether a lifetime has been changed, so a record that has one is always done again."""
        has_lifetime = remainder.ttl_ms or remainder.field_ttls_ms
        return _digest(row["id"]), _VOID if has_lifetime else _digest((row, remainder.fields), self._function), False

    def _append(self, notes: bytes) -> Op[None]:
        if notes:
            commands = (b"RPUSH", self._key, notes), (b"EXPIRE", self._key, _KEPT_SECONDS)
            yield from self._link.call_all([Call(command, self._key) for command in commands])

    def _call(self, command: bytes, *arguments: int) -> Op[Any]:
        return self._link.call(Call((command, self._key, *arguments), self._key))


def _digest(value: object, key: bytes = b"") -> int:
    return int.from_bytes(blake2b(repr(value).encode(), digest_size=8, key=key).digest())


def _fingerprint(function: object) -> bytes:
    try:
        return blake2b(repr(list(_describe(function, set()))).encode()).digest()
    except RecursionError:  # so it is never taken for the same
        return os.urandom(16)


def _describe(value: object, seen: set[int]) -> Iterator[object]:
    """What a function does, in terms that are the same in any process: its code, and what that refers to by name."""
    if isinstance(value, str | bytes | Number | None):
        yield value
    elif isinstance(value, frozenset):
        yield sorted(map(repr, value))
    elif isinstance(value, tuple):
        yield [part for item in value for part in _describe(item, seen)]
    elif isinstance(value, dict) and id(value) not in seen:
        seen.add(id(value))
        yield from _describe(tuple(value.items()), seen)
    elif isinstance(value, CodeType):
        yield from _describe((value.co_code, value.co_names, value.co_consts), seen)
    elif isinstance(value, partial):
        yield from _describe((value.func, value.args, value.keywords), seen)
    elif isinstance(value, MethodType):
        yield from _describe((value.__func__, getattr(value.__self__, "__dict__", None)), seen)
    elif isinstance(value, FunctionType) and id(value) not in seen:
        seen.add(id(value))
        named = tuple(map(value.__globals__.get, _names(value.__code__)))
        enclosed = tuple(map(_contents, value.__closure__ or ()))
        yield from _describe((value.__code__, value.__defaults__, value.__kwdefaults__, named, enclosed), seen)
    elif callable(value) and isinstance(call := value.__call__, MethodType):
        yield from _describe(call, seen)
    elif isinstance(value, BuiltinFunctionType):
        yield value.__qualname__
    else:
        yield (value if isinstance(value, type) else type(value)).__qualname__


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        yield from _names(inner) if isinstance(inner, CodeType) else ()


def _contents(cell: Any) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # a variable that has no value yet
        return None
