"""The nodes of a plan, and how they combine. A plan is its top node.

Each kind of index adds the leaf nodes that it answers. A script gets a node as a table of its fields, with ``op``
and ``kind`` to say which function takes it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

#: Sending this many bytes costs a script about as much as one more short value.
BYTES_PER_VALUE = 200
_MANY_KEYS = 100


@dataclass
class Node:
    op: ClassVar[str]
    #: The folder of the Lua that answers it, for a leaf.
    folder: ClassVar[str | None] = None
    #: From 0 to 5. A script stops at the first condition that leaves only a few rows, so the quick ones go first.
    effort: ClassVar[int] = 4

    def as_request(self) -> dict[str, Any]:
        return {"op": self.op, "kind": self.folder, **self.__dict__}

    def leaves(self) -> Iterator[Leaf]:
        return iter(())

    def weight(self) -> int:
        """What it costs a script to be sent the node, counted in short values."""
        return 1


@dataclass
class Leaf(Node):
    """A condition that one index answers."""

    position: int

    #: The operator under which several of these on one index become one, by ``merge``.
    merges_under: ClassVar[str | None] = None
    #: Whether the index only gives candidates, which are then tested one by one.
    needs_recheck: ClassVar[bool] = False

    @classmethod
    def merge(cls, nodes: Sequence[Self]) -> Self:
        raise NotImplementedError

    def leaves(self) -> Iterator[Leaf]:
        yield self


@dataclass
class AnyKey(Leaf):
    """The row has one of these keys."""

    keys: tuple[bytes, ...]

    effort = 0
    merges_under = "or"
    #: The greatest ``weight`` that is sent to one script.
    weight_per_step: ClassVar[int]

    @classmethod
    def of(cls, position: int, keys: Sequence[bytes]) -> Node:
        return cls(position, tuple(dict.fromkeys(keys))) if keys else NOTHING

    @classmethod
    def merge(cls, nodes: Sequence[Self]) -> Self:
        return cls(nodes[0].position, tuple(dict.fromkeys(key for node in nodes for key in node.keys)))

    def weight(self) -> int:
        return len(self.keys) + sum(map(len, self.keys)) // BYTES_PER_VALUE


@dataclass
class Branch(Node):
    children: tuple[Node, ...]

    def leaves(self) -> Iterator[Leaf]:
        for child in self.children:
            yield from child.leaves()

    def weight(self) -> int:
        return sum([child.weight() for child in self.children])


class And(Branch):
    op = "and"


class Or(Branch):
    op = "or"


class Not(Branch):
    """Has one child."""

    op, effort = "not", 5


@dataclass
class Unfit(Node):
    """The row's record has a value that one of these indexes cannot hold."""

    positions: tuple[int, ...]

    op, effort = "unfit", 0


EVERYTHING, NOTHING = And(()), Or(())


def negate(plan: Node) -> Node:
    if plan in (EVERYTHING, NOTHING):
        return NOTHING if plan == EVERYTHING else EVERYTHING
    return plan.children[0] if isinstance(plan, Not) else Not((plan,))


def all_of(plans: list[Node]) -> Node:
    return _combine(And, plans, NOTHING)


def any_of(plans: list[Node]) -> Node:
    return _combine(Or, plans, EVERYTHING)


def _combine(branch: type[Branch], plans: list[Node], decisive: Branch) -> Node:
    if len(plans) == 1:
        return plans[0]
    children: list[Node] = []
    alike: dict[tuple[type[Leaf], int], list[Leaf]] = {}
    for plan in plans:
        for child in plan.children if isinstance(plan, branch) else (plan,):
            if isinstance(child, Leaf) and child.merges_under == branch.op:
                alike.setdefault((type(child), child.position), []).append(child)
            elif child == decisive:
                return decisive
            else:
                children.append(child)
    children += [nodes[0].merge(nodes) if len(nodes) > 1 else nodes[0] for nodes in alike.values()]
    children.sort(key=_effort)
    return children[0] if len(children) == 1 else branch(tuple(children))


def _effort(node: Node) -> int:
    return Or.effort if isinstance(node, AnyKey) and len(node.keys) > _MANY_KEYS else node.effort
