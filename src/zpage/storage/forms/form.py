"""What each way of storing a record has to provide."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import msgpack

from zpage.storage import failures
from zpage.values.fields import Field
from zpage.wire.effects import Op
from zpage.wire.link import Link, evaluate
from zpage.wire.scripts import Script

if TYPE_CHECKING:
    from zpage.storage.view import View

_READ, _READ_HASHES = Script("storage.read"), Script("storage.forms.read_hashes")

#: For each record, the texts of some fields with None where one is absent, or None if there is no record.
Texts: TypeAlias = list[list[Any] | None]


class Form(ABC):
    """A field of the schema has the same *text* in every form. Any other field is *raw*: as its form stores it."""

    #: As ``storage=`` takes it.
    name: str
    #: What TYPE says of a record's key.
    key_type: bytes
    #: The records, in a message.
    plural: str
    #: Whether a record is deleted when it loses its last field.
    needs_a_field = False

    def layout(self, fields: Iterable[Field]) -> dict[str, Any]:
        """What the scripts have to be told."""
        return {}

    @abstractmethod
    def read(self, view: "View", id_keys: Sequence[bytes], names: Sequence[str]) -> Op[Texts]:
        """The texts of these fields and then of the id, in the quickest way, which may not check the schema."""

    @abstractmethod
    def read_whole(self, link: Link, keys: Sequence[bytes]) -> Op[list[dict[bytes, bytes]]]:
        """The text of every field at each key, with no schema."""

    @abstractmethod
    def read_ids(self, link: Link, keys: Sequence[bytes], name: str) -> Op[list[bytes | None]]:
        """The text of the id's field at each key, with no schema."""

    @abstractmethod
    def records_among(self, link: Link, keys: list[bytes]) -> Op[list[bytes]]:
        """Of keys that have the right type, those that may be records."""

    @abstractmethod
    def text_of(self, raw: bytes, field: Field | None = None) -> bytes | None:
        """What a raw value would be as the text of this field, or of one of any simple type."""

    @abstractmethod
    def raw_of(self, text: bytes) -> bytes:
        """How to store a text whose type is not known. Raises ValueError if it cannot be."""

    @abstractmethod
    def value_of(self, raw: bytes) -> Any:
        """A raw value for an export."""


def read_by_script(view: "View", id_keys: Sequence[bytes], names: Sequence[str], strict: bool = True) -> Op[Texts]:
    """``Form.read`` for any form. It fails if the schema is stale, and, if ``strict``, at a key of another type."""
    found: dict[bytes, list[Any] | None] = {}
    while waiting := [id_key for id_key in id_keys if id_key not in found]:
        found |= yield from read_some(view, waiting, names, strict)
    return list(map(found.__getitem__, id_keys))


def read_some(
    view: "View", id_keys: Sequence[bytes], names: Sequence[str], strict: bool = True, at_once: bool = False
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
