"""Sorts the keys that a server reports into those to repair at once, those in doubt, and zpage's own.

A large write announces its records (write/write.lua), and they need not be read again. But the server reports a
key once for each pass of its event loop, so another program's write can hide behind one of ours. Its count of changes
rules that out if it stood still between that script and its neighbours. Otherwise the keys are in doubt, and are read
at leisure.
"""

import time
from itertools import islice
from typing import Any, NamedTuple

from zpage.storage.handle import View
from zpage.storage.layout import unpack
from zpage.wire.effects import Destination

#: Past these, a sweep takes the place of the keys.
_MOST_URGENT, _MOST_DOUBTFUL = 1_000_000, 200_000
_NEIGHBOUR_SECONDS = 0.1


class _Write(NamedTuple):
    keys: list[bytes]
    count_after: Any
    #: Whether nothing was written between the write before and this one.
    began_quietly: bool
    seen_at: float


def prefixes(view: View) -> tuple[bytes, bytes]:
    """Those of the records and of the announcements."""
    return view.schema.prefix.encode(), f"zpage:{view.schema.name}::".encode()


def take(keys: dict[bytes, Any], most: int) -> list[bytes]:
    taken = list(islice(keys, most))
    for key in taken:
        del keys[key]
    return taken


class ReportedKeys:
    def __init__(self) -> None:
        #: Oldest first, each with a moment before its change.
        self.urgent: dict[bytes, float] = {}
        self.doubtful: dict[bytes, None] = {}
        self._latest: dict[Destination, _Write] = {}

    def has_any(self) -> bool:
        return bool(self.urgent or self.doubtful or self._latest)

    def add(self, view: View, node: Destination, reports: list[list[bytes]], since: float) -> bool:
        """The changes were made after the moment ``since``. Returns False if there are too many to hold."""
        of_records, of_news = prefixes(view)
        # The reports of a pass come in the order of their prefixes, and one with news always has records too.
        step = 1 if of_records < of_news else -1
        for at, keys in enumerate(reports):
            if not keys[0].startswith(of_news):
                news = reports[at + step] if 0 <= at + step < len(reports) else None
                if news and news[0].startswith(of_news):
                    keys = self._without_own(view, node, keys, news)
                self.urgent |= {key: since for key in keys if key not in self.urgent}
        is_complete = True
        for held, most in ((self.urgent, _MOST_URGENT), (self.doubtful, _MOST_DOUBTFUL)):
            if len(held) > most:
                held.clear()
                is_complete = False
        return is_complete

    def settle(self, patience_seconds: float = _NEIGHBOUR_SECONDS) -> None:
        """Gives up on the writes that no other has followed."""
        for node, write in list(self._latest.items()):
            if write.seen_at + patience_seconds <= time.monotonic():
                self.doubtful.update(dict.fromkeys(self._latest.pop(node).keys))

    def _without_own(self, view: View, node: Destination, keys: list[bytes], news: list[bytes]) -> list[bytes]:
        for before, after, ids, tag in sorted(map(_read, news)):
            own = _record_keys(view, tag, ids)
            keys = list(set(keys).difference(own))
            previous = self._latest.get(node)
            is_quiet = bool(previous and before is not False and previous.count_after == before)
            if previous and not (is_quiet and previous.began_quietly):
                self.doubtful.update(dict.fromkeys(previous.keys))
            self._latest[node] = _Write(own, after, is_quiet, time.monotonic())
        return keys


def _read(news: bytes) -> tuple[Any, ...]:
    head, _, packed = news.partition(b"}:")
    return *unpack(packed), head.partition(b"{")[2].decode()


def _record_keys(view: View, tag: str, ids: list[bytes]) -> list[bytes]:
    try:
        [prefix] = (partition.prefix for partition in view.layout.partitions if partition.tag == tag)
        return [prefix + view.encoder.id_text(id) for id in ids]
    except (LookupError, ValueError):  # tracking also reports a namesake in another database
        return []
