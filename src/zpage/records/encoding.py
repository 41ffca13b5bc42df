"""Turns records into batches, and ids into keys.

A write keeps another program's own text for a value that it leaves as it is. A value has many spellings, and reading
one may round it. Without this, ``put(get())`` would turn ``007`` into ``7``, ``1`` into ``true``, and a time in
nanoseconds into one in microseconds.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

from zpage.errors import InvalidValue
from zpage.indexes.kind import EXPIRY, ID, StoredIndex
from zpage.records.batches import Batch, Costs
from zpage.records.dicts import Checker, Current, DictShape
from zpage.schema import compound
from zpage.schema.schema import Schema
from zpage.values import limits, types
from zpage.values.fields import Field, ZonesUndecided
from zpage.values.spellings import COLON, Rounded

_TEXTS = (types.STR, types.BYTES)
#: To PHP, the text "false" is true. So a boolean that changes is spelled in the same way as before.
_BOOLEANS = [{b"false": no, b"true": yes} for no, yes in ((b"0", b"1"), (b"False", b"True"))]


class Encoder:
    """Encodes records of one shape for one version of a schema."""

    def __init__(self, schema: Schema, shape: DictShape) -> None:
        self.schema, self.shape = schema, shape
        self.id_field, self.costs = schema.fields["id"], Costs(schema)
        #: The server makes what the id's index and the compound ones hold.
        self._indexes = [it for it in schema.kept_indexes if it.position != ID and not compound.sources_of(it)]
        self.spelled_by_others = spelled_by_others(schema)
        self._covered_by = lru_cache(self._find_covered)
        #: What write/actions/increment.lua has to know of a field, or None if the client must do its sums.
        self.counter = lru_cache(self._counter)
        self._has_id_index = any("id" in index.paths for index in self._indexes)

    @cached_property
    def _checkers(self) -> dict[str, Checker]:
        return self.shape.checkers()

    @cached_property
    def blank_entry(self) -> list[Any]:
        """The entry of a record with only default values. A model's new records start from it."""
        entry = [False] * max(self.schema.indexes[-1].position, EXPIRY)
        fields = [*self.schema.fields.values(), *self.schema.indexed_paths]
        defaults = {it.name: it.load([None]) for it in fields if it.root.default is not None}
        for index, _ in self._covered_by(tuple(defaults)):
            [entry[index.position - 1]] = self.schema.parts(index, defaults)
        return entry

    def is_whole(self, batch: Batch) -> bool:
        """Whether the batch has a part for every index that takes one."""
        return len(batch.positions) == len(self._indexes)

    def _counter(self, name: str) -> dict[str, Any] | None:
        field = self.schema.fields[name]
        if not (bounds := field.type is types.INT and self.shape.counter_range(name)):
            return None
        return {
            "name": field.stored_name,
            "absent": field.default or (field.nullable and b"0"),
            "lowest": bounds[0],
            "highest": bounds[1],
            "positions": [index.position for index in self._indexes if name in index.paths],
        }

    def id_key(self, id: object) -> bytes:
        id_type = self.id_field.type
        try:
            key = id_type.key(id if type(id) is id_type.python_type else id_type.coerce(id))
            if not 1 < len(key) <= limits.ID_BYTES + 1:
                raise ValueError(f"must have from 1 to {limits.ID_BYTES:,} bytes")
            if self.schema.plain_ids and COLON in key:
                raise ValueError(f"has a colon, and such keys under {self.schema.prefix!r} are not records")
        except ValueError as error:
            raise self.id_field.misfit(id, error) from None
        return key

    def id_text(self, key: bytes) -> bytes:
        id_type = self.id_field.type
        return id_type.dump(id_type.unkey(key))

    def id_key_of_text(self, text: bytes) -> bytes:
        """The id key for the end of a record's key, which another program may have named."""
        key = self.id_key(self.id_field.load([text])[0])
        if self.id_text(key) != text:
            raise InvalidValue("Its id is not a whole number in its plain form. Declare id as a str to include it.")
        return key

    def id_key_of(self, record: Any) -> bytes:
        """A record's id key, which is empty if it has no valid id."""
        with suppress(InvalidValue):
            return self.id_key(record.get("id") if isinstance(record, Mapping) else getattr(record, "id", None))
        return b""

    def encode(self, records: Sequence[Any], by_id: Mapping[bytes, Current] | None = None) -> Batch:
        """``by_id`` has the values that these records may keep although they break a constraint."""
        current = [by_id.get(self.id_key_of(record), {}) for record in records] if by_id else ()
        columns = self.shape.columns(records, current)
        ids = columns.pop("id")
        id_keys = [False if id is None else self.id_key(id) for id in ids]
        if "id" in self._checkers:
            self._check("id", [None if id is None else self.id_field.type.coerce(id) for id in ids], current)
        batch = self.encode_columns(id_keys, columns, current)
        batch.write_ids(self.schema.id_name)
        if self._has_id_index:
            if None in ids:
                raise InvalidValue("An id that has a marker cannot be automatic. Give each record an id.")
            self.add_parts(batch, {"id": self.id_field.coerce(ids)})
        return batch

    def validate(self, record: Any) -> None:
        with suppress(ZonesUndecided):
            self.costs.of(self.encode([record]))

    def encode_columns(
        self, ids: list[Any], columns: Mapping[str, Sequence[Any]], current: Sequence[Current] = ()
    ) -> Batch:
        batch, coerced = Batch(ids, [], [], [], []), {}
        try:
            for name, column in columns.items():
                field = self.schema.fields.get(name) or self.schema.own_field(name)
                column = coerced[name] = field.coerce(column)
                if self.schema.keep and name == self.schema.keep.field and None in column:
                    raise self._unkept(name)
                batch.names.append(field.stored_name)
                batch.values.append(field.dump(column))
                if name in self._checkers:
                    self._check(name, field.load(batch.values[-1]) if field.type is types.JSON else column, current)
                if field.stored and field.codec:  # it may round a time, and the index must hold what is stored
                    coerced[name] = field.load(batch.values[-1])
            if self.schema.indexed_paths:
                coerced |= self._path_columns(dict(zip(batch.names, batch.values, strict=True)))
        except ZonesUndecided as first:
            # Only values that are otherwise fit to store may settle a field's time zones for good.
            settled = self.schema.with_zones(first)
            with suppress(ZonesUndecided):
                self.costs.of(Encoder(settled, self.shape.for_schema(settled)).encode_columns(ids, columns, current))
            raise
        self.add_parts(batch, coerced)
        return batch

    def _check(self, name: str, column: Sequence[Any], current: Sequence[Current]) -> None:
        for _, error in self._checkers[name].refusals(column, current):
            raise error

    def _path_columns(self, texts: Mapping[str, Sequence[Any]]) -> dict[str, Sequence[Any]]:
        """Reads the paths' values from the texts that will be stored, just as a repair would."""
        paths = [path for path in self.schema.indexed_paths if path.stored_name in texts]
        parents = {path.parent.name: path.parent for path in paths}
        documents = {name: parent.load(texts[parent.stored_name]) for name, parent in parents.items()}
        columns = {path.name: path.coerce(path.within(documents[path.parent.name])) for path in paths}
        if (keep := self.schema.keep) and None in columns.get(keep.field, ()):
            raise self._unkept(keep.field)
        return columns

    def _unkept(self, name: str) -> InvalidValue:
        return InvalidValue(f"{name} needs a value: {self.schema.name} keeps its records by it.", field=name)

    def with_texts(self, batch: Batch, values: list[list[Any]]) -> Batch:
        """The batch with other texts for the same records. Nested models and times may then index otherwise."""
        if not self._read_back:
            return replace(batch, values=values, digests=None)
        texts = dict(zip(batch.names, values, strict=True))
        texts[self.schema.id_name] = [id and self.id_text(id) for id in batch.ids]
        parts = dict(zip(batch.positions, batch.parts, strict=True))
        for index in self._read_back:
            if index.position in parts:
                columns = {it.name: it.coerce(it.load(texts[it.stored_name])) for it in self.schema.covered(index)}
                parts[index.position] = self.schema.parts(index, columns)
        return replace(batch, values=values, parts=list(parts.values()), digests=None)

    @cached_property
    def _read_back(self) -> list[StoredIndex]:
        """The indexes whose values are read from the texts that are written."""
        timed = [it.name for it in self.schema.fields.values() if it.codec]
        return [index for index in self._indexes if not {*self.schema.paths, *timed}.isdisjoint(index.paths)]

    def add_parts(self, batch: Batch, columns: Mapping[str, Sequence[Any]]) -> None:
        """Adds a column for each index whose fields are all among these coerced ones."""
        for index, fields in self._covered_by(tuple(columns)):
            batch.positions.append(index.position)
            batch.parts.append(index.kind.parts(fields, list(map(columns.__getitem__, index.paths))))

    def _find_covered(self, names: tuple[str, ...]) -> list[tuple[StoredIndex, list[Field]]]:
        indexes = [index for index in self._indexes if set(index.paths) <= set(names)]
        return [(index, self.schema.covered(index)) for index in indexes]


def spelled_by_others(schema: Schema) -> dict[str, Field]:
    """By stored name, the fields whose text may not be the one that zpage would write."""
    fields = [it for it in schema.fields.values() if schema.adopted or it.codec]
    return {it.stored_name: it for it in fields if it.name != "id" and (it.many or it.type not in _TEXTS)}


def respelled(field: Field, stored: bytes, new: Any) -> Any:
    """The text to write in place of ``stored``. ``new`` is zpage's own, or False for None."""
    if stored == new or _means_the_same(field, stored, new):
        return stored
    for spelling in _BOOLEANS if field.type is types.BOOL else ():
        if stored in spelling.values():
            return spelling.get(new, new)
    return new


def _means_the_same(field: Field, stored: bytes, new: Any) -> bool:
    try:
        value = field.read(stored)
        if new and field.codec and not field.many:
            return bool(value == (new.exact if isinstance(new, Rounded) else field.read(new)))
        return bool(field.dump([value])[0] == new)
    except InvalidValue:
        return False
