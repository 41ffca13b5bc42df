"""How a declaration makes a new schema, or extends the stored one.

A declaration only ever adds. During a rolling deploy two models of one collection are in use at once, and
the older must not undo the newer.

In the same way, a declaration can only make a collection keep more records, because an old worker may restart at any
time with its old ``Keep``.
"""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import count
from zoneinfo import ZoneInfo

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from zpage.errors import InvalidQuery, SchemaError
from zpage.indexes.kind import ID, Marker, StoredIndex
from zpage.indexes.registry import MADE_BY, SORT, SORTED_BY, Kinds, made_by
from zpage.indexes.tag import Unique
from zpage.schema import compound, renaming
from zpage.schema.declaration import Declaration
from zpage.schema.options import UNKNOWN_OFFSET, Index, Keep, Options
from zpage.schema.ordering import split_direction
from zpage.schema.schema import Schema
from zpage.values import constraints, limits, types
from zpage.values.fields import Field, Path
from zpage.values.spellings import Stored

#: A query runs a script on each partition, so the default only leaves room for the cluster to double.
_PARTITIONS_PER_PRIMARY = 2


def create(name: str, declaration: Declaration, options: Options, primaries: int | None) -> Schema:
    """A new schema. ``primaries`` is None on a lone server."""
    prefix = f"{name}:" if options.prefix is None else options.prefix
    if not isinstance(prefix, str) or "zpage:".startswith(prefix[:6]):
        raise SchemaError(f"The prefix {prefix!r} would cover zpage's own keys. Choose one like '{name}:'.")
    if primaries and re.search("[{}]", prefix):
        raise SchemaError(f"On a cluster the prefix cannot hold braces, as {prefix!r} does: zpage adds the hash tag.")

    has_unique = any(Unique in markers for markers in declaration.markers.values())
    has_unique = has_unique or any(index.unique for index in options.indexes)
    is_single = not primaries or has_unique or (options.keep and options.keep.count)
    wanted = options.partitions
    if wanted is None:
        wanted = 1 if is_single else _PARTITIONS_PER_PRIMARY * (primaries or 1)
    if type(wanted) is not int or not 1 <= wanted <= limits.PARTITIONS:
        raise SchemaError(f"partitions must be from 1 to {limits.PARTITIONS:,}, not {wanted!r}.")
    tagged = bool(primaries) or wanted > 1
    fields = {"id": declaration.fields.get("id", Field("id", types.INT))}
    tags = _spread_tags(wanted) if tagged else ("p0",)
    blank = Schema(
        name, prefix, fields, (StoredIndex(ID, ("id",), SORT),), tags, tagged, storage=options.storage or "hash"
    )
    return extend(blank, declaration, options, has_rows=False)


def _spread_tags(partitions: int) -> tuple[str, ...]:
    """One hash tag from each equal share of the hash slots, so that evenly split nodes get equal loads."""
    tags: dict[int, str] = {}
    for number in count():
        share, offset = divmod(key_slot(b"p%d" % number) * partitions / REDIS_CLUSTER_HASH_SLOTS, 1)
        if 0.25 <= offset <= 0.75:
            tags.setdefault(int(share), f"p{number}")
        if len(tags) == partitions:
            break
    return tuple(tags[share] for share in range(partitions))


def extend(schema: Schema, declaration: Declaration, options: Options, has_rows: bool) -> Schema:
    """The schema with what the declaration adds. A model from before a rename extends the renamed field."""
    renaming.expect_one_name(schema, declaration.fields)
    if schema.adopted or options.adopt:
        declaration = declaration.as_adopted()
    change = partial(_extend, declaration=declaration, options=options, has_rows=has_rows)
    schema = renaming.change_as_declared(declaration.fields, change, schema)
    return replace(schema, retired={old: new for old, new in schema.retired.items() if old not in schema.fields})


