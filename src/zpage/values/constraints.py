"""The choices and bounds of a field, in the form that the stored schema keeps for writers that have no model.

They are a tree of plain JSON. Each node is about one value, and has any of these keys:

    kind      the name of the value's type, or "list", "dict" or "object"
    choices   the values that it may have
    patterns  regular expressions, of which it has to match one
    items     the node for each item of a list, or each value of a dict
    members   by key, the nodes for an object's members

Bounds have Pydantic's own names, such as ``le`` and ``max_length``, and Pydantic checks them. None passes every node.
An empty node allows anything. One is stored only where a constraint has been lifted, so that an older model cannot
bring it back.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import reduce
from operator import itemgetter
from typing import Any, TypeAlias

from pydantic_core import CoreSchema, SchemaError, SchemaValidator, core_schema

from zpage.values import types

Constraints: TypeAlias = dict[str, Any]

_LENGTHS = ("min_length", "max_length")
_ORDER = ("ge", "gt", "le", "lt")
#: The bounds that each kind of value can have.
BOUNDS = {
    "int": (*_ORDER, "multiple_of"),
    "float": (*_ORDER, "multiple_of", "allow_inf_nan"),
    "decimal": (*_ORDER, "multiple_of", "max_digits", "decimal_places"),
    **dict.fromkeys(("date", "datetime"), _ORDER),
    **dict.fromkeys(("str", "bytes", "list", "dict"), _LENGTHS),
}
_STRUCTURE = ("kind", "items", "members")


@dataclass(frozen=True, eq=False)
class Constrained:
    """Goes in the ``Annotated[...]`` of a described field, so that declaring it again gives the same constraints."""

    constraints: Constraints


def widest(first: Constraints, second: Constraints) -> Constraints:
    """Allows all that either does. A part that only one of them knows of stays as it is."""
    kinds = {first.get("kind"), second.get("kind")}
    if kinds in ({"int", "float"}, {"int", "decimal"}):
        kinds.remove("int")
    both = {key: (first[key], second[key]) for key in first if key in second}
    listed: Constraints = {key: _union(*both[key]) for key in ("choices", "patterns") if key in both}
    if len(kinds) > 1 or None in kinds:
        return {"kind": "json", "choices": listed["choices"]} if "choices" in listed else {}
    kind = str(kinds.pop())
    wide: Constraints = {"kind": kind, **listed}
    for key in ("min_length", "max_length", "max_digits", "decimal_places", "allow_inf_nan"):
        if key in both:
            wide[key] = min(both[key]) if key == "min_length" else max(both[key])
    for keys, tightest, loosest in ((("ge", "gt"), max, min), (("lt", "le"), min, max)):
        sides = [[_placed(kind, key, node[key]) for key in keys if key in node] for node in (first, second)]
        if all(sides):
            *_, key, bound = loosest(map(tightest, sides), key=itemgetter(0, 1))
            wide[key] = bound
    if "multiple_of" in both:
        small, large = sorted(both["multiple_of"], key=lambda step: Decimal(str(step)))
        wide |= {} if Decimal(str(large)) % Decimal(str(small)) else {"multiple_of": small}
    if "items" in first or "items" in second:
        wide["items"] = reduce(widest, [it["items"] for it in (first, second) if "items" in it])
    if kind == "object":
        ours, theirs = first.get("members", {}), second.get("members", {})
        wide["members"] = ours | theirs | {key: widest(ours[key], theirs[key]) for key in ours if key in theirs}
    return wide


def _placed(kind: str, key: str, bound: Any) -> tuple[bytes, bool, str, Any]:
    """Sorts as the bound cuts a number line: ``gt`` and ``le`` cut just above their value, the others just below."""
    return types.TYPES[kind].key(_value(kind, bound)), key in ("gt", "le"), key, bound


def _union(first: list[Any], second: list[Any]) -> list[Any]:
    return list(dict.fromkeys(first + second))


def pruned(node: Constraints, stored: Constraints | None = None) -> Constraints | None:
    """Without the parts that constrain nothing, unless they take the place of ``stored`` ones."""
    kept, old = {key: it for key, it in node.items() if key not in _STRUCTURE}, stored or {}
    if "items" in node and (items := pruned(node["items"], old.get("items"))) is not None:
        kept["items"] = items
    members = {key: pruned(it, old.get("members", {}).get(key)) for key, it in node.get("members", {}).items()}
    if members := {key: it for key, it in members.items() if it is not None}:
        kept["members"] = members
    return {"kind": node["kind"], **kept} if kept else None if stored is None else {}


def as_kind(node: Constraints | None, kind: str) -> Constraints | None:
    """The constraints for a field of whole numbers, or of lists of them, once it is widened to ``kind``."""
    if node and "items" in node:
        return node | {"items": as_kind(node["items"], kind)}
    return node | {"kind": kind} if node and node["kind"] == "int" else node


def flattened(node: Constraints, place: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each choice and bound, with the keys that lead to it."""
    for key, it in node.items():
        if key == "members":
            for name, member in it.items():
                yield from flattened(member, (*place, key, name))
        elif key == "items":
            yield from flattened(it, (*place, key))
        elif key != "kind":
            yield (*place, key), set(it) if isinstance(it, list) else it


def whole_range(node: Constraints | None, limit: int) -> tuple[int, int] | None:
    """The lowest and highest valid whole number within ``limit`` of 0, if a range says it all."""
    bounds = {key: it for key, it in (node or {}).items() if key != "kind"}
    if any(key not in _ORDER or type(it) is not int for key, it in bounds.items()):
        return None
    lowest = max(-limit, bounds.get("ge", -limit), bounds.get("gt", -limit - 1) + 1)
    return lowest, min(limit, bounds.get("le", limit), bounds.get("lt", limit + 1) - 1)


def validator(node: Constraints) -> SchemaValidator:
    """A validator for a list of values."""
    return SchemaValidator(core_schema.list_schema(_schema(node)))


def _schema(node: Constraints) -> CoreSchema:
    kind = node.get("kind", "json")
    schema: Any = {"type": "any" if kind == "json" else kind}
    for key in node.keys() & BOUNDS.get(kind, ()):
        schema[key] = _value(kind, node[key]) if key in (*_ORDER, "multiple_of") else node[key]
    if "items" in node:
        schema["items_schema" if kind == "list" else "values_schema"] = _schema(node["items"])
    if kind == "object":
        members = {key: core_schema.typed_dict_field(_schema(it)) for key, it in node["members"].items()}
        schema = core_schema.typed_dict_schema(members, total=False)
    steps = [schema]
    if "patterns" in node:
        error: dict[str, Any] = {
            "custom_error_type": "string_pattern_mismatch",
            "custom_error_context": {"pattern": "|".join(node["patterns"])},
        }
        steps.append(core_schema.union_schema(list(map(_matching, node["patterns"])), **error))
    if "choices" in node:
        steps.append(core_schema.literal_schema([_value(kind, it) for it in node["choices"]]))
    return core_schema.nullable_schema(core_schema.chain_schema(steps))


def _matching(pattern: str) -> CoreSchema:
    """Pydantic's own engine takes linear time. A model that looks around in a pattern has chosen Python's instead."""
    try:
        SchemaValidator(schema := core_schema.str_schema(pattern=pattern))
    except SchemaError:
        return core_schema.str_schema(pattern=re.compile(pattern))
    return schema


def _value(kind: str, stored: Any) -> Any:
    return types.TYPES[kind].coerce(stored)
