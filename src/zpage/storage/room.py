"""Makes sure that a migration can finish before it begins, since no version can query a collection in between."""

from collections import Counter
from collections.abc import Mapping

import msgpack
from redis.exceptions import ResponseError

from zpage.errors import ServerFull
from zpage.indexes.tag import CODES
from zpage.schema.schema import Schema
from zpage.storage.layout import Layout, Partition
from zpage.wire.effects import Node, Op
from zpage.wire.link import Call, Link, evaluate
from zpage.wire.scripts import Script

_ROOM = Script("storage.room")

#: The needs are estimates, and each server also has to hold the scripts and their requests.
_MARGIN, _SERVER_BYTES = 1.25, 2**20
#: What a row takes in an ordered index, and a tag's code in its hash, unless the values are long.
_ROW_BYTES, _CODE_BYTES = 150, 100
_MOST_CODES = 2**16


def expect_room(link: Link, name: str, needs: Mapping[Partition, int]) -> Op[None]:
    """Raises unless each server has room for what all of its partitions will grow by, in bytes."""
    totals, keys = Counter[Node](), dict[Node, bytes]()
    for partition, size in needs.items():
        node = link.route(Call((), partition.state_key))
        totals[node] += size
        keys[node] = partition.state_key
    calls = [evaluate(_ROOM, [keys[node]], [int(size * _MARGIN) + _SERVER_BYTES]) for node, size in totals.items()]
    for node, lacking in zip(totals, (yield from link.call_all(calls)), strict=True):
        if lacking:
            server = "{}:{}".format(*node.address) if node.address else link.target.label
            raise ServerFull(
                f"An earlier zpage stored {name}, and {server} has too little free memory to migrate it. Nothing was "
                f"changed, so that version can go on using it. Delete data or raise maxmemory by "
                f"{lacking // 2**20 + 2:,} MiB, then repeat the call or the command."
            )


def needs_of_format_1(link: Link, schema: Schema) -> Op[dict[Partition, int]]:
    """The new index replaces the old, but it adds columns and codes, and the old list of ids stays to the end."""
    layout, needs = Layout(schema), {}
    unfinished = sum(index.state == "building" for index in Schema.from_json(schema.stored_text).indexes)
    # The server gives a string that grows up to twice the room that it uses.
    row_bytes = 2 * sum(column.width for column in layout.columns.values()) + unfinished * _ROW_BYTES
    for partition in layout.partitions:
        key, ids = partition.state_key, partition.listing
        calls = [Call((b"GET", key), key), Call((b"MEMORY", b"USAGE", ids, b"SAMPLES", 1000), ids)]
        stored, ids_bytes = yield from link.call_all(calls, None, (ResponseError,))
        state = msgpack.unpackb(stored, raw=True, strict_map_key=False) if isinstance(stored, bytes) else {}
        rows, sizes = state.get(b"rows", 0), state.get(b"sizes", ())
        terms = sizes if isinstance(sizes, dict) else dict(enumerate(sizes, 1))  # a Lua table with no gaps is a list
        codes = sum(min(terms.get(at, 0), _MOST_CODES) for at, column in layout.columns.items() if column == CODES)
        ids_bytes = ids_bytes if isinstance(ids_bytes, int) else rows * _ROW_BYTES  # a host may withhold the command
        needs[partition] = rows * row_bytes + codes * _CODE_BYTES + ids_bytes
    return needs