def _extend(schema: Schema, declaration: Declaration, options: Options, has_rows: bool) -> Schema:
    fixed = {"storage": schema.storage, "prefix": schema.prefix, "partitions": len(schema.partitions)}
    for option, value in fixed.items():
        if getattr(options, option) not in (None, value):
            raise SchemaError(
                f"{schema.name} was made with {option}={value!r}, and its {option} cannot change. "
                f"Copy it to a new collection, with copy_to or `zpage copy --{option}`."
            )
    for field in declaration.fields.values():
        schema = _with_field(schema, field, has_rows)
        schema = _with_markers(schema, field.name, declaration.markers[field.name])
    schema = _with_widest_constraints(schema, declaration)
    for path in declaration.paths.values():
        if declaration.markers[path.name] or path.name in schema.paths:
            schema = _with_markers(_with_path(schema, path), path.name, declaration.markers[path.name])
    for declared in options.indexes:
        schema = _with_compound(schema, declaration, declared)
    # Records that share a default can still differ in the other fields of a compound index.
    alone = [index for index in schema.kept_indexes if index.kind.is_unique and len(index.paths) == 1]
    unique = {schema.field(index.label).root.name for index in alone}
    for stored in schema.fields.values():
        needs_value = stored.default is None or stored.name in unique
        if declaration.is_whole and stored.name not in declaration.fields and needs_value:
            schema = _with_field(schema, replace(stored, nullable=True), has_rows)  # its records will lack it
    if options.adopt and not schema.adopted:
        if schema.tagged:
            raise SchemaError(
                "Existing records cannot be adopted on a cluster, a sharded host or several partitions: a record "
                "must carry its partition's hash tag to stay with its index. Adopt them on one server, then use "
                "`zpage copy`."
            )
        schema = replace(schema, adopted=True)
    if options.order_by is not None:
        schema = replace(schema, order_by=tuple(options.order_by))
    if options.keep or declaration.fields:  # a reader with no model has no say in the zone of naive times
        with _as_schema_error():
            schema = _with_loosest_keep(schema, options.keep, has_rows)
    return _checked(schema)


def indexes_for(schema: Schema, declaration: Declaration, options: Options) -> list[StoredIndex | None]:
    """The index that serves each declared marker and ``zpage.Index``, or None."""
    marked = [schema.find_index(name, made_by(it)) for name, markers in declaration.markers.items() for it in markers]
    return marked + [compound.find(schema, declared) for declared in options.indexes]


def _with_widest_constraints(schema: Schema, declaration: Declaration) -> Schema:
    """A mapping may name a field just to index it, so a mapping that gives no constraint keeps the stored ones."""
    for name, declared in declaration.constraints.items():
        field = schema.fields[name]
        if declaration.is_whole or constraints.pruned(declared):
            wide = declared if field.constraints is None else constraints.widest(field.constraints, declared)
            if (kept := constraints.pruned(wide, field.constraints)) != field.constraints:
                schema = schema.with_field(replace(field, constraints=kept))
    return schema


def with_constraints(schema: Schema, declaration: Declaration) -> Schema:
    """The declared fields get exactly the declared constraints. The schema goes by the declaration's names."""
    for name, declared in declaration.constraints.items():
        with _as_schema_error():
            field = schema.own_field(name)
        expect_same_type(schema, declaration.fields[name])
        kept = constraints.as_kind(constraints.pruned(declared, field.constraints), field.type.name)
        schema = schema.with_field(replace(field, constraints=kept))
    return schema


def lost_defaults(old: Schema, new: Schema) -> dict[str, bytes]:
    """The defaults that records without those fields read as now, and no longer would."""
    defaults = {name: field.default for name, field in old.fields.items() if field.default is not None}
    return {name: default for name, default in defaults.items() if new.fields[name].default is None}


def without_indexes(schema: Schema, name: str | Index) -> Schema:
    if isinstance(name, Index):
        return compound.without_index(schema, name)
    name = schema.field(name).name
    if name == "id":
        raise SchemaError("The id's index cannot be dropped. Drop the collection instead.")
    return _checked(schema.with_state("dropping", lambda index: index.is_kept and _reads(schema, index, name)))


