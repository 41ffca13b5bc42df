"""A schema's compound indexes, and how a ``zpage.Index`` becomes one. indexes/compound describes their members."""

from dataclasses import replace

from zpage.errors import InvalidQuery, SchemaError
from zpage.indexes.compound import CompoundIndex, UniqueCompoundIndex
from zpage.indexes.kind import StoredIndex
from zpage.indexes.registry import KINDS, SORT
from zpage.schema.options import Index
from zpage.schema.ordering import split_direction
from zpage.schema.schema import Schema
from zpage.values.fields import Field

#: The kinds whose part is the key of the value itself, so that any of them serves as a source.
EXACT = (SORT, KINDS["tags"], KINDS["unique"])
FOLDED = KINDS["folded"]


def declared_as(index: StoredIndex) -> Index:
    assert isinstance(index.kind, CompoundIndex)
    fields = ("-" * (source < 0) + path for path, source in zip(index.paths, index.kind.sources, strict=True))
    return Index(*fields, unique=index.kind.is_unique)


def kept(schema: Schema) -> list[StoredIndex]:
    return [index for index in schema.kept_indexes if isinstance(index.kind, CompoundIndex)]


def find(schema: Schema, declared: Index) -> StoredIndex | None:
    spelled = _as_stored(schema, declared)
    return next((index for index in kept(schema) if declared_as(index) == spelled), None)


def with_index(schema: Schema, declared: Index) -> Schema:
    """Adds a compound index, and a ``Sort`` index for each of its fields that has no index to take keys from."""
    columns = columns_of(schema, declared)
    paths = tuple(field.name for field, _ in columns)
    # A query sorts a Text field by its folded form, and compares it for equality as it is.
    folded = None if declared.unique else schema.find_index(paths[-1], (FOLDED,))
    stored = find(schema, declared)
    if stored and (not folded or folded.position == abs(sources_of(stored)[-1])):
        return schema
    schema, sources = schema.with_state("dropping", lambda index: index is stored), []
    for field, descends in columns:
        source = folded if folded and field.name == paths[-1] else schema.find_index(field.name, EXACT)
        if not source:
            [source] = schema.new_indexes((field.name,), (SORT,))
            schema = replace(schema, indexes=(*schema.indexes, source))
        sources.append(-source.position if descends else source.position)
    made = (UniqueCompoundIndex if declared.unique else CompoundIndex)(tuple(sources))
    return replace(schema, indexes=(*schema.indexes, *schema.new_indexes(paths, (made,))))


def without_index(schema: Schema, declared: Index) -> Schema:
    """Drops a compound index. That can be repeated, but an index that the schema never had is refused."""
    if _as_stored(schema, declared) not in map(declared_as, filter(sources_of, schema.indexes)):
        others = ", ".join(repr(declared_as(index)) for index in kept(schema))
        raise SchemaError(f"{schema.name} has no {declared!r}. It has {others or 'no compound index'}.")
    stored = find(schema, declared)
    return schema.with_state("dropping", lambda index: index is stored)


def columns_of(schema: Schema, declared: Index) -> list[tuple[Field, bool]]:
    """Each field, and whether it descends."""
    try:
        columns = [split_direction(schema, spec) for spec in declared.fields]
    except InvalidQuery as error:
        raise SchemaError(f"{declared!r}: {error}") from None
    for field, _ in columns:
        _expect_suitable(declared, field, [each.name for each, _ in columns])
    return columns


def sources_of(index: StoredIndex) -> tuple[int, ...]:
    return index.kind.sources if isinstance(index.kind, CompoundIndex) else ()


def _as_stored(schema: Schema, declared: Index) -> Index:
    """The index with each path spelled as ``address.city``, and not as ``address__city``."""
    return Index(*("-" * descends + it.name for it, descends in columns_of(schema, declared)), unique=declared.unique)


def _expect_suitable(declared: Index, field: Field, paths: list[str]) -> None:
    if paths.count(field.name) > 1:
        reason = "is named twice"
    elif field.many:
        reason = "is a list or lies in one, and a record has only one place in an Index. Mark it with zpage.Tag instead"
    elif not CompoundIndex().suits([field]):
        reason = f"is {field.type_name}, which has no order"
    else:
        return
    raise SchemaError(f"{declared!r} cannot be made: {field.name} {reason}.", field=field.name)
