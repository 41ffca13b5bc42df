"""How a declared ``Keep`` combines with the stored one. storage/ages.lua and reclaim.lua apply it.

An old worker may restart at any time with its old rule, so a declaration can only make a collection keep more.
"""

import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from zpage.errors import SchemaError
from zpage.indexes.registry import SORT
from zpage.schema.keep import UNKNOWN_OFFSET, Keep
from zpage.schema.schema import Schema
from zpage.values import types


def declare(schema: Schema, wanted: Keep | None) -> Schema:
    """The schema with a rule that keeps all that the stored one and the wanted one do."""
    stored = schema.keep
    if wanted is None:
        return assign(schema, stored) if stored else schema
    check(schema, wanted)
    if schema.keeps_all or not stored:
        return schema if schema.keeps_all else assign(schema, wanted)
    if stored.field != wanted.field:
        return assign(schema, None)
    count = stored.count and wanted.count and max(stored.count, wanted.count)
    age = stored.seconds and wanted.seconds and max(stored.seconds, wanted.seconds)
    zones = [rule.tz for rule in (stored, wanted) if rule.tz]
    return assign(schema, replace(stored, count=count, age=age, tz=min(zones, key=_least_offset, default=None)))


def assign(schema: Schema, keep: Keep | None) -> Schema:
    """The schema with exactly this rule."""
    if keep is None or not (keep.count or keep.age):
        return replace(schema, keep=None, keeps_all=True)
    field = schema.fields.get(keep.field)
    if keep.age and field and field.type in (types.DATE, types.DATETIME) and not field.aware:
        keep = replace(keep, utc_offset=_utc_offset(keep, is_stored=keep.utc_offset == _stored_offset(schema)))
    return replace(schema, keep=keep, keeps_all=False)


def check(schema: Schema, keep: Keep) -> None:
    field = schema.field(keep.field)
    if keep.count or keep.age:
        schema.as_if_built().index(field, (SORT,), "keep the newest records by")
    if keep.age and (field.name == "id" or field.type not in (types.DATE, types.DATETIME, *types.NUMBERS)):
        raise SchemaError(f"Keep(age=...) needs a field of times or Unix times, which {field.name} is not.")


def _stored_offset(schema: Schema) -> int | None:
    return schema.keep.utc_offset if schema.keep else None


def _utc_offset(keep: Keep, is_stored: bool) -> int:
    """A naive time is in UTC or in its writer's zone. The reading that is farthest west keeps it longest."""
    if keep.tz:
        return _least_offset(keep.tz)
    is_known = keep.utc_offset is not None and not (is_stored and keep.utc_offset == UNKNOWN_OFFSET)
    return min(0, -time.timezone, -time.altzone, (keep.utc_offset or 0) if is_known else 0)


def _least_offset(tz: str) -> int:
    """Over a year, because the server knows nothing of daylight saving."""
    months = (datetime.now(UTC) + timedelta(days=30 * month) for month in range(12))
    return min(int((moment.astimezone(ZoneInfo(tz)).utcoffset() or timedelta()).total_seconds()) for moment in months)
