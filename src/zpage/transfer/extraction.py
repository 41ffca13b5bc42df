"""Reads records for a copy or an export, which must have everything or fail.

A query is not enough, because it knows only the records that are indexed, and only the fields that the schema names.

A server that takes no writes can neither repair the index nor filter it by lifetime, and yet an export is most needed
when a disk has failed. So there a whole collection is read straight from its records, and sorted in the client.
"""

from collections.abc import Callable, Generator
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple, TypeAlias

from zpage.errors import Error, InvalidValue
from zpage.query import by_id, left_out
from zpage.query.filter.conditions import Q
from zpage.query.iteration import Loop
from zpage.query.spec import Spec, count
from zpage.repair.entries import Repair
from zpage.repair.sweeps import Sweep
from zpage.storage import catalog, failures
from zpage.storage.handle import Handle, View
from zpage.storage.layout import Partition, unpack
from zpage.storage.reading import scan_ids
from zpage.values.types import BYTES, STR
from zpage.wire.effects import Op
from zpage.wire.refusals import refuses_writes
from zpage.wire.scripts import Script

_SCRATCH = Script("transfer.scratch")
_REMAINDER = Script("transfer.remainder")
_UNINDEXED = Script("transfer.unindexed")
_IDS_PER_GET, _IDS_PER_SCRIPT = 100, 2500


class Remainder(NamedTuple):
    """What a record holds besides the schema's fields."""

    ttl_ms: int | bool
    fields: list[tuple[bytes, bytes]]
    field_ttls_ms: list[tuple[bytes, int]]


_NOTHING = Remainder(False, [], [])

Found: TypeAlias = list[tuple[dict[str, Any], Remainder]]
#: An operation or a stream.
_Steps: TypeAlias = Generator[Any, Any, None]


