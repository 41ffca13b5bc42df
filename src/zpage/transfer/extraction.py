"""Reads records for a copy or an export, which must have everything or fail.

A query is not enough. It knows only the hashes that are indexed, and only the fields that the schema names.

On a server that takes no writes, a whole collection is read straight from its records. There the index can be neither
repaired nor filtered by lifetime, and an export is most needed when a disk has failed. That read holds every id, with
the values that they are sorted by.
"""

from typing import Any, NamedTuple

from zpage.errors import Error, InvalidValue
from zpage.query import by_id, left_out
from zpage.query.filter.conditions import Q
from zpage.query.iteration import Loop
from zpage.query.spec import Spec, count
from zpage.repair.entries import Repair
from zpage.repair.sweeps import Sweep
from zpage.schema.ordering import Order
from zpage.storage import catalog, failures
from zpage.storage.handle import Handle
from zpage.storage.layout import Partition, unpack
from zpage.storage.reading import scan_ids
from zpage.storage.view import View
from zpage.values.types import BYTES, STR
from zpage.wire.effects import Op
from zpage.wire.refusals import refuses_writes
from zpage.wire.scripts import Script

_SCRATCH = Script("transfer.scratch")
_IDS_AT_ONCE = 100


_REMAINDER = Script("transfer.remainder")
_UNINDEXED = Script("transfer.unindexed")
_IDS_PER_SCRIPT = 2500


def takes_writes(handle: Handle) -> Op[bool]:
    try:
        yield from handle.current(lambda view: view.ask(view.layout.partitions[0], _SCRATCH, {}))
    except Error as error:
        if not refuses_writes(error):
            raise
        return False
    return True


