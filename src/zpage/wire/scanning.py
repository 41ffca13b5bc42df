"""SCAN's patterns, and a cursor that notices when its server is replaced.

Each server process hashes keys with a seed of its own. Given another's cursor, it would skip keys with no error.
"""

import re
from zlib import crc32

from zpage.wire.link import Call, Link

START = b"0"


def literal_glob(name: bytes) -> bytes:
    """The pattern that matches exactly these bytes."""
    return re.sub(rb"[*?\[\]\\]", rb"\\\g<0>", name)


class ScanCursor:
    """Give ``slot_key`` if the scan is routed by a key, and so must stay with the owner of that key's hash slot."""

    def __init__(self, link: Link, slot_key: bytes | None = None) -> None:
        self._link, self._routed = link, Call((), slot_key)
        self._node, self._losses = link.route(self._routed), link.losses
        self.position = START
        #: A checksum of the ``run_id`` of the server that gave the position, or 0 if that is not known.
        self.server = 0

    def advance(self, position: bytes, run_id: bytes = b"") -> bool:
        """Moves to the position that a step returned. If another server may have answered, rewinds and gives False."""
        node, losses, server = self._link.route(self._routed), self._link.losses, crc32(run_id)
        # Without a run_id, any lost connection could have been a restart.
        is_same_process = server == self.server and (bool(run_id) or losses == self._losses)
        is_valid = node == self._node and (is_same_process or self.position == START)
        self._node, self._losses, self.server = node, losses, server
        self.position = position if is_valid else START
        return is_valid
