"""Reads records without an index: by their ids, or by scanning the keys under a prefix."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any, TypeAlias

import msgpack
from redis.exceptions import ResponseError

from zpage.errors import InvalidValue, ServerError
from zpage.schema.options import Storage, check_storage
from zpage.storage import failures
from zpage.storage.failures import printable
from zpage.storage.forms import FORMS, Form, form_of
from zpage.storage.layout import Partition
from zpage.storage.view import View
from zpage.values.limits import BATCH_BYTES, batched
from zpage.wire.effects import Command, Destination, Emit, Op, Stream
from zpage.wire.link import Call, Link, evaluate
from zpage.wire.scanning import START, ScanCursor, literal_glob
from zpage.wire.scripts import Script

_READ, _READ_HASHES = Script("storage.read"), Script("storage.forms.read_hashes")

#: For each record, the texts of some fields with None where one is absent, or None if there is no record.
Texts: TypeAlias = list[list[Any] | None]

_KEYS_PER_STEP = 1000
#: The size assumed for a hash on a host that refuses MEMORY USAGE.
_UNKNOWN_BYTES = BATCH_BYTES // 50


def read_texts(view: View, id_keys: Sequence[bytes], names: Sequence[str]) -> Op[Texts]:
    """The texts of these fields and then of the id, in the quickest way, which may not check the schema."""
    read = _read_hashes if view.schema.storage == "hash" and not view.schema.move else read_by_script
    return read(view, id_keys, names)


def read_by_script(view: View, id_keys: Sequence[bytes], names: Sequence[str], strict: bool = True) -> Op[Texts]:
    """``read_texts`` by a script, which fails if the schema is stale, and, if ``strict``, at a key of another type."""
    found: dict[bytes, list[Any] | None] = {}
    while waiting := [id_key for id_key in id_keys if id_key not in found]:
        found |= yield from read_some(view, waiting, names, strict)
    return list(map(found.__getitem__, id_keys))


def read_some(
    view: View, id_keys: Sequence[bytes], names: Sequence[str], strict: bool = True, at_once: bool = False
) -> Op[dict[bytes, list[Any] | None]]:
    """By id key, the records that one script on each partition gets to. With ``at_once``, only 2 MB stop a script."""
    names = [*names, view.schema.id_name]
    shares: dict[Any, list[bytes]] = {}
    for id_key in id_keys:
        shares.setdefault(view.layout.place(id_key), []).append(id_key)
    if at_once and view.schema.storage == "hash" and not view.schema.move:
        calls = [
            evaluate(_READ_HASHES, partition.keys, [msgpack.packb(names), *map(view.record_key, ids)])
            for partition, ids in shares.items()
        ]
    else:
        request = {"names": names, "strict": strict, "at_once": at_once}
        calls = [partition.call(_READ, request | {"ids": ids}) for partition, ids in shares.items()]
    found: dict[bytes, list[Any] | None] = {}
    for ids, reply in zip(shares.values(), (yield from view.link.call_all(calls)), strict=True):
        found.update(zip(ids, failures.result(reply), strict=False))
    return found


def _read_hashes(view: View, id_keys: Sequence[bytes], names: Sequence[str]) -> Op[Texts]:
    keys = list(map(view.record_key, id_keys))
    calls = [Call((b"HMGET", key, *names, view.schema.id_name), key) for key in keys]
    try:
        rows = yield from view.link.call_all(calls)
    except ServerError as error:
        yield from _blame_wrong_type(view, keys, error)
        raise
    for at, row in enumerate(rows):
        # Only a hash that zpage did not write can lack every field, its id included.
        if row[-1] is None and row.count(None) == len(row):
            exists = view.schema.adopted and (yield from view.link.call(Call((b"EXISTS", keys[at]), keys[at])))
            rows[at] = row if exists else None
    return rows


def _blame_wrong_type(view: View, keys: list[bytes], error: ServerError) -> Op[None]:
    if "WRONGTYPE" in str(error):
        types = yield from view.link.call_all([Call((b"TYPE", key), key) for key in keys])
        for key, key_type in zip(keys, types, strict=True):
            if key_type not in (b"hash", b"none"):
                raise failures.explain(failures.Failure([b"wrong_type", key, key_type]), view.schema)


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
