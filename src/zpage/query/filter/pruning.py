"""Cuts a plan's long lists down to the values of a few rows, so that testing those rows sends only those values.

The client does not know a row's values in advance. So a script that meets one which the pruned plan does not cover
fails with "uncovered", and is sent again once the plan covers it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from zpage.indexes.nodes import AnyKey, Branch, Node

#: The lists on one index are sent whole up to this weight.
_MOST_WEIGHT = 500
#: Rows whose values keep changing could fail without end.
_MOST_ROUNDS = 4


@dataclass
class Pruned(Node):
    """``plan`` is right only for the rows that have none but the ``covered`` keys, which go by position."""

    plan: Node
    covered: dict[int, list[bytes]]

    op = "pruned"


class Pruner:
    def __init__(self, whole: Node) -> None:
        lists = {id(leaf): leaf for leaf in whole.leaves() if isinstance(leaf, AnyKey)}
        weights: dict[int, int] = {}
        for node in lists.values():
            weights[node.position] = weights.get(node.position, 0) + node.weight()
        self._whole, self._rounds = whole, 0
        self._covered: dict[int, set[bytes]] = {at: set() for at, total in weights.items() if total > _MOST_WEIGHT}
        self._keys: dict[int, frozenset[bytes]] = {}

    def plan(self) -> Node:
        if not self._covered or self._rounds > _MOST_ROUNDS:
            return self._whole
        return Pruned(self._cut(self._whole), {position: list(keys) for position, keys in self._covered.items()})

    def cover(self, uncovered: Sequence[Any]) -> None:
        """Takes positions and keys in turn."""
        self._rounds += 1
        for position, key in zip(uncovered[::2], uncovered[1::2], strict=True):
            self._covered[position].add(key)

    def forget(self) -> None:
        """Starts again, for other rows."""
        self._rounds = 0
        for keys in self._covered.values():
            keys.clear()

    def _cut(self, plan: Node) -> Node:
        if isinstance(plan, Branch):
            return replace(plan, children=tuple(map(self._cut, plan.children)))
        if isinstance(plan, AnyKey) and plan.position in self._covered:
            if id(plan) not in self._keys:
                self._keys[id(plan)] = frozenset(plan.keys)
            return replace(plan, keys=tuple(self._keys[id(plan)] & self._covered[plan.position]))
        return plan
