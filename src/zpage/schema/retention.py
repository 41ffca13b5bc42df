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


def declare(schema: Schema, wanted: Keep | None, has_rows: bool) -> Schema:
    """The schema with a rule that keeps all that the stored one and the wanted one do."""
    stored = schema.keep
    known = _known_offset(stored)
    if wanted is None:
        return _with_rule(schema, stored, known) if stored and known is not None else schema
    check(schema, wanted)
    if schema.keeps_all or not stored:
        return schema if schema.keeps_all else _with_rule(schema, wanted, 0)
    if stored.field != wanted.field:
        return assign(schema, None)
    count = stored.count and wanted.count and max(stored.count, wanted.count)
    age = stored.seconds and wanted.seconds and max(stored.seconds, wanted.seconds)
    zones = [rule.tz for rule in (stored, wanted) if rule.tz]
    if has_rows and not stored.tz and known is not None:  # a zone farther east would make the records older
        zones = [tz for tz in zones if _least_offset(tz) <= known]
    tz = min(zones, key=_least_offset, default=None)
    return _with_rule(schema, replace(stored, count=count, age=age, tz=tz), known or 0)


def assign(schema: Schema, keep: Keep | None) -> Schema:
    """The schema with exactly this rule. Whoever sets it may be in another zone than the writers."""
    known = _known_offset(schema.keep) if keep and schema.keep and keep.field == schema.keep.field else None
    return _with_rule(schema, keep, UNKNOWN_OFFSET if known is None else known)


def _with_rule(schema: Schema, keep: Keep | None, others_offset: int) -> Schema:
    """A naive time is in UTC or in its writer's zone. The reading that is farthest west keeps it longest."""
    if keep is None or not (keep.count or keep.age):
        return replace(schema, keep=None, keeps_all=True)
    field = schema.by_name.get(keep.field)
    if keep.age and field and field.type in (types.DATE, types.DATETIME) and not field.aware:
        offset = _least_offset(keep.tz) if keep.tz else min(0, -time.timezone, -time.altzone, others_offset)
        keep = replace(keep, utc_offset=offset)
    return replace(schema, keep=keep, keeps_all=False)


def check(schema: Schema, keep: Keep) -> None:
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
    """Over a year, because the server knows nothing of daylight saving."""
    months = (datetime.now(UTC) + timedelta(days=30 * month) for month in range(12))
    return min(int((moment.astimezone(ZoneInfo(tz)).utcoffset() or timedelta()).total_seconds()) for moment in months)
