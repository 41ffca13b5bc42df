"""Brings entries into line with the records, whoever wrote those. It never changes a record."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import islice
from operator import not_
from typing import Any, NamedTuple, TypeAlias

from zpage.errors import Error, InvalidValue, Problem, ServerFull
from zpage.indexes.kind import DIGEST, ID, StoredIndex
from zpage.records.batches import Batch
from zpage.schema.schema import Schema
from zpage.storage import failures
from zpage.storage.handle import View
from zpage.storage.layout import Partition, unpack
from zpage.values.spellings import UNREADABLE
from zpage.wire.effects import Op
from zpage.wire.link import Call
from zpage.wire.scripts import Script

INSPECT = Script("repair.inspect")
_BUILD, _REPAIR = Script("repair.repair"), Script("repair.repair", flag="allow-oom")

#: Called with how many records are done, and how many there are if that is known.
Progress: TypeAlias = Callable[[int, int | None], object]

_Request: TypeAlias = dict[str, Any]

_MOST_IDS = 750


class Hash(NamedTuple):
    """A record as inspect.lua reads it. Each of the last three items may be False."""

    id: bytes
    digest: Any
    #: The digest in its entry.
    seen: Any
    #: The texts of the schema's fields after the id, in order.
    texts: Any


def _index_parts(view: View, rows: list[Hash], marks: Mapping[bytes, Collection[int]]) -> Batch:
    """``marks`` has, by id key, the positions at which a row that does not quite fit is to have no value."""
    schema, batch = view.schema, Batch([row.id for row in rows], [], [], [], [])
    if not marks:
        view.encoder.add_parts(batch, _values(schema, _texts(schema, rows)))
        return batch
    for index in (index for index in schema.kept_indexes if index.position != ID):
        fitting = [row for row in rows if index.position not in marks.get(row.id, ())]
        texts = _texts(schema, fitting)
        parts = schema.parts(index, _values(schema, {path: texts[path] for path in index.paths}))
        by_id = dict(zip([row.id for row in fitting], parts, strict=True))
        batch.positions.append(index.position)
        batch.parts.append([by_id.get(id, False) for id in batch.ids])
    return batch


def objections(schema: Schema, row: Hash) -> dict[int, str]:
    """By position, why an index cannot hold the record. The digest's position has why the record cannot be read."""
    texts = {name: text for name, [text] in _texts(schema, [row]).items()}
    reasons = {DIGEST: objection_to(schema, {name: texts[name] for name in schema.fields})}
    for index in schema.kept_indexes:
        own = objection_to(schema, {path: texts[path] for path in index.paths}, index)
        reasons[index.position] = own or reasons.get(index.source or 0)
    return {position: reason for position, reason in reasons.items() if reason}


def objection_to(schema: Schema, texts: Mapping[str, Any], index: StoredIndex | None = None) -> str | None:
    """Why one record's stored texts do not suit their fields, or the index."""
    try:
        columns = _values(schema, {name: [text] for name, text in texts.items()})
        if index:
            schema.parts(index, columns)
    except InvalidValue as error:
        return str(error)
    return None


def _texts(schema: Schema, rows: list[Hash]) -> dict[str, Sequence[Any]]:
    id_type, (_, *names) = schema.fields["id"].type, schema.fields
    columns = zip(*[row.texts for row in rows], strict=True) if rows else [()] * len(names)
    texts = {"id": [id_type.dump(id_type.unkey(row.id)) for row in rows], **dict(zip(names, columns, strict=False))}
    return texts | {path.name: texts[path.parent.name] for path in schema.indexed_paths}


def _values(schema: Schema, texts: Mapping[str, Sequence[Any]]) -> dict[str, Sequence[Any]]:
    values = {it.name: it.coerce(it.load(texts[it.name])) for it in map(schema.field, texts)}
    if schema.keep and (name := schema.keep.field) in texts:
        field = schema.field(name)
        stored = values[name] if field == field.without_default() else field.without_default().load(texts[name])
        if stored.count(None) > values[name].count(None):
            raise InvalidValue(f"{name} is missing, and Keep does not judge a record by a default.", field=name)
    return values


