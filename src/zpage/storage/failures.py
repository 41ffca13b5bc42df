"""The named failures that scripts reply with, and the one place that turns them into errors."""

from typing import Any

from zpage.errors import (
    AccessDenied,
    Conflict,
    Error,
    Forbidden,
    IndexDamaged,
    InvalidQuery,
    InvalidValue,
    NotFound,
    ServerError,
)
from zpage.indexes.kind import StoredIndex
from zpage.schema.schema import Schema
from zpage.values import limits
from zpage.values.fields import brief

#: The ACL rule of docs/connecting.md.
_COMMANDS = "+@read +@write -@dangerous -@scripting +evalsha +evalsha_ro +script|load +select +time +info"


class Failure(Exception):
    """Operations recover from "stale", "drifted", "changed", "inexact", "too_long" and "evicted".

    ``explain`` turns the others into errors.
    """

    def __init__(self, reply: list[Any]) -> None:
        self.name: str = reply[0].decode()
        self.details = reply[1:]


def result(reply: list[Any]) -> Any:
    if reply[0] != b"ok":
        raise Failure(reply)
    return reply[1]


def printable(key: bytes) -> str:
    return key.decode(errors="backslashreplace")


def uniqueness(index: StoredIndex) -> str:
    """What a unique index demands, in words."""
    *leading, last = index.paths
    return f"{last} is unique for each {' and '.join(leading)}" if leading else f"{last} is unique"


def explain(failure: Failure, schema: Schema, id_key: bytes | None = None) -> Error:
    """``id_key`` is the record that the script was working on."""
    name, read_id = schema.name, schema.fields["id"].type.unkey
    record = f"{name} {brief(read_id(id_key))}" if id_key else name
    match failure.name, failure.details:
        case "missing", _:
            return NotFound(f"There is no {record}.")
        case "taken", _:
            return Conflict(
                f"There is already {record}. Use put to replace it, or another id.", field="id", reason="id"
            )
        case "elsewhere", _:
            return Conflict(f"The id of {record} is taken. Use another.", field="id", reason="id")
        case "unmet", _:
            return Conflict(f"only_if is false for {record}, so it was not changed.", reason="only_if")
        case "duplicate", [position, owner]:
            index = next(index for index in schema.indexes if index.position == position)
            cause = f"{name} {brief(read_id(owner))} already has this value" if owner else "this value is taken"
            return Conflict(f"{uniqueness(index)}, and {cause}.", field=index.paths[-1], reason="unique")
        case "no_more_ids", _:
            return InvalidValue(f"{name} has an id so high that no automatic one can follow. Give the id.", field="id")
        case "too_large", _:
            return InvalidQuery("The records before this one are too large for one transaction to hold more. Split it.")
        case "too_long_for_json", [key]:
            return InvalidValue(
                f"{printable(key)} is, or would be, over {limits.JSON_RECORD_BYTES:,} bytes of JSON, so it cannot be "
                "written. Split it, or store the collection as hashes."
            )
        case "unreadable", [key, reason]:
            return InvalidValue(f"Cannot change {printable(key)} as it is. {reason.decode()} Replace it with put.")
        case "outside", _:
            return Forbidden(f"These values would put {record} outside the records that may be written here.")
        case "unkept", _ if schema.keep:
            field = schema.keep.field
            return InvalidValue(
                f"{field} needs a value: {name} keeps its records by it. Add it to the model.", field=field
            )
        case "wrong_type", [key, key_type]:
            return Conflict(
                f"The key {printable(key)} holds a {key_type.decode()}, not a record of {name}. "
                "Rename or delete that key, or use another id.",
                field="id",
                reason="id",
            )
        case "changed" | "drifted", _:
            return Conflict(f"Other clients kept changing {record}, so this change was not made. Try it again.")
        case "damaged", [key]:
            return IndexDamaged(
                f"The index of {name} is damaged: {printable(key)} is missing or was changed. The records are "
                f"intact. Rebuild it with `zpage check {name} --repair`."
            )
        case "denied", [commands]:
            return AccessDenied(
                f"This user may write {name}'s records but may not run {commands.decode()} on its index. "
                f"Allow it the keys zpage:* and the commands {_COMMANDS}."
            )
    return ServerError(f"{name}'s script failed with {failure.name}.")
