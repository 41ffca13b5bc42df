"""What ``q`` means in a collection with no ``Search`` field: each word is in a text, or begins a word of a tag."""

import operator
from collections.abc import Iterable
from functools import lru_cache, reduce
from typing import Any

from zpage import FieldDescription, InvalidQuery, Q
from zpage.http.collection.exposure import Resource
from zpage.indexes.text import folding
from zpage.lifecycle.stats import tag_sizes
from zpage.query.paging.page import Span
from zpage.query.search.highlights import find_literally
from zpage.values.fields import brief

#: Each word is a condition on each field.
_LONGEST_Q = 200
#: A tag's index is exact, so its values are read and compared here. With more than this, that would be slow.
MOST_TAG_VALUES = 10_000

_fold = lru_cache(50_000)(folding.fold)


def searchable(resource: Resource) -> list[FieldDescription]:
    return [field for field in resource.visible.values() if field.kind == "str" and field.lookups]


async def condition(resource: Resource, q: str) -> Q:
    if len(q.strip()) > _LONGEST_Q:
        raise InvalidQuery(f"q cannot take {brief(q)}: it should have at most {_LONGEST_Q} characters.")
    if not (fields := searchable(resource)):
        raise InvalidQuery(
            f"q has nothing to search in {resource.description.name}. Mark a field with zpage.Search or zpage.Text."
        )
    values = await _tag_values(resource, [field for field in fields if "contains" not in field.lookups])

    def mentions(field: FieldDescription, text: str) -> Q:
        if "contains" in field.lookups:
            return Q(**{resource.lookup(f"{field.name}__contains"): text})
        word = folding.fold(text)
        found = [it for it in values.get(field.name, ()) if word and _begins_a_word(word, _fold(it))]
        spellings = [text, text.lower(), text.upper(), text.capitalize(), text.title()]
        return Q(**{resource.lookup(f"{field.name}__in"): list(dict.fromkeys(found + spellings))})

    def anywhere(some: Iterable[FieldDescription], text: str) -> Q:
        return reduce(operator.or_, (mentions(field, text) for field in some), Q())

    words = q.split()
    each_word = Q(*(anywhere(fields, word) for word in dict.fromkeys(words)))
    # A value that has to be given whole, such as New York, equals none of its words.
    whole = [field for field in fields if "contains" not in field.lookups and field.name not in values]
    return each_word | anywhere(whole if len(words) > 1 else [], " ".join(words))


async def _tag_values(resource: Resource, fields: list[FieldDescription]) -> dict[str, Iterable[str]]:
    """The values that this client can see, of those fields that are tags and have few enough."""
    if not (tags := [field.name for field in fields if "Tag" in field.markers]):
        return {}
    collection = resource.collection
    sizes = await collection._driver.run(tag_sizes(collection._handle))
    few = [name for name in tags if name in sizes and sizes[name] <= MOST_TAG_VALUES]
    return {name: await collection.where().facets(name) for name in few}


def _begins_a_word(word: str, text: str) -> bool:
    """So ``male`` does not find ``female``. In a script with no spaces, a word may begin anywhere."""
    at = text.find(word)
    while at > 0 and text[at - 1].isalnum() and folding.words(text[at - 1]) and folding.words(word[0]):
        at = text.find(word, at + 1)
    return at >= 0


def highlights(resource: Resource, q: str, records: list[dict[str, Any]]) -> list[dict[str, list[Span]]]:
    """In the shape of a ranked search's."""
    return find_literally(q.split(), [field.name for field in searchable(resource)], records)