@dataclass
class Repair:
    """One run over some records: how to treat them, and what was found."""

    #: Whether only to compare.
    dry: bool = False
    #: Whether to look at records whose digest says that nothing has changed, too.
    thorough: bool = False
    progress: Progress | None = None
    #: Whether it is a build or a sync, which stops at ``maxmemory``. A repair that a query waits for goes on.
    stops_when_full: bool = False
    #: Whether to leave the rows that have expired, which no query sees, to be reclaimed at leisure.
    leaves_expired: bool = False

    records: int = 0
    #: The keys whose entries differed. Only a dry run keeps them.
    differing: dict[str, None] = field(default_factory=dict)
    mended: int = 0
    #: By key, why a record does not fit.
    unfit: dict[str, str] = field(default_factory=dict)
    #: By key, the ``objections`` to each record that does not fit but still has a row.
    misfits: dict[str, dict[int, str]] = field(default_factory=dict)
    #: How many keys under the prefix were not taken for records, and one of them.
    strangers: int = 0
    stranger: str = ""
    #: By id key, the digest and the texts that were read, if the caller wants them.
    snapshots: dict[bytes, tuple[int, dict[str, Any]]] | None = None

    @property
    def problems(self) -> list[Problem]:
        return [Problem(key, reason) for key, reason in self.unfit.items()]

    @property
    def rowless(self) -> dict[str, str]:
        """By key, why a key that looks like a record has no row at all."""
        return {key: reason for key, reason in self.unfit.items() if key not in self.misfits}

    def pass_over(self, key: str, first_text: bytes) -> None:
        """Notes a key that is not taken for a record. If it cannot be read at all, it may still be meant as one."""
        if first_text.startswith(UNREADABLE):
            self.unfit[key] = failures.printable(first_text[1:])
        else:
            self.strangers, self.stranger = self.strangers + 1, key

    def advance(self, records: int, total: int | None = None) -> None:
        self.records += records
        if self.progress:
            self.progress(self.records, total)


def repair_entries(
    view: View, partition: Partition, ids: Iterable[bytes], repair: Repair, listing: bytes | None = None
) -> Op[None]:
    """Reads these records and corrects their entries.

    Each batch is encoded while the server indexes the one before. A build takes 18% longer without that overlap.
    With a ``listing``, a key gets a row only if storage/ownership.lua takes it for a record.
    """
    names = view.names_to_read(list(view.schema.fields.values())[1:])
    ids, waiting = iter(ids), list[bytes]()
    # A whole number of scripts, so that the last is not nearly empty.
    most = _MOST_IDS - _MOST_IDS % view.encoder.costs.rows_per_script or _MOST_IDS

    def prepare(rows: bytes | None) -> list[_Request]:
        waiting.extend(islice(ids, most - len(waiting)))
        return _requests(view, names, list(map(Hash._make, unpack(rows))) if rows else [], repair)

    requests, due = prepare(None), []
    while waiting or requests:
        rows = None
        if waiting:
            request = {"ids": waiting, "names": names, "all": repair.thorough, "living": repair.leaves_expired}
            done, rows, strangers = yield from view.ask(partition, INSPECT, request | {"listing": listing})
            for id_key, text in strangers:
                repair.pass_over(view.printable_key(id_key), text)
            del waiting[:done]
        following = cache(partial(prepare, rows))
        for request in requests:
            due = yield from _send(view, partition, request, repair, following)
        requests = following()
    yield from maintain(view, partition, due)


