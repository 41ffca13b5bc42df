"""Reads a long list of ids in steps, so that the replies take little memory beside the records."""

from collections.abc import Callable
from typing import Any

from zpage.query.paging.selection import MOST_ROWS
from zpage.values.sizes import BATCH_BYTES, weigh
from zpage.wire.effects import Op

_FIRST_IDS = 100
_SAMPLED = 16


def in_steps(get: Callable[[list[object]], Op[list[Any]]], ids: list[object]) -> Op[list[Any]]:
    """The records' sizes are not known beforehand, so each step goes by those of the step before."""
    records = found = yield from get(ids[:_FIRST_IDS])
    while len(records) < len(ids):
        present = list(filter(None, found))
        largest = max(map(weigh, present[:: len(present) // _SAMPLED + 1]), default=0)
        size = max(1, min(4 * len(found), MOST_ROWS, BATCH_BYTES // (largest + 1)))
        found = yield from get(ids[len(records) : len(records) + size])
        records += found
    return records
