"""Brings entries into line with the hashes, whoever wrote those. It never changes a hash."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import islice
from operator import not_
from typing import Any, TypeAlias

from zpage.errors import Error, InvalidValue, Problem, ServerFull
from zpage.model.batches import Batch
from zpage.model.fields import Field, FirstTime
from zpage.model.indexes import Index
from zpage.ops import failures
from zpage.ops.layout import Partition, unpack
from zpage.ops.view import View
from zpage.wire.effects import Op
from zpage.wire.scripts import Script

INSPECT, _MEND, _BUILD, _TIDY = Script("inspect"), Script("mend"), Script("build"), Script("tidy")

#: Called with how many records are done, and how many there are if that is known.
Progress: TypeAlias = Callable[[int, int | None], object]

_Request: TypeAlias = dict[str, Any]
#: As inspect.lua gives it.
_Row: TypeAlias = Sequence[Any]
_ID, _SEEN, _TEXTS = 0, 2, 3

_MOST_IDS = 750
_RECLAIMS_PER_READ = 100


@dataclass
class Mending:
    """One run over some records: how to treat them, and what was found."""

    #: Whether only to compare.
    dry: bool = False
    #: Whether to look at records whose digest says that nothing has changed, too.
    thorough: bool = False
    progress: Progress | None = None
    #: Whether to stop at ``maxmemory``, as work must that no query or delete is waiting for.
    stops_when_full: bool = False
    #: Whether a row stays although a field with no index does not fit.
    spares_rows: bool = False

    records: int = 0
    #: The keys whose entries differed. Only a dry run keeps them.
    differing: dict[str, None] = field(default_factory=dict)
    mended: int = 0
    #: By key, why a hash cannot be indexed.
    unfit: dict[str, str] = field(default_factory=dict)
    #: By field, the records that its new indexes cannot hold. They keep their place in the other indexes.
    misfits: dict[str, dict[str, str]] = field(default_factory=dict)
    #: By id key, the digest and the texts that were read, if the caller wants them.
    snapshots: dict[bytes, tuple[int, dict[str, Any]]] | None = None

    @property
    def problems(self) -> list[Problem]:
        return [Problem(key, reason) for key, reason in self.unfit.items()]

    def advance(self, records: int, total: int | None = None) -> None:
        self.records += records
        if self.progress:
            self.progress(self.records, total)


def mend(view: View, partition: Partition, ids: Iterable[bytes], mending: Mending) -> Op[None]:
    """Each batch that has been read is encoded, and the next ids are drawn, while the server indexes the one before."""
    names = view.names_to_read(list(view.schema.fields.values())[1:])
    ids, waiting = iter(ids), list[bytes]()
    most = (
        _MOST_IDS - _MOST_IDS % view.encoder.costs.rows_per_script or _MOST_IDS
    )  # so that no script is left a few rows

    def prepare(rows: bytes | None) -> list[_Request]:
        waiting.extend(islice(ids, most - len(waiting)))
        return _requests(view, names, unpack(rows) if rows else [], mending)

    requests = prepare(None)
    while waiting or requests:
        rows = None
        if waiting:
            request = {"ids": waiting, "names": names, "all": mending.thorough}
            done, rows = yield from view.ask(partition, INSPECT, request)
            del waiting[:done]
        following = cache(partial(prepare, rows))
        for request in requests:
            yield from _send(view, partition, request, mending, following)
        requests = following()


def _send(
    view: View, partition: Partition, request: _Request, mending: Mending, prepare: Callable[[], object]
) -> Op[None]:
    def meanwhile() -> None:
        with suppress(Exception):  # it is raised again when the result is needed
            prepare()

    start, script = 1, _BUILD if mending.stops_when_full and not mending.dry else _MEND
    while start <= len(request["ids"]):
        try:
            [reply] = yield from view.link.call_all([partition.call(script, request | {"from": start})], meanwhile)
        except ServerFull as error:
            raise ServerFull(
                f"{view.link.target.label} is full, so the indexing of {view.schema.name} has stopped. Delete data or "
                "raise its maxmemory, then repeat the call or the command: what is indexed already is kept."
            ) from error
        start, owed, differed = failures.result(reply)
        if mending.dry:
            mending.differing |= dict.fromkeys(failures.printable(view.record_key(id)) for id in differed)
        else:
            mending.mended += differed
            yield from finish_write(view, partition, owed)


def _requests(view: View, names: list[str], rows: list[_Row], mending: Mending) -> list[_Request]:
    """Turns what inspect.lua read into what mend.lua takes, a script's worth in each."""
    if not rows:
        return []
    present = [row for row in rows if row[_TEXTS]]
    misfits: dict[bytes, list[str]] = {}
    try:
        batch = _index_rows(view, present, misfits)
    except InvalidValue:
        present = [row for row in present if _may_stay(view, row, mending, misfits)]
        batch = _index_rows(view, present, misfits)
    if mending.snapshots is not None:
        mending.snapshots |= {id: (digest, dict(zip(names, texts, strict=True))) for id, digest, _, texts in present}

    # Rows to take out go last, where the batch's columns have no parts for them.
    indexed = set(batch.ids)
    unwanted = [(id, False, seen, texts) for id, _, seen, texts in rows if id not in indexed]
    ids, digests, seen, texts = zip(*present, *unwanted, strict=True)
    whole = {"ids": ids, "seen": seen, "digests": digests, "gone": tuple(map(not_, texts))}
    shared = {"positions": batch.positions, "blank": view.encoder.blank_entry, "dry": mending.dry}
    costs = view.encoder.costs.of(batch) + [view.encoder.costs.of_removal] * len(unwanted)
    return [
        {name: column[start:stop] for name, column in whole.items()}
        | {"parts": [column[start:stop] for column in batch.parts], **shared}
        | {"misfits": _places(view, misfits, ids[start:stop]) if misfits else []}
        for start, stop in view.encoder.costs.pieces(costs)
    ]