def _checked(schema: Schema) -> Schema:
    """Refuses a schema that is over the limits, or whose options need an index or a single partition that it lacks."""
    if len(schema.kept_indexes) > limits.INDEXES or len(schema.fields) > limits.FIELDS:
        raise SchemaError(f"{schema.name} would pass {limits.INDEXES} indexes or {limits.FIELDS:,} fields.")
    needs_one = any(index.kind.is_unique for index in schema.kept_indexes) or (schema.keep and schema.keep.count)
    if needs_one and len(schema.partitions) > 1:
        raise SchemaError(
            f"{schema.name} has several partitions, and Unique, a unique Index and Keep(count=...) need a single one "
            "to be checked atomically. Declare a new collection with partitions=1."
        )
    with _as_schema_error():
        for spec in schema.order_by:
            schema.as_if_built().index(split_direction(schema, spec)[0], SORTED_BY, "sort by default by")
        if schema.keep:
            _check_keep(schema, schema.keep)
    return schema


@contextmanager
def _as_schema_error() -> Iterator[None]:
    try:
        yield
    except InvalidQuery as error:
        raise SchemaError(str(error)) from None


def expect_same_type(schema: Schema, field: Field) -> None:
    stored = schema.field(field.name)
    if field.name in schema.widened and _widens(field, stored):
        return  # the model is the older one
    zones_differ = {stored.aware, field.aware} == {True, False}
    if (stored.type, stored.many) != (field.type, field.many) or zones_differ:
        was, now = (
            f"{'aware ' if it.aware else 'naive '}{it.type_name}" if zones_differ else it.type_name
            for it in (stored, field)
        )
        if isinstance(field, Path):
            raise SchemaError(
                f"{schema.name} indexes {field.name} as {was}, and it is now declared as {now}. Drop its index first, "
                f"with db.drop_index or `zpage index {schema.name} --drop {field.name}`."
            )
        raise SchemaError(
            f"{schema.name} stores {field.name} as {was}, and it is now declared as {now}. A type cannot change, "
            "except from int to float or Decimal. Convert the records into a new collection with "
            "copy_to(target, transform=...), or make way for a new field with db.rename_field or db.drop_field."
        )


def _widens(narrow: Field, wide: Field) -> bool:
    """A whole number's text is that of a float and of a Decimal too, so only the indexes have to change."""
    is_wider = narrow.type is types.INT and wide.type in (types.FLOAT, types.DECIMAL)
    return is_wider and narrow.many == wide.many and narrow.name != "id"


def _with_field(schema: Schema, field: Field, has_rows: bool) -> Schema:
    stored = schema.fields.get(field.name)
    if stored is None:
        if field.name in schema.paths:
            raise _both(schema.paths[field.name])
        if field.name == "only_if":
            raise SchemaError("A field cannot be called only_if, which update takes for a condition. Rename it.")
        if has_rows and not field.nullable and field.default is None:
            raise SchemaError(
                f"{schema.name} already has records without {field.name}. Give it a default that they can "
                "all share, or let it be None. If it is a field's new name, call db.rename_field first."
            )
        if field.type is types.BYTES and schema.storage == "json":
            raise SchemaError(f"{field.name} holds bytes, which JSON cannot. Declare it as a str, such as Base64.")
        if schema.move and field.stored_name in (schema.move.source, schema.move.new):  # records may still have it
            raise SchemaError(f"{field.name} cannot be added yet. {renaming.unfinished(schema)}")
        if other := next((it for it in schema.fields.values() if it.stored_name == field.stored_name), None):
            raise SchemaError(
                f"{field.name} and {other.name} would both be stored as {field.stored_name!r} in {schema.name}. "
                f"Give one another name with zpage.Stored. If {other.name} is from an earlier adoption, drop "
                f"{schema.name}, which leaves its records, and adopt them again."
            )
        return schema.with_field(field)
    _expect_same_spelling(schema.name, stored, field)
    if _widens(stored, field):
        if schema.keep and schema.keep.seconds and schema.keep.field == field.name:
            raise SchemaError(
                f"{field.name} cannot be widened while {schema.name} keeps its records by it: those that are too old "
                "would show until its index is built again. Lift the rule with db.set_keep, and set it again after."
            )
        stored = replace(stored, type=field.type, constraints=constraints.as_kind(stored.constraints, field.type.name))
        schema = _reindexed(replace(schema.with_field(stored), widened=(*schema.widened, field.name)), field.name)
    expect_same_type(schema, field)
    if field.nullable and not stored.nullable:
        schema = schema.with_field(replace(stored, nullable=True, default=None))
        if stored.default is not None and has_rows:
            schema = _reindexed(schema, field.name)  # records that lack the field are indexed as the default
    elif not stored.nullable and stored.default is None:
        schema = schema.with_field(replace(stored, default=field.default, default_varies=field.default_varies))
    return schema


