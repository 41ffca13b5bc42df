"""Makes the schema of a new collection, with what can never change: its prefix and its partitions."""

import re
from itertools import count

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from zpage.errors import SchemaError
from zpage.indexes.kind import ID, StoredIndex
from zpage.indexes.registry import SORT
from zpage.indexes.tag import Unique
from zpage.schema.declaration import Declaration
from zpage.schema.evolution import extend
from zpage.schema.options import Options
from zpage.schema.schema import Schema
from zpage.values import limits, types
from zpage.values.fields import Field

#: Each costs a query a script, so the default only leaves room for the cluster to double.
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
