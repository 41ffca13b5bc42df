"""The plan node that tests a row against a search, by the text in its entry."""

from dataclasses import dataclass

from zpage.indexes.nodes import Leaf

#: By a search index's position, what to look for in its analysed text. Any one of them will do.
Needles = dict[int, list[str]]


@dataclass
class Matching(Leaf):
    """Postings find a search's matches. This is for checking phrases, and rows that may have changed since."""

    needed: list[Needles]
    unwanted: list[Needles]

    op, folder, effort, needs_recheck = "matching", "search", 5, True
