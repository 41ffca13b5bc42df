"""Compares each segment's postings with what its rows' texts give when they are inverted again."""

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from zpage.errors import IndexDamaged
from zpage.indexes.kind import Ask
from zpage.indexes.segments import upkeep
from zpage.indexes.segments.format import Format
from zpage.indexes.segments.manifest import Manifest
from zpage.indexes.segments.reading import READ, Reader, Superseded
from zpage.wire.effects import Blocking, Op


def damaged_keys(ask: Ask, position: int, format: Format[Any]) -> Op[list[str]]:
    """The hash of each segment that differs. One that is merged away meanwhile is passed over."""
    wrong = []
    for segment in Manifest.unpack((yield from ask(READ, {"step": "manifest", "position": position}))).segments:
        with suppress(Superseded):
            if not (yield from _is_right(Reader(ask, position, segment), format)):
                wrong.append(f"{segment.name}:terms")
    return wrong


def _is_right(reader: Reader, format: Format[Any]) -> Op[bool]:
    segment = reader.segment
    stored, words = np.zeros(segment.span), set[Any]()
    parts = segment.size // (8 * upkeep.PART_BYTES) + 1
    try:
        for number in range(parts):
            postings = yield from reader.part(format, number, parts)
            stored += postings.checksums(segment.first, segment.span)
            words.update(postings.words)
    except (IndexDamaged, ValueError):  # it does not decode, or has rows beyond its span
        return False

    # A row that is live now was live all along, so its text is the one that the postings were made from.
    start: int | None = 0
    while start is not None:
        rows, texts, start = yield from reader.texts(start)
        if rows:
            postings = yield Blocking(partial(format.invert, texts, rows))
            places = np.array(rows) - segment.first
            if (
                postings.checksums(segment.first, segment.span)[places] != stored[places]
            ).any() or not words.issuperset(postings.words):
                return False
    return True
