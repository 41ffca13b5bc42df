"""Works out what records put into the indexes, and why one cannot, from the texts that they hold."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from zpage.errors import InvalidValue
from zpage.indexes.kind import DIGEST, ID, Index
from zpage.records.batches import Batch
from zpage.schema.schema import Schema
from zpage.storage.view import View


class Hash(NamedTuple):
    """As inspect.lua gives it. Each of the last three may be False."""

    id: bytes
    digest: Any
    #: The digest in its entry.
    seen: Any
    #: Those of the schema's fields after the id, in order.
    texts: Any


def index_hashes(view: View, rows: list[Hash], marks: Mapping[bytes, Collection[int]]) -> Batch:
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


def objection_to(schema: Schema, texts: Mapping[str, Any], index: Index | None = None) -> str | None:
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