class Extraction:
    """Call ``begin``, then ``read``, then ``finish``. If the query has ``only``, it reads just those fields."""

    def __init__(self, handle: Handle, spec: Spec, wants_texts: bool = False) -> None:
        """With ``wants_texts``, a remainder also has the fields whose values can be spelled in several ways."""
        # It reads by the stored schema, so that a model which lacks some fields does not leave them out.
        self.handle, self._spec = handle.without_model(), spec
        self._repair, self._wants_texts = Repair(), wants_texts
        self.total = self._count = 0
        #: On a server that takes no writes, the id of every record, in order.
        self._ids: list[Any] | None = None
        self._loops: list[Loop] = []
        self._has_repaired = False

    def begin(self) -> Op[None]:
        """Refuses a bad query, indexes the records that the index lacks, and sets ``total`` and ``names``."""
        handle, spec = self.handle, self._spec
        yield from handle.refresh()
        if self._is_whole() and not (yield from _takes_writes(handle)):
            self._ids = yield from self._sorted_ids()
            self.total = len(self._ids)
        else:
            self.total = yield from count(handle, spec)
            # A few matches do not justify a scan of a prefix that belongs to zpage.
            view = handle.view
            is_unfiltered = Spec(spec.condition, None).plan(view) == Spec(Q(), None).plan(view)
            if view.schema.adopted or is_unfiltered:
                # A read of every row by id meets each change itself, and no change can move a row.
                meets_all = is_unfiltered and spec.scope is None and not spec.search
                choose = _unindexed if meets_all and len(spec.order(view).sorts) == 1 else None
                yield from Sweep("records", choose=choose).run(handle, self._repair)
                self.total = yield from count(handle, spec)
            self._first_states = yield from catalog.states(handle.link, handle.view.schema)
        self.names = tuple(dict.fromkeys(spec.only or handle.view.schema.fields))

    def read(self, take: Callable[[Found], _Steps]) -> _Steps:
        """Runs ``take`` on each batch of the matches. It may be called again, and then starts from the first."""
        spec, self._count, self._loops = self._spec._replace(only=self.names), 0, []
        if self._ids is not None:
            for start in range(0, len(self._ids), _IDS_PER_GET):
                records = yield from self._get(self._ids[start : start + _IDS_PER_GET])
                yield from self._hand_over([{name: it[name] for name in self.names} for it in records], take)
            return
        loop = Loop(self.handle, spec, None, not (self._wants_texts or self._spec.only))
        yield from self._read_loop(loop, take)
        # Writers may have moved some matches behind a sorted read. Those come last.
        has_changed = self._first_states != (yield from catalog.states(self.handle.link, self.handle.view.schema))
        if has_changed and (missed := (yield from loop.missed())):
            spec = spec._replace(condition=Q(spec.condition, id__in=missed), search=(), order_by=("id",))
            yield from self._read_loop(Loop(self.handle, spec), take)

    def finish(self) -> Op[None]:
        """Raises if a record was left out."""
        if self._ids is None and (self._has_repaired or self._count != self.total):
            yield from Sweep("records").run(self.handle, self._repair)
        reasons = self._repair.rowless
        for loop in self._loops:
            reasons |= yield from loop.left_out()
        if self._spec.scope is not None:  # a record whose own value for the scope does not fit may belong to it
            reasons |= yield from Loop(self.handle, Spec(self._spec.scope, None, ("id",))).left_out()
        if reasons:  # under a scope, some of the keys may be another tenant's
            raise left_out.error(self.handle.name, reasons, is_secret=self._spec.scope is not None)

    def _read_loop(self, loop: Loop, take: Callable[[Found], _Steps]) -> _Steps:
        self._loops.append(loop)
        while not loop.is_done:
            records = yield from loop.next()
            self._has_repaired |= loop.has_repaired
            yield from self._hand_over(records, take, loop.is_plain)

    def _hand_over(self, records: list[Any], take: Callable[[Found], _Steps], is_plain: bool = False) -> _Steps:
        """Pairs the records with their remainders. ``is_plain`` says that they are known to have none."""
        if is_plain or self._spec.only or not records:
            self._count += len(records)
            yield from take([(record, _NOTHING) for record in records])
            return
        while records:
            rows = yield from self.handle.current(partial(self._read_remainders, records))
            found = [(record, Remainder(*row)) for record, row in zip(records, rows, strict=False) if row]
            self._count, records = self._count + len(found), records[len(rows) :]
            yield from take(found)

    def _read_remainders(self, records: list[dict[str, Any]], view: View) -> Op[list[Any]]:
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
        return [answers[partition].pop() for partition in takewhile(answers.__getitem__, places)]

    def _is_whole(self) -> bool:
        """Whether the query takes every record, and names only the records' own fields."""
        spec, view = self._spec, self.handle.view
        names = {*(spec.only or ()), *(name.removeprefix("-") for name in spec.sorted_by(view))}
        is_filtered = spec.condition.children or spec.scope is not None or spec.search
        return not is_filtered and names <= view.schema.fields.keys()

    def _sorted_ids(self) -> Op[list[Any]]:
        """Finds the ids and their order without the index."""
        view = self.handle.view
        order, names = self._spec.order(view), {index.position: index.paths[0] for index in view.schema.indexes}
        sort_keys: dict[Any, bytes] = {}

        def visit(_: Partition, id_keys: list[bytes]) -> Op[None]:
            for start in range(0, len(id_keys), _IDS_PER_GET):
                ids = list(map(view.encoder.id_field.type.unkey, id_keys[start : start + _IDS_PER_GET]))
                rows = (yield from self._get(ids)) if len(order.sorts) > 1 else [{"id": id} for id in ids]
                columns = [view.schema.field(names[at]).keys([row[names[at]] for row in rows]) for at, _ in order.sorts]
                for row, *keys in zip(rows, *columns, strict=True):
                    sort_keys[row["id"]] = order.merge_key([key or None for key in keys])

        yield from scan_ids(view, visit, self._repair.unfit)
        return sorted(sort_keys, key=sort_keys.__getitem__)

    def _get(self, ids: list[Any]) -> Op[list[dict[str, Any]]]:
        """The records that can be read. It finds the others by halving, and keeps them for ``finish`` to report."""
        try:
            return list(filter(None, (yield from by_id.get_many(self.handle, ids))))
        except InvalidValue as error:
            if len(ids) == 1:
                view = self.handle.view
                self._repair.unfit[failures.printable(view.record_key(view.encoder.id_key(ids[0])))] = str(error)
                return []
        return (yield from self._get(ids[: len(ids) // 2])) + (yield from self._get(ids[len(ids) // 2 :]))


def _takes_writes(handle: Handle) -> Op[bool]:
    try:
        yield from handle.current(lambda view: view.ask(view.layout.partitions[0], _SCRATCH, {}))
    except Error as error:
        if not refuses_writes(error):
            raise
        return False
    return True


def _unindexed(view: View, partition: Partition, keys: list[bytes]) -> Op[list[bytes]]:
    """The keys that have no row. Comparing all the others too would make an export take 70% longer."""
    found, length = [], len(partition.prefix)
    for start in range(0, len(keys), _IDS_PER_SCRIPT):
        ids = [key[length:] for key in keys[start : start + _IDS_PER_SCRIPT]]
        found += [keys[start + at] for at in (yield from view.ask(partition, _UNINDEXED, {"ids": ids}))]
    return found
