"""The stated limits, past which input is refused before anything is sent, and estimates of records' sizes."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import is_dataclass
from datetime import date, datetime
from decimal import Decimal
from typing import Any, TypeVar

from pydantic import BaseModel

FIELDS = 1_000
INDEXES = 200
RECORD_BYTES = 16 * 2**20
#: A script has to go through all of a JSON string. storage/forms/json.lua applies this.
JSON_RECORD_BYTES = 512 * 2**10
#: All of a record's indexed values together, since the script that writes it has to handle each several times.
INDEXED_RECORD_BYTES = 2 * 2**20
#: How many times the bytes of a Text value count towards that.
TEXT_WEIGHT = 4
ID_BYTES = 1_024
INDEXED_VALUE_BYTES = 16 * 2**10
TEXT_BYTES = 256 * 2**10
TAGS = 2_000
DIGITS = 100
TTL_SECONDS = 1_000 * 365 * 86_400
PARTITIONS = 4_096
TRANSACTION_CALLS = 100
#: As sent: the values, their index keys and the conditions.
TRANSACTION_BYTES = 2**20
#: Each call counts the indexes that it may change. A refusal at the end may have to change them all back.
TRANSACTION_INDEX_CHANGES = 1_000
#: How many of a record's fields take as long to copy and write as one index does to change.
FIELDS_PER_INDEX_CHANGE = 30

PAGE_SIZE = 10_000
SORT_FIELDS = 16
CONDITIONS = 2_000
NESTING = 50
FILTER_VALUES = 100_000
FILTER_BYTES = 8 * 2**20
NEEDLE_CHARACTERS = 1_000
SEARCH_CHARACTERS = 10_000

#: The groups of one aggregate, and the buckets that its values may span.
GROUPS = 1_000_000
GROUP_FIELDS = 32
AGGREGATES = 100
EDGES = 10_000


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
