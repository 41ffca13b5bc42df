"""Compares each segment's postings with what its rows' texts give when they are inverted again."""

from contextlib import suppress
from functools import partial

import numpy as np

from zpage.errors import IndexDamaged
from zpage.indexes.kind import Ask
from zpage.indexes.text import upkeep
from zpage.indexes.text.inversion import invert
from zpage.indexes.text.postings import Array, Postings
from zpage.indexes.text.reading import READ, Reader, Superseded
from zpage.indexes.text.segments import Manifest, Segment
from zpage.wire.effects import Blocking, Op


def damaged_keys(ask: Ask, position: int) -> Op[list[str]]:
    """The hash of each segment that differs. One that is merged away meanwhile is passed over."""
    wrong = []
    for segment in Manifest.unpack((yield from ask(READ, {"step": "manifest", "position": position}))).segments:
        with suppress(Superseded):
            if not (yield from _is_right(Reader(ask, position, segment))):
                wrong.append(f"{segment.name}:terms")
    return wrong


def _is_right(reader: Reader) -> Op[bool]:
    segment = reader.segment
    stored, words = np.zeros(segment.span), set[bytes]()
    parts = segment.size // (8 * upkeep.PART_BYTES) + 1
    try:
        for number in range(parts):
            postings = yield from reader.part(number, parts)
            stored += _checksums(postings, segment)
            words.update(postings.words)
    except (IndexDamaged, ValueError):  # it does not decode, or has rows beyond its span
        return False

    # A row that is live now was live all along, so its text is the one that the postings were made from.
    start: int | None = 0
    while start is not None:
        rows, texts, start = yield from reader.texts(start)
        if rows:
            postings = yield Blocking(partial(invert, texts, rows))
            places = np.array(rows) - segment.first
            if (_checksums(postings, segment)[places] != stored[places]).any() or not words.issuperset(postings.words):
                return False
    return True


def _checksums(postings: Postings, segment: Segment) -> Array:
    """For each row, a sum over its terms. It takes 28 bits of each id, so that floats hold it exactly."""
    lists = postings.as_lists()
    weights = np.repeat((lists.ids >> np.uint64(36)) + 1.0, lists.counts)
    return np.bincount(lists.rows - np.uint32(segment.first), weights, segment.span)
