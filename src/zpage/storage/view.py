"""Everything that is derived from one version of a schema: how to encode, read, order and find its records."""

from collections.abc import Callable, Hashable, Sequence
from copy import copy
from functools import cached_property, lru_cache, partial
from typing import Any

from zpage.records.dicts import Decoder, DictShape
from zpage.records.encoding import Encoder
from zpage.schema import compound
from zpage.schema.compound import Routes
from zpage.schema.ordering import Order
from zpage.schema.schema import Schema
from zpage.storage import failures
from zpage.storage.layout import Layout, Partition
from zpage.values.fields import Field
from zpage.wire.effects import Op
from zpage.wire.link import Link
from zpage.wire.scripts import Script

_REMEMBERED = 1000


class Projection(Decoder):
    """A choice of fields to read. ``request`` is the ``projection`` that query/paging/fetch.lua takes."""

    def __init__(self, view: "View", fields: Sequence[Field]) -> None:
        super().__init__(view.encoder.id_field, fields)
        #: As the records spell them.
        self.names = [field.stored_name for field in fields]
        self.request: tuple[Any, ...] = (view.names_to_read(fields), len(fields))

    def for_loop(self, defers: bool, checks_rest: bool) -> "Projection":
        """With the options of query/paging/fetch.lua."""
        other = copy(self)
        other.request = (*self.request, {"defers": defers, "checks_rest": checks_rest})
        return other


class View:
    def __init__(self, link: Link, schema: Schema, shape: DictShape, unfit: tuple[int, ...] = ()) -> None:
        self.link, self.schema = link, schema
        #: The positions of the indexes that have had rows with a value that does not fit: see rows/unfit.lua.
        self.unfit = unfit
        self.encoder, self.layout = Encoder(schema, shape), Layout(schema, unfit)
        #: None without compound indexes.
        self.routes = Routes(schema) if compound.kept(schema) else None
        self.order: Callable[[tuple[str, ...]], Order] = lru_cache(_REMEMBERED)(partial(Order.of, schema))
        #: The projection for some field names. The id is left out, since it comes from the key.
        self.projection: Callable[[tuple[str, ...]], Projection] = lru_cache(_REMEMBERED)(self._projection)
        #: The eviction mark of each partition's last sweep from here, which a reader may be unable to store.
        self.swept: dict[Partition, bytes] = {}
        #: Until when reads do not clean up, because a write was refused.
        self.refused_until = 0.0
        #: The plans of writes' recent conditions: see write/guards.py.
        self.plans: dict[Hashable, Any] = {}
        self._on_replicas: dict[Link, View] = {}

    def on(self, replica: Link) -> "View":
        if replica not in self._on_replicas:
            view = copy(self)
            view.link = replica
            self._on_replicas[replica] = view
        return self._on_replicas[replica]

    @cached_property
    def whole(self) -> Projection:
        """Every field but the id, which comes from the key, so an adopted hash need not hold it."""
        return Projection(self, self.encoder.shape.fields[1:])

    def _projection(self, names: tuple[str, ...]) -> Projection:
        return Projection(self, [self.schema.field(name).called(name) for name in dict.fromkeys(names) if name != "id"])

    def record_key(self, id_key: bytes) -> bytes:
        return self.layout.place(id_key).prefix + self.encoder.id_text(id_key)

    def printable_key(self, id_key: bytes) -> str:
        return failures.printable(self.record_key(id_key))

    def names_to_read(self, fields: Sequence[Field]) -> list[str]:
        """Each field's stored name, then those of the other fields that a digest needs."""
        names = [field.stored_name for field in fields]
        return names + [name for name in self.layout.digested if name not in names]

    def ask(self, partition: Partition, script: Script, request: dict[str, Any]) -> Op[Any]:
        """The result of a script that is harmless to repeat."""
        return failures.result((yield from self.link.call(partition.call(script, request))))
