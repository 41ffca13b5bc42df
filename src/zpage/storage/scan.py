"""Goes through the keys that share a prefix, on the node that owns a given key."""

from collections.abc import Callable
from itertools import count

from redis.exceptions import ResponseError

from zpage.errors import InvalidValue
from zpage.schema.options import check_storage
from zpage.schema.schema import Storage
from zpage.storage.failures import printable
from zpage.storage.forms import FORMS, Form, form_of
from zpage.storage.layout import Partition
from zpage.storage.view import View
from zpage.values.limits import BATCH_BYTES, batched
from zpage.wire.effects import Command, Destination, Emit, Op, Stream
from zpage.wire.link import Call, Link
from zpage.wire.scanning import START, ScanCursor, literal_glob

_KEYS_PER_STEP = 1000
#: The size assumed for a hash on a host that refuses MEMORY USAGE.
_UNKNOWN_BYTES = BATCH_BYTES // 50


class PrefixScan:
    """Every key that exists throughout comes at least once, even if the server is replaced on the way."""

    def __init__(self, link: Link, slot_key: bytes, prefix: bytes, form: Form | None = None, cursor: str = "0") -> None:
        """With a ``form``, it gives only the keys that may be records. ``cursor`` goes on from an earlier scan's."""
        self._link, self._slot_key, self._form = link, slot_key, form
        self._options: Command = (b"MATCH", literal_glob(prefix) + b"*", b"COUNT", _KEYS_PER_STEP)
        self._options += (b"TYPE", form.key_type) if form else ()
        self._cursor = ScanCursor(link, slot_key)
        self._cursor.position, self.is_done = cursor.encode(), False

    @property
    def cursor(self) -> str:
        return self._cursor.position.decode()

    def step(self) -> Op[list[bytes]]:
        command = (b"SCAN", self._cursor.position, *self._options)
        position, keys = yield from self._link.call(Call(command, self._slot_key))
        if position == START:
            yield from self._link.primaries()  # SCAN is never redirected, so ask who owns the hash slot now
        self.is_done = self._cursor.advance(position) and position == START
        return (yield from self._form.records_among(self._link, list(keys))) if self._form else list(keys)


def scan_ids(
    view: View, visit: Callable[[Partition, list[bytes]], Op[None]], unfit: dict[str, str] | None = None
) -> Op[None]:
    """Passes the id keys of all the records to ``visit``, a batch at a time. A key with no valid id is ``unfit``."""
    for partition in view.layout.partitions:
        scan = PrefixScan(view.link, partition.state_key, partition.prefix, form_of(view.schema))
        while not scan.is_done:
            ids = []
            for key in dict.fromkeys((yield from scan.step())):
                try:
                    ids.append(view.encoder.id_key_of_text(key[len(partition.prefix) :]))
                except InvalidValue as error:
                    if unfit is not None:
                        unfit[printable(key)] = str(error)
            yield from visit(partition, ids)


def read_hashes(link: Link, prefix: bytes, storage: Storage = "hash") -> Stream[tuple[bytes, dict[bytes, bytes]]]:
    check_storage(storage)
    form = FORMS[storage]
    primaries = yield from link.primaries()
    slot_keys: dict[Destination, bytes] = {}
    for slot_key in map(b"%d".__mod__, count()):
        slot_keys.setdefault(link.route(Call((), slot_key)), slot_key)
        if len(slot_keys) == len(primaries):
            break
    for slot_key in slot_keys.values():
        scan = PrefixScan(link, slot_key, prefix, form)
        while not scan.is_done:
            for keys in (yield from _cut_by_size(link, (yield from scan.step()))):
                records = yield from form.read_whole(link, keys)
                yield Emit([(key, record) for key, record in zip(keys, records, strict=True) if record])


def _cut_by_size(link: Link, keys: list[bytes]) -> Op[list[list[bytes]]]:
    calls = [Call((b"MEMORY", b"USAGE", key, b"SAMPLES", 0), key) for key in keys]
    replies = yield from link.call_all(calls, None, (ResponseError,))
    sizes = {key: size if isinstance(size, int) else _UNKNOWN_BYTES for key, size in zip(keys, replies, strict=True)}
    return list(batched(keys, _KEYS_PER_STEP, sizes.__getitem__))


def unlink_all(
    link: Link, partition: Partition, prefix: bytes, spares: Callable[[bytes], bool] | None = None
) -> Op[None]:
    scan = PrefixScan(link, partition.state_key, prefix)
    while not scan.is_done:
        keys = [key for key in (yield from scan.step()) if not (spares and spares(key))]
        if keys:
            yield from link.call(Call((b"UNLINK", *keys), partition.state_key))
