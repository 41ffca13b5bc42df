"""What follows from one version of a schema: how to encode, read, order and find its records."""

import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import cached_property, lru_cache, partial
from typing import Any

from zpage.model import kinds
from zpage.model.decoding import Decoder
from zpage.model.encoding import Encoder
from zpage.model.fields import Field
from zpage.model.schema import Schema
from zpage.model.shapes import DictShape
from zpage.model.sorts import Order
from zpage.ops import failures
from zpage.ops.layout import Layout, Partition
from zpage.wire.effects import Op
from zpage.wire.link import Link
from zpage.wire.scripts import Script

_REMEMBERED = 1000


class Reading(Decoder):
    """Some fields to read, with what lua/index/fetch.lua is told about them."""

    def __init__(self, view: "View", fields: Sequence[Field]) -> None:
        super().__init__(view.encoder.id_field, fields)
        self.names = [field.name for field in fields]
        self.request = (view.names_to_read(fields), len(fields))


class View:
    def __init__(self, link: Link, schema: Schema, shape: DictShape) -> None:
        self.link, self.schema = link, schema
        self.encoder, self.layout = Encoder(schema, shape), Layout(schema)
        self.order: Callable[[tuple[str, ...]], Order] = lru_cache(_REMEMBERED)(partial(Order.of, schema))
        #: For the names of some fields, the id aside.
        self.reading: Callable[[tuple[str, ...]], Reading] = lru_cache(_REMEMBERED)(self._reading)

    @cached_property
    def whole(self) -> Reading:
        """Every field but the id, which comes from the key, so an adopted hash need not hold it."""
        return Reading(self, self.encoder.shape.fields[1:])

    def _reading(self, names: tuple[str, ...]) -> Reading:
        return Reading(self, [self.schema.field(name) for name in dict.fromkeys(names) if name != "id"])

    def record_key(self, id_key: bytes) -> bytes:
        return self.layout.place(id_key).prefix + self.encoder.id_text(id_key)

    def names_to_read(self, fields: Sequence[Field]) -> list[str]:
        """The fields' names, then those of the other fields that a digest needs."""
        return list(dict.fromkeys([*(field.name for field in fields), *self.layout.digested]))

    def oldest(self) -> bytes | None:
        """The sort key below which records are too old to keep, by this machine's clock."""
        keep = self.schema.keep
        if not (keep and keep.age and self.layout.is_keeping):
            return None
        assert not isinstance(keep.age, timedelta)
        field, seconds = self.schema.fields[keep.field], time.time() - keep.age
        if field.kind in kinds.NUMBERS:
            return field.kind.key(field.kind.type(Decimal(seconds)))
        moment = datetime.fromtimestamp(seconds, UTC if field.aware else None)
        return field.kind.key(moment.date() if field.kind is kinds.DATE else moment)

    def ask(self, partition: Partition, script: Script, request: dict[str, Any]) -> Op[Any]:
        """The result of a script that is harmless to repeat."""
        return failures.result((yield from self.link.call(partition.call(script, request))))
