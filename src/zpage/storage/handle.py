"""An open collection: its view of the schema, which it keeps current, and the replica that a query reads from."""

import time
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from itertools import count
from typing import Any, Self, TypeVar, cast
from weakref import WeakKeyDictionary

from zpage.errors import Error, IndexDamaged, InvalidQuery, NotReady
from zpage.records.dicts import Decoder, DictShape
from zpage.records.encoding import Encoder
from zpage.schema.ordering import Order
from zpage.schema.renaming import as_declared, change_as_declared
from zpage.schema.routes import Routes
from zpage.schema.schema import Schema
from zpage.storage import catalog, failures
from zpage.storage.layout import Layout, Partition
from zpage.values.fields import Field, ZonesUndecided
from zpage.wire.effects import Op
from zpage.wire.link import Link
from zpage.wire.replicas import ReplicaLink
from zpage.wire.scripts import Script

T = TypeVar("T")

_REMEMBERED = 1000
#: Counts each link's queries, so that its replicas take turns.
_turns: WeakKeyDictionary[Link, "count[int]"] = WeakKeyDictionary()


class Projection(Decoder):
    """A choice of fields to read. ``request`` is the ``projection`` that query/paging/fetch.lua takes."""

    def __init__(self, view: "View", fields: Sequence[Field]) -> None:
        super().__init__(view.encoder.id_field, fields)
        self.shown = frozenset(field.name for field in fields)
        #: As the records spell them.
        self.names = [field.stored_name for field in fields]
        names = view.names_to_read(fields)
        self.request: tuple[Any, ...] = (names, len(fields), [names.index(it) + 1 for it in view.layout.digested])

    def for_loop(self, defers: bool, checks_rest: bool) -> "Projection":
        """With the options of query/paging/fetch.lua."""
        other = copy(self)
        other.request = (*self.request, {"defers": defers, "checks_rest": checks_rest})
        return other


class View:
    """Everything that is derived from one version of a schema: how to encode, read, order and find its records."""

    def __init__(self, link: Link, schema: Schema, shape: DictShape, unfit: tuple[int, ...] = ()) -> None:
        self.link, self.schema = link, schema
        #: The positions of the indexes that have had rows with a value that does not fit: see rows/unfit.lua.
        self.unfit = unfit
        self.encoder, self.layout = Encoder(schema, shape), Layout(schema, unfit)
        self.routes = Routes(schema)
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


class Handle:
    """Holds the view of the schema as this process last saw it, and replaces it when an operation meets a newer one."""

    def __init__(self, link: Link, schema: Schema, shape: DictShape | None = None) -> None:
        self.link, self.name = link, schema.name
        self.view = View(link, schema, shape or DictShape(schema))
        self.refreshed_at = time.monotonic()

    def adopt_schema(self, schema: Schema) -> None:
        old = self.view.schema
        schema = replace(schema, normalisers=old.normalisers, declared_paths=old.declared_paths, declared=old.declared)
        schema = as_declared(schema)
        self.view = View(self.link, schema, self.view.encoder.shape.for_schema(schema), self.view.unfit)

    def _learn_unfit(self, positions: list[int]) -> None:
        view = self.view
        if not set(positions) <= set(view.unfit):
            self.view = View(self.link, view.schema, view.encoder.shape, tuple({*view.unfit, *positions}))

    def without_model(self) -> Self:
        return type(self)(self.link, self.view.schema)

    def wait_for_build(self) -> Op[None]:
        """Returns when an attempt is worth repeating. Programs' handles do more: see lifecycle/building.py."""
        view = self.view
        yield from self.refresh()
        if self.view is view:
            raise NotReady(f"{self.name} is still being indexed. Resume that with `zpage index {self.name}`.")

    def refresh(self) -> Op[None]:
        asked_at = time.monotonic()
        schema = yield from catalog.require(self.link, self.name)
        if schema.stored_text != self.view.schema.stored_text:
            self.adopt_schema(schema)
        self.refreshed_at = asked_at

    def change_schema(self, transform: Callable[[Schema], Schema]) -> Op[None]:
        change = partial(change_as_declared, self.view.schema.declared, transform)
        self.adopt_schema((yield from catalog.change(self.link, self.name, change)))

    def current(self, attempt: Callable[[View], Op[T]]) -> Op[T]:
        """Runs ``attempt``, and runs it again with the latest schema whenever it meets an older one."""
        reinstalled = None
        while True:
            view = self.view
            try:
                return (yield from attempt(view))
            except failures.Failure as failure:
                if failure.name == "building" or not view.schema.version:
                    yield from self.wait_for_build()
                    continue
                if failure.name != "stale":
                    raise failures.explain(failure, view.schema) from None
                if failure.details:
                    self._learn_unfit(failure.details)
                    continue
                yield from self.refresh()
                if self.view is view:
                    if reinstalled is view:
                        raise IndexDamaged(
                            f"The index of {self.name} is newer than its schema in zpage:catalog. "
                            f"Rebuild it with `zpage check {self.name} --repair`."
                        ) from None
                    # Whoever changed the schema may have died before telling the partitions.
                    yield from catalog.install(self.link, view.schema)
                    reinstalled = view
            except ZonesUndecided as first:
                yield from self.change_schema(partial(Schema.with_zones, first=first))
            except (InvalidQuery, NotReady) as error:
                if view.schema.is_migrating and isinstance(error, NotReady):
                    yield from self.wait_for_build()
                    continue
                yield from self.refresh()  # another process may have added the field or finished the index
                if self.view is view:
                    raise


def for_reading(handle: Handle) -> Handle:
    """The handle for one query whose answer may lag. Whatever goes on to write must not use it."""
    return cast(Handle, _Pinned(handle)) if handle.link.replicas else handle


class _Pinned:
    """A handle whose ``current`` runs on one replica, or on the primary if that replica cannot answer.

    Replicas lag by different amounts, and a read in several scripts is right only if it never goes back in time. So a
    query, or a whole loop over one, stays on one server. It can move just once, to the primary, which is never behind.
    There the step that failed starts over, and nothing that it learned on the replica is used.
    """

    def __init__(self, handle: Handle) -> None:
        self._handle, self._has_chosen = handle, False
        self._replica: ReplicaLink | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._handle, name)

    def current(self, attempt: Callable[[View], Op[T]]) -> Op[T]:
        return self._handle.current(partial(self._anywhere, attempt))

    def _anywhere(self, attempt: Callable[[View], Op[T]], view: View) -> Op[T]:
        if not self._has_chosen:
            self._replica, self._has_chosen = (yield from _choose(view.link)), True
        if self._replica and self._replica.is_up:
            with suppress(Error, failures.Failure, ZonesUndecided):  # if the query is at fault, the primary says so
                return (yield from attempt(view.on(self._replica)))
        self._replica = None
        return (yield from attempt(view))


def _choose(link: Link) -> Op[ReplicaLink | None]:
    turns = _turns.setdefault(link, count())
    for _ in link.replicas:
        replica = cast(ReplicaLink, link.replicas[next(turns) % len(link.replicas)])
        if (yield from replica.is_usable()):
            return replica
    return None
