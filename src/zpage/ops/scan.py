"""Goes through the keys of one partition that share a prefix."""

from collections.abc import Callable

from zpage.ops.layout import Partition
from zpage.wire.effects import Command, Op
from zpage.wire.globs import literal_glob
from zpage.wire.link import Call, Link

_KEYS_PER_STEP = 1000


class Scan:
    """Every key that exists throughout comes at least once, even if the server is replaced on the way."""

    def __init__(self, link: Link, partition: Partition, prefix: bytes, hashes_only: bool = False) -> None:
        self._link, self._slot_key = link, partition.state_key
        pattern = literal_glob(prefix) + b"*"
        self._options: Command = (
            b"MATCH",
            pattern,
            b"COUNT",
            _KEYS_PER_STEP,
            *((b"TYPE", b"hash") if hashes_only else ()),
        )
        self._cursor, self._server = b"0", self._identify()
        self.is_done = False

    def step(self) -> Op[list[bytes]]:
        command = (b"SCAN", self._cursor, *self._options)
        self._cursor, keys = yield from self._link.call(Call(command, self._slot_key))
        if self._cursor == b"0":
            yield from self._link.primaries()  # SCAN is never redirected, so ask where the slot is now
        server = self._identify()
        self.is_done = self._cursor == b"0" and server == self._server
        if server != self._server:
            self._cursor, self._server = b"0", server  # a cursor means nothing to another process
        return list(keys)

    def _identify(self) -> object:
        return self._link.losses, self._link.route(Call((), self._slot_key))


def unlink_all(
    link: Link, partition: Partition, prefix: bytes, spares: Callable[[bytes], bool] | None = None
) -> Op[None]:
    scan = Scan(link, partition, prefix)
    while not scan.is_done:
        keys = [key for key in (yield from scan.step()) if not (spares and spares(key))]
        if keys:
            yield from link.call(Call((b"UNLINK", *keys), partition.state_key))