def _send(
    view: View, partition: Partition, request: _Request, repair: Repair, prepare: Callable[[], object]
) -> Op[list[Any]]:
    """Returns the indexes that the last script said are due."""

    def meanwhile() -> None:
        with suppress(Exception):  # it is raised again when the result is needed
            prepare()

    start, is_build = 1, repair.stops_when_full and not repair.dry and not all(request["gone"])
    while start <= len(request["ids"]):
        call = partition.call(_BUILD if is_build else _REPAIR, request | {"from": start, "is_build": is_build})
        start, due, differed = yield from send_build_step(view, call, meanwhile)
        if repair.dry:
            repair.differing |= dict.fromkeys(view.printable_key(id) for id in differed)
        else:
            repair.mended += differed
            yield from maintain(view, partition, due, more_follows=True)
    return [] if repair.dry else due


def send_build_step(view: View, call: Call, meanwhile: Callable[[], None] | None = None) -> Op[Any]:
    """The result of a script that may stop because the server is full, or nearly so."""
    with suppress(ServerFull):
        [reply] = yield from view.link.call_all([call], meanwhile)
        if reply[0] != b"full":
            return failures.result(reply)
    raise ServerFull(
        f"{view.link.target.label} is nearly full, so the indexing of {view.schema.name} has stopped. Delete data or "
        "raise its maxmemory, then repeat the call or the command: what is indexed already is kept."
    )


def _requests(view: View, names: list[str], rows: list[Hash], repair: Repair) -> list[_Request]:
    """Turns what inspect.lua read into what repair.lua takes, a script's worth in each."""
    if not rows:
        return []
    present = [row for row in rows if row.texts]
    marks: dict[bytes, list[int]] = {}
    try:
        batch = _index_parts(view, present, marks)
    except InvalidValue:
        present, marks = _mark_unfit(view, present, repair)
        batch = _index_parts(view, present, marks)
    if repair.snapshots is not None:
        repair.snapshots |= {id: (digest, dict(zip(names, texts, strict=True))) for id, digest, _, texts in present}

    # Rows to take out go last, where the batch's columns have no parts for them.
    indexed = set(batch.ids)
    unwanted = [(id, False, seen, texts) for id, _, seen, texts in rows if id not in indexed]
    ids, digests, seen, texts = zip(*present, *unwanted, strict=True)
    whole = {"ids": ids, "seen": seen, "digests": digests, "gone": tuple(map(not_, texts))}
    shared = {"positions": batch.positions, "blank": view.encoder.blank_entry, "dry": repair.dry}
    costs = view.encoder.costs.of(batch) + [view.encoder.costs.of_removal] * len(unwanted)
    return [
        {name: column[start:stop] for name, column in whole.items()}
        | {"parts": [column[start:stop] for column in batch.parts], **shared}
        | {"marks": {id: marks[id] for id in ids[start:stop] if id in marks} if marks else {}}
        for start, stop in view.encoder.costs.pieces(costs)
    ]


def _mark_unfit(view: View, rows: list[Hash], repair: Repair) -> tuple[list[Hash], dict[bytes, list[int]]]:
    """The rows to index, and the positions to mark for those that do not fit (see rows/unfit.lua)."""
    kept, marks = [], {}
    for row in rows:
        if reasons := objections(view.schema, row):
            key = view.printable_key(row.id)
            repair.unfit[key] = next(iter(reasons.values()))
            if row.seen is False and all(text is False for text in row.texts):
                continue  # it has none of the fields and has never had a row, so it is some other kind of key
            repair.misfits[key], marks[row.id] = reasons, list({DIGEST, *reasons})
        kept.append(row)
    return kept, marks


def maintain(view: View, partition: Partition, due: list[tuple[int, Any]], more_follows: bool = False) -> Op[None]:
    """Does the client's share of a write, for the indexes that asked for it."""
    by_position = {index.position: index for index in view.schema.indexes}
    for position, detail in due:
        index = by_position[position]
        with suppress(Error, failures.Failure):  # answers are right without it, and the write is applied
            yield from index.kind.maintain(index, partial(view.ask, partition), detail, more_follows)
