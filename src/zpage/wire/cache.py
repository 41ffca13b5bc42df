"""What a client keeps of the indexes between queries, within one limit on memory. It never holds an answer."""

import os
import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

from zpage.errors import InvalidSetting

DEFAULT_BYTES = 256 * 2**20


class Cache:
    """Evicts the item that was used longest ago. Safe to share between threads.

    An item may be out of date, so whoever takes one checks it against the server.
    """

    def __init__(self, most_bytes: int = DEFAULT_BYTES) -> None:
        if isinstance(most_bytes, bool) or not isinstance(most_bytes, int) or most_bytes < 0:
            raise InvalidSetting(f"cache_bytes takes a whole number of bytes, from 0, not {most_bytes!r}.")
        self.most_bytes = most_bytes
        self._start_afresh()

    def _start_afresh(self) -> None:
        """A forked child may have been made while another thread held a lock, and was half way through a change."""
        self._items, self._pid = OrderedDict[Hashable, tuple[Any, int]](), os.getpid()
        self._lock, self.used_bytes = threading.Lock(), 0
        #: For whoever changes an item in place, or relies on its staying as it is. It is never held across a request.
        self.changing = threading.RLock()

    def get(self, key: Hashable) -> Any:
        """The item, or None."""
        if self._pid != os.getpid():
            self._start_afresh()
        with self._lock:
            if key not in self._items:
                return None
            self._items.move_to_end(key)
            return self._items[key][0]

    def put(self, key: Hashable, item: Any, size_bytes: int) -> None:
        """Adds an item, or records its new size. An item that is larger than the limit is not kept."""
        if self._pid != os.getpid():
            self._start_afresh()
        with self._lock:
            self.used_bytes -= self._items.pop(key, (None, 0))[1]
            if size_bytes <= self.most_bytes:
                self._items[key] = item, size_bytes
                self.used_bytes += size_bytes
            while self.used_bytes > self.most_bytes:
                self.used_bytes -= self._items.popitem(last=False)[1][1]
