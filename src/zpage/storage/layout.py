"""Where a collection lives: its key names, its partitions, and what each script is told about them."""

import zlib
from dataclasses import replace
from operator import methodcaller
from typing import Any

import msgpack

from zpage.indexes.kind import EXPIRY, ID
from zpage.indexes.registry import SORT
from zpage.schema import compound
from zpage.schema.schema import DROPPED, Schema
from zpage.storage.forms import form_of
from zpage.values.fields import Path
from zpage.values.spellings import BLANKS, Stored
from zpage.values.types import BYTES, INT, NUMBERS, STR
from zpage.wire.link import Call, evaluate
from zpage.wire.scripts import Script

CATALOG = b"zpage:catalog"

#: The most rows in a leaf of a small index. The other sizes in Lua scale with it, so tests shrink it.
LEAF_SIZE = 256
#: The rows in a block of a column. Just under a power of two, so that with its header it fills an allocation.
BLOCK_ROWS = 2**14 - 64
#: The work after which a script stops, or asks to be run in steps.
BUDGET_US = 9000
_LARGE_REQUEST_BYTES, _LONG_STRING_BYTES = 2**20, 8192


def pack(value: object) -> bytes:
    """Redis's MessagePack has one string type, and knows nothing of the newer binary one."""
    return msgpack.packb(value, use_bin_type=False, default=methodcaller("as_request"))


def _run(*values: object) -> bytes:
    return b"".join(map(pack, values))


def joined(packed: bytes | list[bytes]) -> bytes:
    """A script sends large records in pieces: see rows/large.lua."""
    return b"".join(packed) if isinstance(packed, list) else packed


def unpack(packed: bytes | list[bytes]) -> Any:
    """What a script has packed, with its strings as bytes."""
    return msgpack.unpackb(joined(packed), raw=True)


def _set_aside(value: Any, path: tuple[object, ...], aside: dict[tuple[object, ...], bytes]) -> Any:
    """The value with False for each long string, which goes into ``aside`` under its path in Lua."""
    if isinstance(value, bytes) and len(value) > _LONG_STRING_BYTES:
        aside[path] = bytes(value)
        return False
    if isinstance(value, dict):
        return {key: _set_aside(item, (*path, key), aside) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_set_aside(item, (*path, at), aside) for at, item in enumerate(value, 1)]
    return value


class Partition:
    """A share of the records with an index of its own, all in one hash slot."""

    def __init__(self, schema: Schema, tag: str, shared: bytes, unfit: tuple[int, ...]) -> None:
        self.tag, self._unfit = tag, unfit
        #: What every key of the partition but the records begins with.
        self.home = f"zpage:{schema.name}:{{{tag}}}:".encode()
        #: What the keys of the index's current generation begin with.
        self.base = b"%b%d:" % (self.home, schema.generation)
        self.prefix = (f"{schema.prefix}{{{tag}}}:" if schema.tagged else schema.prefix).encode()
        listed_generation = schema.migrating_from or schema.rebuilding_from or schema.generation
        #: The members of the index of ids. While the index is made anew, they are those of the one that it replaces.
        self.listing = b"%b%d:%d:members" % (self.home, listed_generation, ID)
        self.state_key = self.home + b"state"
        self.keys = (self.state_key, self.home + b"absent")
        #: Equal for the handles that have the same version of the schema.
        self.identity = _run(self.home, self.base, self.prefix) + shared

    def column_key(self, position: int, block: int) -> bytes:
        """See rows/columns.lua."""
        return b"%b%d:column:%d" % (self.base, position, block)

    def call(self, script: Script, request: dict[str, Any], writes: bool = False) -> Call:
        if self._unfit:
            request = request | {"unfit": self._unfit}
        arguments = [self.identity, pack(request)]
        if len(arguments[1]) > _LARGE_REQUEST_BYTES:  # see rows/large.lua
            aside: dict[tuple[object, ...], bytes] = {}
            arguments[1:] = pack(_set_aside(request, (), aside)), pack(list(aside)), *aside.values()
        return evaluate(script, self.keys, arguments, writes=writes)


