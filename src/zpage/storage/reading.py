"""Reads records' texts by their ids."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import msgpack

from zpage.errors import ServerError
from zpage.storage import failures
from zpage.storage.view import View
from zpage.wire.effects import Op
from zpage.wire.link import Call, evaluate
from zpage.wire.scripts import Script

_READ, _READ_HASHES = Script("storage.read"), Script("storage.forms.read_hashes")

#: For each record, the texts of some fields with None where one is absent, or None if there is no record.
Texts: TypeAlias = list[list[Any] | None]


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