class DirectReader:
    """Stands in for a ``Loop`` of every record. Those that cannot be read go into ``repair.unfit``."""

    is_plain = has_repaired = False

    def __init__(self, handle: Handle, names: tuple[str, ...], repair: Repair) -> None:
        self._handle, self._names, self._repair = handle, names, repair
        self.ids: list[Any] = []
        self.done = 0

    @property
    def is_done(self) -> bool:
        return self.done >= len(self.ids)

    def survey(self, spec: Spec) -> Op[None]:
        """Finds the ids, and puts them in order."""
        view, order = self._handle.view, spec.order(self._handle.view)
        places: dict[Any, bytes] = {}

        def place(_: Partition, id_keys: list[bytes]) -> Op[None]:
            for start in range(0, len(id_keys), _IDS_AT_ONCE):
                some = list(map(view.encoder.id_field.type.unkey, id_keys[start : start + _IDS_AT_ONCE]))
                rows = (yield from self._read(some)) if len(order.sorts) > 1 else [{"id": id} for id in some]
                places.update(self._places(order, rows))

        yield from scan_ids(view, place, self._repair.unfit)
        self.ids = sorted(places, key=places.__getitem__)

    def _places(self, order: Order, rows: list[dict[str, Any]]) -> dict[Any, bytes]:
        schema = self._handle.view.schema
        names = {index.position: index.paths[0] for index in schema.indexes}
        columns = [schema.field(names[at]).keys([row[names[at]] for row in rows]) for at, _ in order.sorts]
        anchors = ([key or None for key in keys] for keys in zip(*columns, strict=True))
        return {row["id"]: order.merge_key(anchor) for row, anchor in zip(rows, anchors, strict=True)}

    def next(self) -> Op[list[dict[str, Any]]]:
        rows = yield from self._read(self.ids[self.done : self.done + _IDS_AT_ONCE])
        self.done += _IDS_AT_ONCE
        return [{name: row[name] for name in self._names} for row in rows]

    def missed(self) -> Op[list[Any]]:
        """No record is missed by moving, because the order was fixed at the start."""
        yield from ()
        return []

    def _read(self, ids: list[Any]) -> Op[list[dict[str, Any]]]:
        try:
            return list(filter(None, (yield from by_id.get_many(self._handle, ids))))
        except InvalidValue as error:
            if len(ids) == 1:
                view = self._handle.view
                self._repair.unfit[failures.printable(view.record_key(view.encoder.id_key(ids[0])))] = str(error)
                return []
        return (yield from self._read(ids[: len(ids) // 2])) + (yield from self._read(ids[len(ids) // 2 :]))


class Remainder(NamedTuple):
    """What a record holds besides the schema's fields."""

    ttl_ms: int | bool
    fields: list[tuple[bytes, bytes]]
    field_ttls_ms: list[tuple[bytes, int]]


_NOTHING = Remainder(False, [], [])


class Extraction:
    """Call ``begin``, then ``next`` until ``is_done``, then ``finish``. With ``only``, it reads just those fields."""

    def __init__(self, handle: Handle, spec: Spec, wants_texts: bool = False) -> None:
        """With ``wants_texts``, a remainder also has the fields whose values can be spelled in several ways."""
        # By the stored schema, so that a model which lacks some fields does not leave them out.
        self.handle, self._spec = handle.without_model(), spec
        self._repair, self._wants_texts = Repair(), wants_texts
        self.names: tuple[str, ...] = ()
        self.total, self._has_repaired = 0, False
        self._direct: DirectReader | None = None

    @property
    def is_done(self) -> bool:
        return self._reader.is_done and not self._waiting and self._has_caught_up

    def begin(self) -> Op[None]:
        yield from self.handle.refresh()
        self.names = tuple(dict.fromkeys(self._spec.only or self.handle.view.schema.fields))
        if self._is_whole() and not (yield from takes_writes(self.handle)):
            self._direct = DirectReader(self.handle, self.names, self._repair)
            yield from self._direct.survey(self._spec)
            self.total = len(self._direct.ids)
            return self.rewind()
        self.total = yield from count(self.handle, self._spec)  # refuses a bad query before the long part
        # A few matches do not justify a scan of a prefix that belongs to zpage.
        view = self.handle.view
        is_unfiltered = Spec(self._spec.condition, None).plan(view) == Spec(Q(), None).plan(view)
        if view.schema.adopted or is_unfiltered:
            # A read of every row by id meets each change itself, and no change can move a row.
            meets_all = is_unfiltered and self._spec.scope is None and not self._spec.search
            choose = _unindexed if meets_all and len(self._spec.order(view).sorts) == 1 else None
            yield from Sweep("records", choose=choose).run(self.handle, self._repair)
            self.total = yield from count(self.handle, self._spec)
        self.names = tuple(dict.fromkeys(self._spec.only or self.handle.view.schema.fields))
        self._first_states = yield from catalog.states(self.handle.link, self.handle.view.schema)
        return self.rewind()

    def _is_whole(self) -> bool:
        """Whether it takes every record, and names only the records' own fields."""
        spec, view = self._spec, self.handle.view
        names = {*self.names, *(name.removeprefix("-") for name in spec.sorted_by(view))}
        is_filtered = spec.condition.children or spec.scope is not None or spec.search
        return not is_filtered and names <= view.schema.fields.keys()

    def rewind(self) -> None:
        spec, counts_fields = self._spec._replace(only=self.names), not (self._wants_texts or self._spec.only)
        self._reader: Loop | DirectReader = self._direct or Loop(self.handle, spec, None, counts_fields)
        self._readers = [self._reader] if isinstance(self._reader, Loop) else []
        self._waiting: list[dict[str, Any]] = []
        self._count, self._has_caught_up = 0, bool(self._direct)
        if self._direct:
            self._direct.done = 0

    def next(self) -> Op[list[tuple[dict[str, Any], Remainder]]]:
        if self._reader.is_done and not self._waiting:
            yield from self._catch_up()
            return []
        records = self._waiting or (yield from self._reader.next())
        self._has_repaired |= self._reader.has_repaired
        if self._spec.only or self._reader.is_plain or not records:
            found = [(record, _NOTHING) for record in records]
        else:
            rows = yield from self.handle.current(lambda view: self._read_remainders(view, records))
            found = [(record, Remainder(*row)) for record, row in zip(records, rows, strict=False) if row]
            self._waiting = records[len(rows) :]
        self._count += len(found)
        return found

    def _catch_up(self) -> Op[None]:
        """Goes on with the matches that writers have moved behind a sorted read. They come last."""
        self._has_caught_up = True
        has_changed = self._first_states != (yield from catalog.states(self.handle.link, self.handle.view.schema))
        if has_changed and (missed := (yield from self._reader.missed())):
            condition = Q(self._spec.condition, id__in=missed)
            self._reader = Loop(
                self.handle, self._spec._replace(condition=condition, search=(), order_by=("id",), only=self.names)
            )
            self._readers.append(self._reader)

    def finish(self) -> Op[None]:
        """Raises if a record was left out."""
        if not self._direct and (self._has_repaired or self._count != self.total):
            yield from Sweep("records").run(self.handle, self._repair)
        reasons = self._repair.rowless
        for reader in self._readers:
            reasons |= yield from reader.left_out()
        if self._spec.scope is not None:  # a record whose own value for the scope does not fit may belong to it
            reasons |= yield from Loop(self.handle, Spec(self._spec.scope, None, ("id",))).left_out()
        if reasons:  # under a scope, some of the keys may be another tenant's
            raise left_out.error(self.handle.name, reasons, is_secret=self._spec.scope is not None)

    def _read_remainders(self, view: View, records: list[dict[str, Any]]) -> Op[list[Any]]:
        """The rows of remainder.lua for the first records, as far as one script on each partition gets."""
        id_keys = [view.encoder.id_key(record["id"]) for record in records]
        places = list(map(view.layout.place, id_keys))
        wanted: dict[Partition, list[bytes]] = {}
        for partition, id_key in zip(places, id_keys, strict=True):
            wanted.setdefault(partition, []).append(id_key)
        fields = map(view.schema.fields.__getitem__, self.names)
        names = [it.stored_name for it in fields if not self._wants_texts or (it.type in (STR, BYTES) and not it.many)]
        calls = [partition.call(_REMAINDER, {"ids": ids, "names": names}) for partition, ids in wanted.items()]
        replies = yield from view.link.call_all(calls)
        answers = {part: unpack(failures.result(reply))[::-1] for part, reply in zip(wanted, replies, strict=True)}
        rows = []
        for partition in places:
            if not answers[partition]:
                break
            rows.append(answers[partition].pop())
        return rows


def _unindexed(view: View, partition: Partition, keys: list[bytes]) -> Op[list[bytes]]:
    """The keys that have no row. Comparing all the others too would make an export take 70% longer."""
    start, chunks = (
        len(partition.prefix),
        [keys[at : at + _IDS_PER_SCRIPT] for at in range(0, len(keys), _IDS_PER_SCRIPT)],
    )
    found = []
    for chunk in chunks:
        places = yield from view.ask(partition, _UNINDEXED, {"ids": [key[start:] for key in chunk]})
        found += [chunk[at] for at in places]
    return found