def _age_limit(schema: Schema) -> tuple[int, str] | None:
    """See storage/ages.lua."""
    if not (schema.keep and schema.keep.seconds):
        return None
    field = schema.field(schema.keep.field)
    utc_offset = 0 if field.aware or field.type in NUMBERS else schema.keep.utc_offset or 0
    return round(1000 * (schema.keep.seconds - utc_offset)), field.type.name


def _keep_default(schema: Schema) -> tuple[Any, ...] | None:
    """See repair/reclaim.lua."""
    if not schema.keep or (field := schema.field(schema.keep.field)) == field.without_default():
        return None
    steps = [(it.key, it.alias or it.key) for it in field.steps] if isinstance(field, Path) else []
    return field.stored_name, [] if field.type in (STR, BYTES) else list(BLANKS), steps


def _storage(schema: Schema) -> dict[str, Any]:
    """See storage/forms/ and storage/forms/moving.lua."""
    fields, move = list(schema.fields.values()), schema.move
    if not (move and move.target):
        return form_of(schema).layout(fields)
    moved = [field for field in fields if field.stored_name == move.target]
    unmoved = [replace(field, stored=replace(field.stored or Stored(), name=move.source)) for field in moved]
    return form_of(schema).layout(fields + unmoved) | {"move": (move.source, move.target, move.new is None)}


class Layout:
    def __init__(self, schema: Schema, unfit: tuple[int, ...] = ()) -> None:
        kinds: list[str | bool] = [False, "order", "order"]
        digested, covers = {schema.id_name: None}, [1] * EXPIRY
        for index in schema.indexes[1:]:
            digested |= dict.fromkeys(field.stored_name for field in schema.covered(index))
            kinds.append(index.is_kept and index.kind.folder)
            covers.append(len(digested))
        #: The stored names that an entry's digest covers. A dropped index's stay, so that old digests hold.
        self.digested = list(digested)
        #: Those of them that stand for fields which are gone from every record.
        self.vacant = [] if schema.move else [name for name in digested if name.startswith(DROPPED)]

        found = {it.position: it.kind.column(schema.covered(it)) for it in schema.kept_indexes if it.position != ID}
        #: By position, the column of each index that keeps one.
        self.columns = {position: column for position, column in found.items() if column}
        self.block_rows = BLOCK_ROWS

        kept_by = schema.keep and schema.find_index(schema.keep.field, (SORT,))
        is_keeping = schema.keep and kept_by and kept_by.state == schema.indexes[0].state == "ready"
        #: By position, the sources of each compound index.
        self.compounds = {index.position: compound.sources_of(index) for index in compound.kept(schema)}
        self.is_keeping = bool(is_keeping)
        settings = {
            "unique": {index.position: index.state for index in schema.kept_indexes if index.kind.is_unique},
            "sources": {index.position: index.source for index in schema.kept_indexes if index.source},
            "compounds": self.compounds,
            "block_rows": self.block_rows,
            "keep_position": kept_by and kept_by.position,
            "keep_count": schema.keep and is_keeping and schema.keep.count,
            "keep_age": is_keeping and _age_limit(schema),
            "keep_default": is_keeping and _keep_default(schema),
        }
        forms = [self.columns[at].form if at in self.columns else False for at in range(1, len(kinds) + 1)]
        # These follow a partition's own names, in the order that rows/partition.lua reads them.
        shared = _run(schema.version, schema.fields["id"].type is INT, LEAF_SIZE, BUDGET_US)
        shared += _run(_run(*kinds), _run(*forms), _run(*self.digested), _run(*covers))
        shared += pack({name: value for name, value in settings.items() if value} | _storage(schema))
        self.keeps_by_default = bool(settings["keep_default"])
        #: The age limit that ``get`` goes by while a migration keeps the index from applying it.
        self.interim_age = _age_limit(schema) if schema.is_migrating else None
        self.has_age_limit = bool(settings["keep_age"] or self.interim_age)
        self.partitions = [Partition(schema, tag, shared, unfit) for tag in schema.partitions]

    def place(self, id_key: bytes) -> Partition:
        return self.partitions[zlib.crc32(id_key) % len(self.partitions)]
