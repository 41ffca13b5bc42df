"""Reads a whole collection straight from its records, on a server that takes no writes.

There the index can be neither repaired nor filtered by lifetime, and an export is most needed when a disk has failed.
It holds every id, with the values that they are sorted by.
"""

from typing import Any

from zpage.errors import Error, InvalidValue
from zpage.query import by_id
from zpage.query.spec import Spec
from zpage.repair.entries import Repair
from zpage.schema.ordering import Order
from zpage.storage import failures
from zpage.storage.handle import Handle
from zpage.storage.layout import Partition
from zpage.storage.scan import scan_ids
from zpage.wire.effects import Op
from zpage.wire.refusals import refuses_writes
from zpage.wire.scripts import Script

_SCRATCH = Script("transfer.scratch")
_IDS_AT_ONCE = 100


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
