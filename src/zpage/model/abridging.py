"""Cuts a plan's long lists down to the values of a few rows, so that testing those rows sends only those values."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any

from zpage.model.logic import Plan, lists_in, weight

#: The lists on one index are sent whole up to this weight.
_MOST_WEIGHT = 500
#: Rows whose values keep changing could ask for rulings without end.
_MOST_ROUNDS = 4


class Abridged:
    """A script that meets values with no ruling fails with them, and is sent again after ``rule``."""

    def __init__(self, whole: Plan) -> None:
        weights: Counter[int] = Counter()
        for node in lists_in(whole):
            weights[node[1]] += weight(node)
        self._whole, self._rounds = whole, 0
        self._ruled: dict[int, set[bytes]] = {at: set() for at, total in weights.items() if total > _MOST_WEIGHT}
        lists = {id(node): node[2] for node in lists_in(whole)}
        self._keys = cache(lambda node_id: frozenset(lists[node_id]))

    def plan(self) -> Plan:
        if not self._ruled or self._rounds > _MOST_ROUNDS:
            return self._whole
        return ("abridged", self._cut(self._whole), [(position, list(keys)) for position, keys in self._ruled.items()])

    def rule(self, unruled: Sequence[Any]) -> None:
        """Takes positions and keys in turn."""
        self._rounds += 1
        for position, key in zip(unruled[::2], unruled[1::2], strict=True):
            self._ruled[position].add(key)

    def forget(self) -> None:
        """Starts again, for other rows."""
        self._rounds = 0
        for keys in self._ruled.values():
            keys.clear()

    def _cut(self, plan: Plan) -> Plan:
        if plan[0] in ("and", "or", "not"):
            return (plan[0], *map(self._cut, plan[1:]))
        if plan[0] in ("terms", "among") and plan[1] in self._ruled:
            return (*plan[:2], tuple(self._keys(id(plan)) & self._ruled[plan[1]]))
        return plan