def _places(view: View, misfits: dict[bytes, list[str]], ids: Sequence[bytes]) -> list[tuple[int, bytes]]:
    new = view.schema.kept_indexes
    return [(it.position, id) for id in ids for name in misfits.get(id, ()) for it in new if _is_new(it, name)]


def _is_new(index: Index, name: str) -> bool:
    return index.field == name and index.state == "building"


def _index_rows(view: View, rows: list[_Row], misfits: dict[bytes, list[str]]) -> Batch:
    """``misfits`` has, by id key, the fields for which a row's new indexes are to get no value."""
    batch = Batch([row[_ID] for row in rows], [], [], [], [])
    id_field, *others = view.schema.fields.values()
    view.encoder.add_parts(batch, id_field, list(map(id_field.kind.unkey, batch.ids)))
    for other, texts in zip(others, zip(*[row[_TEXTS] for row in rows], strict=True), strict=False):
        if not misfits:
            view.encoder.add_parts(batch, other, other.coerce(other.load(texts)))
            continue
        for index in (index for index in view.schema.kept_indexes if index.field == other.name):
            is_left_out = [_is_new(index, other.name) and other.name in misfits.get(id, ()) for id in batch.ids]
            fitting = [text for text, is_out in zip(texts, is_left_out, strict=True) if not is_out]
            parts = iter(index.parts(other, other.coerce(other.load(fitting))))
            batch.positions.append(index.position)
            batch.parts.append([False if is_out else next(parts) for is_out in is_left_out])
    return batch


def objection_to(field: Field, text: bytes | None, indexes: list[Index]) -> str | None:
    """Why the stored text does not suit the field or one of these indexes."""
    try:
        column = field.coerce(field.load([text]))
        for index in indexes:
            index.parts(field, column)
    except InvalidValue as error:
        return str(error)
    return None


def _may_stay(view: View, row: _Row, mending: Mending, misfits: dict[bytes, list[str]]) -> bool:
    """Whether the row is to be in the collection. A new index never puts one out: its build fails instead."""
    try:
        _index_rows(view, [row], {})
        return True
    except InvalidValue as error:
        objection = str(error)
    key, reasons = failures.printable(view.record_key(row[_ID])), dict[str, str]()
    if row[_SEEN] is not False and view.schema.indexes[0].state == "ready":
        for each, text in zip(list(view.schema.fields.values())[1:], row[_TEXTS], strict=False):
            indexes = [index for index in view.schema.kept_indexes if index.field == each.name]
            ready = [index for index in indexes if index.state == "ready"]
            if reason := objection_to(each, text, indexes):
                if objection_to(each, text, ready) if ready else not (indexes or mending.spares_rows):
                    objection, reasons = reason, {}
                    break
                reasons[each.name] = reason
    if not reasons:
        mending.unfit[key] = objection
        return False
    misfits[row[_ID]] = list(reasons)
    for name, reason in reasons.items():
        mending.misfits.setdefault(name, {})[key] = reason
    return True


def finish_write(view: View, partition: Partition, owed: int | None) -> Op[None]:
    """Does the housekeeping that a write has left, if any: see lua/index/reclaim.lua."""
    while owed is not None:
        owed = yield from _tidy(view, partition, {"owed": owed, "spare": 0})


def tidy(view: View, partition: Partition, evicted: bytes | None = None) -> Op[None]:
    """One step of housekeeping, after a read."""
    yield from _tidy(view, partition, {"owed": 0, "spare": _RECLAIMS_PER_READ, "evicted": evicted})


def _tidy(view: View, partition: Partition, request: dict[str, Any]) -> Op[int | None]:
    # Answers are right without it, and an error from here would pass for that of a write which was applied.
    with suppress(Error, failures.Failure, FirstTime):
        owed, drifted = yield from view.ask(partition, _TIDY, request | {"oldest": view.oldest()})
        yield from mend(view, partition, drifted, Mending())
        return owed  # type: ignore[no-any-return]
    return None
