"""The right answers, in plain Python over a dict of records. It shares no code with zpage."""

import operator
import re
import unicodedata
from collections import Counter
from functools import cmp_to_key, reduce

import zpage

COMPARISONS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}
UNSPACED = "\u0e00-\u0e7f\u3041-\u30fa\u30fc\u4e00-\u9fff\U0001f300-\U0001faff"


def fold(text):
    kept = ""
    for character in unicodedata.normalize("NFKD", unicodedata.normalize("NFKC", text).casefold()):
        is_accent = "\u0300" <= character <= "\u036f" and "LATIN" in unicodedata.name(kept[-1:] or " ", "")
        kept += "" if is_accent else character
    return unicodedata.normalize("NFC", kept)


def spaced_words(folded):
    letters = (it if unicodedata.category(it)[0] in "LMN" else " " for it in re.sub(f"[{UNSPACED}]", " ", folded))
    return set("".join(letters).split())


def has_words(text, needle):
    words, runs = spaced_words(needle), re.findall(f"[{UNSPACED}]+", needle)
    return words <= spaced_words(text) and all(run in text for run in (runs if words or runs else needle.split()))


def value_at(record, path):
    """A field's value. A path such as ``place.city`` has one too, or a list of them if there is a list on its way."""
    name, *keys = path.split(".")
    value = record[name]
    for key in keys:
        if isinstance(value, list):
            value = [item[key] for item in value if item.get(key) is not None] or None
        else:
            value = (value or {}).get(key)
    return value


def holds(record, name, wanted):
    field, _, lookup = name.partition("__")
    value = value_at(record, field)
    values = value if isinstance(value, list) else [value]
    if lookup == "isnull":
        return (value is None) == wanted
    if lookup in ("", "in"):
        return any(each in values for each in (wanted if lookup else [wanted]))
    if lookup == "all":
        return all(each in values for each in wanted)
    if value is None:
        return False
    if lookup in COMPARISONS:
        return COMPARISONS[lookup](value, wanted)
    test = {"startswith": str.startswith, "contains": operator.contains, "words": has_words}[lookup]
    return test(fold(value), fold(wanted))


def matches(record, tree):
    """A tree is ("and", tree...), ("or", tree...), ("not", tree) or (lookup, value)."""
    head, *rest = tree
    if head in ("and", "or"):
        return (all if head == "and" else any)(matches(record, child) for child in rest)
    return not matches(record, rest[0]) if head == "not" else holds(record, head, rest[0])


def to_q(tree):
    head, *rest = tree
    if head in ("and", "or"):
        return reduce(operator.and_ if head == "and" else operator.or_, map(to_q, rest), zpage.Q())
    return ~to_q(rest[0]) if head == "not" else zpage.Q(**{head.replace(".", "__"): rest[0]})


def select(records, tree, order=(), folded=()):
    """The matching records in order. ``folded`` names the fields that sort by their folded form."""
    order = [*order, "-id" if order and order[-1].startswith("-") else "id"]

    def compare(left, right):
        for spec in order:
            ours, theirs = value_at(left, spec.lstrip("-")), value_at(right, spec.lstrip("-"))
            if ours is None or theirs is None:
                difference = (ours is None) - (theirs is None)
            else:
                ours, theirs = map(fold, (ours, theirs)) if spec.lstrip("-") in folded else (ours, theirs)
                difference = ((ours > theirs) - (ours < theirs)) * (-1 if spec.startswith("-") else 1)
            if difference:
                return difference
        return 0

    return sorted((record for record in records if matches(record, tree)), key=cmp_to_key(compare))


def facets(records, field):
    values = (value for record in records if (value := value_at(record, field)) is not None)
    return Counter(each for value in values for each in (set(value) if isinstance(value, list) else [value]))
