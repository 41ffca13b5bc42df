"""Reads records without an index: by their ids, or by scanning the keys under a prefix."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any, TypeAlias

import msgpack
from redis.exceptions import ResponseError

from zpage.errors import InvalidValue, ServerError
from zpage.schema.options import Storage, check_storage
from zpage.storage import failures
from zpage.storage.failures import printable
from zpage.storage.forms import FORMS, Form, form_of
from zpage.storage.handle import View
from zpage.storage.layout import Partition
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
        for key in keys if "WRONGTYPE" in str(error) else ():
            if (key_type := (yield from view.link.call(Call((b"TYPE", key), key)))) not in (b"hash", b"none"):
                raise failures.explain(failures.Failure([b"wrong_type", key, key_type]), view.schema) from None
        raise
    for at, row in enumerate(rows):
        # Only a hash that zpage did not write can lack every field, its id included.
        if row[-1] is None and row.count(None) == len(row):
            exists = view.schema.adopted and (yield from view.link.call(Call((b"EXISTS", keys[at]), keys[at])))
            rows[at] = row if exists else None
    return rows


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

    def take(self, most: float = math.inf, steps: float = math.inf) -> Op[list[bytes]]:
        """Goes on until it has ``most`` different keys or more, has made that many steps, or is done."""
        keys: dict[bytes, None] = {}
        while steps and not self.is_done and len(keys) < most:
            keys |= dict.fromkeys((yield from self.step()))
            steps -= 1
        return list(keys)


def id_keys_of(view: View, partition: Partition, keys: Sequence[bytes], unfit: dict[str, str]) -> Iterator[bytes]:
    """The id keys of records' keys. A key with no valid id goes to ``unfit``, unless it is like ``account:1:prefs``."""
    for key in dict.fromkeys(keys):
        text = key[len(partition.prefix) :]
        try:
            id_key = view.encoder.id_key_of_text(text)
            if view.layout.place(id_key) is not partition:
                raise InvalidValue("Its id belongs under another hash tag.")
            yield id_key
        except InvalidValue as error:
            if not view.schema.is_subkey(text):
                unfit[printable(key)] = str(error)


def scan_ids(
    view: View, visit: Callable[[Partition, list[bytes]], Op[None]], unfit: dict[str, str] | None = None
) -> Op[None]:
    """Passes the id keys of all the records to ``visit``, a batch at a time."""
    for partition in view.layout.partitions:
        scan = PrefixScan(view.link, partition.state_key, partition.prefix, form_of(view.schema))
        while not scan.is_done:
            keys = yield from scan.step()
            yield from visit(partition, list(id_keys_of(view, partition, keys, {} if unfit is None else unfit)))


def read_hashes(link: Link, prefix: bytes, storage: Storage = "hash") -> Stream[tuple[bytes, dict[bytes, bytes]]]:
    """Each key under a prefix with all its fields, from every primary."""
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
            sizes = yield from memory_usage(link, (yield from scan.step()), samples=0)
            for some in batched(sizes.items(), _KEYS_PER_STEP, lambda it: it[1] or _UNKNOWN_BYTES):
                keys = [key for key, _ in some]
                records = yield from form.read_whole(link, keys)
                yield Emit([(key, record) for key, record in zip(keys, records, strict=True) if record])


def memory_usage(link: Link, keys: list[bytes], samples: int) -> Op[dict[bytes, int | None]]:
    """The bytes of each key: 0 if it is gone, and None if the host withholds the command."""
    calls = [Call((b"MEMORY", b"USAGE", key, b"SAMPLES", samples), key) for key in keys]
    sizes = yield from link.call_all(calls, None, (ResponseError,))
    return {key: None if isinstance(size, Exception) else size or 0 for key, size in zip(keys, sizes, strict=True)}