def _with_path(schema: Schema, path: Path) -> Schema:
    """A path stays as it is for as long as an index holds its values, except that it may gain a default.

    The records that lack its key were indexed as None, and now read as that default, so they are indexed again.
    """
    if path.name in schema.fields:
        raise _both(path)
    if schema.paths.get(path.name) not in schema.indexed_paths:
        return schema.with_field(path)
    expect_same_type(schema, path)
    stored = schema.paths[path.name]
    _expect_same_spelling(schema.name, stored, path)
    pairs = zip(stored.steps, path.steps, strict=False)
    steps = tuple(old._replace(default=old.default or new.default) for old, new in pairs)
    if len(steps) == len(stored.steps) and steps != stored.steps:
        return _reindexed(schema.with_field(replace(stored, steps=steps)), path.name)
    return schema


def _both(path: Path) -> SchemaError:
    return SchemaError(f"{path.name} cannot be both a field and a value inside {path.parent.name}. Rename one.")


def _reads(schema: Schema, index: StoredIndex, name: str) -> bool:
    """Whether the index covers this field or path, or a path inside it."""
    return any(name in (field.name, field.root.name) for field in schema.covered(index))


def _with_compound(schema: Schema, declaration: Declaration, declared: Index) -> Schema:
    """A compound index may name paths that have no marker, and only the declaration knows of those."""
    known = replace(schema, declared_paths=declaration.paths)
    for field, _ in compound.columns_of(known, declared):
        if isinstance(field, Path):
            schema = _with_path(schema, field)
    return compound.with_index(schema, declared)


def _with_markers(schema: Schema, name: str, markers: set[Marker]) -> Schema:
    declared = {marker.name: marker for marker in markers}
    for marker in MADE_BY:
        if marker.name in declared:
            schema = _with_indexes(schema, name, made_by(declared[marker.name]))
    return schema


def _with_indexes(schema: Schema, name: str, kinds: Kinds) -> Schema:
    """Adds the indexes that one marker makes. If they exist with other settings, the latest declaration wins."""
    stored = schema.find_index(name, kinds[:1])
    if stored and (kind := stored.kind.following(kinds[0])):
        return replace(schema, indexes=tuple(replace(it, kind=kind) if it is stored else it for it in schema.indexes))
    schema = schema.with_state("dropping", lambda index: index is stored)
    return replace(schema, indexes=(*schema.indexes, *schema.new_indexes((name,), kinds)))


def _reindexed(schema: Schema, name: str) -> Schema:
    old = [index for index in schema.kept_indexes if _reads(schema, index, name)]
    schema = schema.with_state("dropping", old.__contains__)
    for paths, marker in dict.fromkeys((it.paths, it.kind.marker) for it in old if not compound.sources_of(it)):
        schema = replace(schema, indexes=(*schema.indexes, *schema.new_indexes(paths, made_by(marker))))
    for index in filter(compound.sources_of, old):
        schema = compound.with_index(schema, compound.declared_as(index))
    return schema


