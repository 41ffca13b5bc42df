"""Plans, which are the nested tuples that lua/index/filter.lua evaluates, and how they combine."""

from typing import Any, TypeAlias

Plan: TypeAlias = tuple[Any, ...]
EVERYTHING: Plan = ("and",)
NOTHING: Plan = ("or",)
BYTES_PER_VALUE = 200
#: Lua stops at the first condition that leaves only a few rows, so the quick and narrow ones go first.
_EFFORT = {"terms": 0, "word": 0, "span": 1, "same": 1, "among": 0, "contains": 3, "or": 4, "not": 5}


def negate(plan: Plan) -> Plan:
    if plan in (EVERYTHING, NOTHING):
        return NOTHING if plan == EVERYTHING else EVERYTHING
    return plan[1] if plan[0] == "not" else ("not", plan)


def all_of(plans: list[Plan]) -> Plan:
    """Their intersection, with the ranges on each field merged into one."""
    if len(plans) == 1:
        return plans[0]
    children: list[Plan] = []
    spans: dict[int, Plan] = {}
    for child in _flattened("and", plans):
        if child == NOTHING:
            return NOTHING
        if child[0] != "span":
            children.append(child)
        elif other := spans.get(child[1]):
            highs = [high for high in (child[3], other[3]) if high]
            spans[child[1]] = ("span", child[1], max(child[2], other[2]), min(highs, default=False))
        else:
            spans[child[1]] = child
    children += spans.values()
    children.sort(key=_effort)
    return children[0] if len(children) == 1 else ("and", *children)


def any_of(plans: list[Plan]) -> Plan:
    """Their union, with the equalities on each field merged into one list."""
    children: list[Plan] = []
    lists: dict[tuple[str, int], dict[bytes, None]] = {}
    for child in _flattened("or", plans):
        if child == EVERYTHING:
            return EVERYTHING
        if child[0] in ("terms", "among"):
            lists.setdefault(child[:2], {}).update(dict.fromkeys(child[2]))
        else:
            children.append(child)
    children += [(*where, tuple(keys)) for where, keys in lists.items()]
    return children[0] if len(children) == 1 else ("or", *children)


def lists_in(plan: Plan) -> list[Plan]:
    """Its "terms" and "among" nodes."""
    if plan[0] in ("and", "or", "not"):
        return [node for child in plan[1:] for node in lists_in(child)]
    return [plan] if plan[0] in ("terms", "among") else []


def weight(plan: Plan) -> int:
    """What it costs a script to be sent the plan, counted in short values."""
    if plan[0] in ("and", "or", "not"):
        return sum(map(weight, plan[1:]))
    if plan[0] in ("terms", "among"):
        return len(plan[2]) + sum(map(len, plan[2])) // BYTES_PER_VALUE
    return 1 + len(plan[2]) // BYTES_PER_VALUE


def _flattened(operator: str, plans: list[Plan]) -> list[Plan]:
    return [child for plan in plans for child in (plan[1:] if plan[0] == operator else [plan])]


def _effort(plan: Plan) -> int:
    return _EFFORT["or"] if plan[0] in ("terms", "among") and len(plan[2]) > 100 else _EFFORT.get(plan[0], 4)
