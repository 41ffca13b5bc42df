"""Every kind of index, and which of them serve each purpose."""

from zpage.indexes.compound import CompoundIndex, UniqueCompoundIndex
from zpage.indexes.geo import GeoIndex
from zpage.indexes.kind import IndexKind, Marker
from zpage.indexes.order import SortIndex
from zpage.indexes.search import SearchIndex
from zpage.indexes.tag import TagIndex, UniqueIndex
from zpage.indexes.text import FoldedIndex, GramIndex

#: Of those that answer a lookup, the earliest is preferred.
_ALL: list[IndexKind] = [
    TagIndex(),
    UniqueIndex(),
    SortIndex(),
    FoldedIndex(),
    GramIndex(),
    SearchIndex(),
    GeoIndex(),
]

Kinds = tuple[IndexKind, ...]

#: No marker makes a compound index, and none answers a lookup by itself.
KINDS = {kind.name: kind for kind in [*_ALL, CompoundIndex(), UniqueCompoundIndex()]}
MADE_BY: dict[Marker, Kinds] = {kind.marker: tuple(it for it in _ALL if it.marker == kind.marker) for kind in _ALL}
ANSWERED_BY: dict[str, Kinds] = {
    lookup: tuple(it for it in _ALL if lookup in it.lookups) for kind in _ALL for lookup in kind.lookups
}
SORTED_BY: Kinds = tuple(sorted((kind for kind in _ALL if kind.sorts), key=lambda kind: -kind.sorts))
MEASURED_BY: Kinds = tuple(kind for kind in _ALL if kind.measured_like)
COUNTED_BY: Kinds = tuple(sorted((kind for kind in _ALL if kind.counts), key=lambda kind: -kind.counts))
#: The order of a field's own values, which the id has and ``Keep`` needs.
SORT = KINDS["sort"]
SEARCH = KINDS["search"]


def made_by(marker: Marker) -> Kinds:
    """The kinds that a marker makes. Unlike those in ``MADE_BY``, they have the marker's settings."""
    return tuple(kind.declared_by(marker) for kind in _ALL if kind.marker.name == marker.name)