def _with_loosest_keep(schema: Schema, wanted: Keep | None, has_rows: bool) -> Schema:
    """The schema with a rule that keeps every record that either the stored rule or the wanted one keeps."""
    stored = schema.keep
    known = _known_offset(stored)
    if wanted is None:
        return _with_rule(schema, stored, known) if stored and known is not None else schema
    _check_keep(schema, wanted)
    if schema.keeps_all:
        return schema
    if not stored:
        return _with_rule(schema, wanted, 0)
    if stored.field != wanted.field:
        return _with_rule(schema, None, 0)
    count = stored.count and wanted.count and max(stored.count, wanted.count)
    age = stored.seconds and wanted.seconds and max(stored.seconds, wanted.seconds)
    zones = [rule.tz for rule in (stored, wanted) if rule.tz]
    if has_rows and not stored.tz and known is not None:  # a zone farther east would make the records older
        zones = [tz for tz in zones if _least_offset(tz) <= known]
    tz = min(zones, key=_least_offset, default=None)
    return _with_rule(schema, replace(stored, count=count, age=age, tz=tz), known or 0)


def with_keep(schema: Schema, keep: Keep | None) -> Schema:
    """The schema with exactly this rule. Whoever sets it may be in another time zone than the writers."""
    known = _known_offset(schema.keep) if keep and schema.keep and keep.field == schema.keep.field else None
    return _checked(_with_rule(schema, keep, UNKNOWN_OFFSET if known is None else known))


def _with_rule(schema: Schema, keep: Keep | None, others_offset: int) -> Schema:
    """A naive time may be in UTC or in its writer's zone. The rule takes the western one, which keeps it longer."""
    if keep is None or not (keep.count or keep.age):
        return replace(schema, keep=None, keeps_all=True)
    field = schema.by_name.get(keep.field)
    if keep.age and field and field.type in (types.DATE, types.DATETIME) and not field.aware:
        offset = _least_offset(keep.tz) if keep.tz else min(0, -time.timezone, -time.altzone, others_offset)
        keep = replace(keep, utc_offset=offset)
    return replace(schema, keep=keep, keeps_all=False)


def _check_keep(schema: Schema, keep: Keep) -> None:
    field = schema.field(keep.field)
    if field.name != keep.field:
        raise SchemaError(f"Keep takes the name {field.name!r}, not {keep.field!r}.")
    if keep.count or keep.age:
        schema.as_if_built().index(field, (SORT,), "keep the newest records by")
    if keep.age and (field.name == "id" or field.type not in (types.DATE, types.DATETIME, *types.NUMBERS)):
        raise SchemaError(f"Keep(age=...) needs a field of times or Unix times, which {field.name} is not.")


def _known_offset(keep: Keep | None) -> int | None:
    return keep.utc_offset if keep and keep.utc_offset != UNKNOWN_OFFSET else None


def _least_offset(tz: str) -> int:
    """The zone's lowest UTC offset over a year, because the server knows nothing of daylight saving."""
    months = (datetime.now(UTC) + timedelta(days=30 * month) for month in range(12))
    return min(int((moment.astimezone(ZoneInfo(tz)).utcoffset() or timedelta()).total_seconds()) for moment in months)


def _expect_same_spelling(collection: str, stored: Field, declared: Field) -> None:
    """Refuses a change of spelling. A declaration that gives none uses the stored one."""
    old, new = stored.stored or Stored(), declared.stored or Stored()
    old = replace(old, name=stored.stored_name)
    if any(it and it != getattr(old, role) for role, it in vars(new).items()):
        raise SchemaError(
            f"{collection} reads {stored.name} as {old!r}, and it is now declared as {new!r}. A spelling cannot "
            f"change. If {collection} is adopted, drop it, which leaves its records, and adopt them again."
        )
