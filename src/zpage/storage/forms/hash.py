"""Records as hashes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from zpage.errors import ServerError
from zpage.storage import failures
from zpage.storage.forms.form import Form, Texts
from zpage.values.fields import Field
from zpage.wire.effects import Op
from zpage.wire.link import Call, Link, as_mapping

if TYPE_CHECKING:
    from zpage.storage.view import View


class HashForm(Form):
    name, key_type, plural = "hash", b"hash", "hashes"
    needs_a_field = True

    def read(self, view: "View", id_keys: Sequence[bytes], names: Sequence[str]) -> Op[Texts]:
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

    def read_whole(self, link: Link, keys: Sequence[bytes]) -> Op[list[dict[bytes, bytes]]]:
        return list(map(as_mapping, (yield from link.call_all([Call((b"HGETALL", key), key) for key in keys]))))

    def read_ids(self, link: Link, keys: Sequence[bytes], name: str) -> Op[list[bytes | None]]:
        return link.call_all([Call((b"HGET", key, name), key) for key in keys])

    def records_among(self, link: Link, keys: list[bytes]) -> Op[list[bytes]]:
        yield from ()
        return keys

    def text_of(self, raw: bytes, field: Field | None = None) -> bytes | None:
        return raw

    def raw_of(self, text: bytes) -> bytes:
        return text

    def value_of(self, raw: bytes) -> Any:
        try:
            return raw.decode()
        except UnicodeDecodeError:
            return raw


def _blame_wrong_type(view: "View", keys: list[bytes], error: ServerError) -> Op[None]:
    if "WRONGTYPE" in str(error):
        types = yield from view.link.call_all([Call((b"TYPE", key), key) for key in keys])
        for key, key_type in zip(keys, types, strict=True):
            if key_type not in (b"hash", b"none"):
                raise failures.explain(failures.Failure([b"wrong_type", key, key_type]), view.schema)
