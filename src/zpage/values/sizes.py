"""Estimates the memory that records take, so that a stream can be cut by bytes as well as by rows."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import is_dataclass
from datetime import date, datetime
from decimal import Decimal
from typing import Any, TypeVar

from pydantic import BaseModel

T = TypeVar("T")

#: About how much of a stream is held at a time.
BATCH_BYTES = 8 * 2**20

_VALUE_BYTES = 32
_SMALL = frozenset({int, float, bool, type(None), Decimal, datetime, date})
#: Stops the recursion on a value that contains itself.
_MOST_DEPTH = 12


def weigh(value: Any, depth: int = 0) -> int:
    """Roughly the bytes of a record, or of any value in one."""
    items: Collection[Any]
    if type(value) is dict:
        items = value.values()
    elif isinstance(value, str | bytes | bytearray | memoryview):
        return len(value)
    elif isinstance(value, list | tuple | set | frozenset):
        items = value
    elif isinstance(value, BaseModel) or is_dataclass(value):
        items = getattr(value, "__dict__", {}).values()
    elif isinstance(value, Mapping):
        items = value.values()
    else:
        return 0
    size = _VALUE_BYTES * len(items)
    for item in items:
        if type(item) is str:
            size += len(item)
        elif type(item) not in _SMALL and size < BATCH_BYTES:
            size += weigh(item, depth + 1) if depth < _MOST_DEPTH else 0
    return size


def take(items: Iterator[T], most: int, size_of: Callable[[T], int] = weigh) -> Iterator[T]:
    """The next ``most`` items, or fewer if they are large."""
    room = BATCH_BYTES
    for count, item in enumerate(items, 1):
        room -= size_of(item)
        yield item
        if count == most or room <= 0:
            return


def batched(items: Iterable[T], most: int, size_of: Callable[[T], int] = weigh) -> Iterator[list[T]]:
    items = iter(items)
    while batch := list(take(items, most, size_of)):
        yield batch
