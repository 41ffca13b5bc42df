"""Carries the nested fields that a model does not know from a stored JSON value into the one that replaces it."""

from collections import defaultdict, deque
from typing import Any

#: How many places an item that was edited may also have moved, among the other edited ones.
_REACH = 50


def carry_over(stored: Any, seen: Any, new: Any) -> Any:
    """``new``, with the fields of ``stored`` that are not in ``seen``, which is what the model reads of it."""
    if stored == [] and new == seen:  # which may be PHP's empty object
        return stored
    if all(isinstance(it, dict) for it in (stored, seen, new)):
        merged = {key: carry_over(stored.get(key), seen.get(key), value) for key, value in new.items()}
        # A default that stood in for a null, and was left as it is.
        merged |= {key: None for key in stored.keys() & new.keys() if stored[key] is None and new[key] == seen.get(key)}
        if seen.keys() <= new.keys() or new.keys() <= seen.keys():  # or else it is another model of a union
            merged |= {key: value for key, value in stored.items() if key not in seen and key not in new}
        if list(seen) == list(new):
            merged = {key: merged[key] for key in stored if key in merged} | merged
        return merged
    if all(isinstance(it, list) for it in (stored, seen, new)) and stored != seen:
        is_in_order = len(stored) == len(seen) and all(map(_is_part, seen, stored))  # a set may not be
        sources = dict(enumerate(range(len(seen)))) if is_in_order else _pair(stored, seen)
        origins = {at: was for at, was in _pair(seen, new).items() if was in sources}
        return [
            carry_over(stored[sources[origins[at]]], seen[origins[at]], item) if at in origins else item
            for at, item in enumerate(new)
        ]
    is_untouched = stored is not None and type(new) is type(seen) and new == seen
    return stored if is_untouched and not isinstance(new, dict | list) else new


def _is_part(seen: Any, stored: Any) -> bool:
    if not (isinstance(seen, dict) and isinstance(stored, dict)):
        return True
    return all(stored.get(key, it) == it for key, it in seen.items() if not isinstance(it, dict | list))


def _pair(old: list[Any], new: list[Any]) -> dict[int, int]:
    """For each new item, the place of the old one that it came from: the same by id or by value, or the most alike."""
    places: dict[str, deque[int]] = defaultdict(deque)
    for was, item in enumerate(old):
        places[_identity(item)].append(was)
    pairs = {at: same.popleft() for at, item in enumerate(new) if (same := places.get(_identity(item)))}
    spare = sorted(was for same in places.values() for was in same)
    edited = [at for at in range(len(new)) if at not in pairs]
    candidates = [
        (-likeness, abs(at - was), at, was)
        for n, at in enumerate(edited)
        for was in spare[max(0, n - _REACH) : n + _REACH]
        if (likeness := _likeness(old[was], new[at]))
    ]
    taken = set()
    for _, _, at, was in sorted(candidates):
        if at not in pairs and was not in taken:
            pairs[at] = was
            taken.add(was)
    return pairs


def _identity(item: Any) -> str:
    return repr(item["id"] if isinstance(item, dict) and item.get("id") is not None else item)


def _likeness(old: Any, new: Any) -> int:
    """How many values the two share. Items with different ids share none."""
    if isinstance(old, list) and isinstance(new, list):
        return sum(map(_likeness, old, new))
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return int(old == new)
    if old.get("id") not in (None, new.get("id")):
        return 0
    return sum(_likeness(old[key], new[key]) for key in old.keys() & new.keys())
