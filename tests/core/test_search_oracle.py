"""Search against a plain Python scorer, which follows docs/search.md and shares no code with it."""

import math
from collections import Counter
from functools import cache
from itertools import pairwise
from typing import Annotated

import pytest
import Stemmer
from hypothesis import given, settings
from hypothesis import strategies as st
from rapidfuzz.distance import OSA

import zpage

WEIGHTS = {"name": 3, "about": 1}
FIELDS = {name: Annotated[str | None, zpage.Search(weight=weight)] for name, weight in WEIGHTS.items()}
FIELDS |= {"tenant": Annotated[int, zpage.Tag], "stock": Annotated[int, zpage.Sort]}
WORDS = ["red", "run", "runs", "running", "runner", "shoe", "shoes", "shore", "short", "wi", "fi", "wifi"]
WORDS += ["12345", "12346", "international", "数据库", "数据", "据", "查询"]
TYPED = [*WORDS, "sho", "r", "runing", "shoes", "intrenatoinal", "123", "absent", "数据库查询"]

stem = cache(Stemmer.Stemmer("english").stemWord)


def is_run(word):
    return not word.isascii()


def pairs(word):
    return [left + right for left, right in pairwise(word)] if is_run(word) and word[1:] else [word]


@cache
def terms(text):
    tokens = (text or "").split()
    found = Counter(part for token in tokens for part in (list(token) if is_run(token) else [token]))
    found.update(pair for token in tokens if is_run(token) and token[1:] for pair in pairs(token))
    found.update(f"{a} {b}" for a, b in pairwise(tokens) if len(a) <= 2 and len(b) <= 2 and (a + b).isascii())
    return found


def length(text):
    return sum(len(token) if is_run(token) else 1 for token in (text or "").split())


@cache
def distance(word, term):
    """0 as typed, 1 another form, 2 a guess, 3 no match. A word is its text, and what it allows besides."""
    text, *allows = word
    if term == text:
        return 0
    if " " in term:
        return 2 if "forms" in allows and term.replace(" ", "") == text else 3
    if "forms" in allows and stem(term) == stem(text):
        return 1
    typos = (len(text) >= 5) + (len(text) >= 9) if "typos" in allows and (text + term).isalpha() else 0
    return 2 if ("prefix" in allows and term.startswith(text)) or OSA.distance(text, term) <= typos else 3


@cache
def times(word, text, within):
    return sum(min(count, 31) for term, count in terms(text).items() if distance(word, term) <= within)


def has(record, word, within=2):
    return any(times(word, record[name], within) for name in WEIGHTS)


def has_phrase(record, phrase):
    padded = " " * (not is_run(phrase[0])) + " ".join(phrase) + " " * (not is_run(phrase[-1]))
    return any(padded in f" {record[name] or ''} " for name in WEIGHTS)


def read(loose, typos, prefix):
    """The words that score, and the groups of which "all" needs one each."""
    words, groups = [], []
    for at, text in enumerate(loose):
        if is_run(text):
            own = [(pair,) for pair in pairs(text)]
            words, groups = words + own, groups + [own[max(0, n - 1) : n + 1] for n in range(len(text))]
            continue
        allows = ["forms", *["typos"] * typos, *["prefix"] * (prefix and at == len(loose) - 1)]
        neighbours = [(a, b) for a, b in pairwise(loose[max(0, at - 1) : at + 2]) if (a + b).isascii()]
        groups.append([(text, *allows), *((a + b, "forms") for a, b in neighbours if not (a[-1] + b[0]).isdigit())])
        words += groups[-1]
    return words, groups


def search(scope, allowed, loose, phrase, excluded, match, typos, prefix):
    """Each match's score by its id, and whether the matches need all the words or any."""
    words, groups = read(loose, typos, prefix)

    def has_all(record):
        has_words = all(any(has(record, word) for word in group) for group in groups)
        return has_words and (not phrase or has_phrase(record, phrase))

    match = match or ("all" if not groups or any(map(has_all, scope)) else "any")
    allowed = [it for it in allowed if not phrase or has_phrase(it, phrase)]
    if excluded:
        allowed = [it for it in allowed if not (has_phrase(it, [excluded]) or has(it, (excluded, "forms")))]
    with_any = [it for it in allowed if phrase or not words or any(has(it, word) for word in words)]
    matches = with_any if match == "any" else list(filter(has_all, allowed))

    lengths = {name: [size for it in scope if (size := length(it[name]))] or [1] for name in WEIGHTS}
    means = {name: sum(sizes) / len(sizes) for name, sizes in lengths.items()}
    scores = {it["id"]: 0 for it in matches}
    for word in {*words, *((pair,) for text in phrase for pair in pairs(text))}:
        for within, share in enumerate([0.3, 0.3, 0.4]):
            frequency = sum(has(it, word, within) for it in scope)
            rarity = math.log(1 + (len(scope) - frequency + 0.5) / (frequency + 0.5))
            for it in matches:
                count = sum(
                    weight * times(word, it[name], within) / (0.25 + 0.75 * length(it[name]) / means[name])
                    for name, weight in WEIGHTS.items()
                )
                scores[it["id"]] += share * rarity * count * 2.2 / (count + 1.2)
    return scores, match


def chain(scope, allowed, searches):
    """Of several searches, each of which a match needs."""
    found = [search(scope, allowed, *parts, *options) for _, parts, options in searches]
    ids = set.intersection(*(set(scores) for scores, _ in found))
    match = "any" if any(match == "any" for _, match in found) else "all"
    return {id: sum(scores[id] for scores, _ in found) for id in ids}, match


def ask(query, searches):
    for text, _, options in searches:
        query = query.search(text, *options)
    return query


def some_text(rng):
    words = rng.choices(WORDS[: rng.choice([2, 9, 99])], k=rng.choice([0, 1, 1, 2, 3, 6]))
    return rng.choice([None, *[" ".join(words)] * 20, "red " * 40])


def change(rng, collections, records):
    for _ in range(3):
        ids, action = rng.sample(range(1, 160), rng.choice([1, 3, 70])), rng.choice(["put", "put", "delete", "update"])
        if action == "put":
            values = {"tenant": lambda rng: rng.randrange(2), "stock": lambda rng: rng.randrange(4)}
            values |= dict.fromkeys(WEIGHTS, some_text)
            records |= {id: {"id": id} | {name: draw(rng) for name, draw in values.items()} for id in ids}
            for things in collections:
                things.put_many(records[id] for id in ids)
        elif action == "delete":
            for things in collections:
                things.where(id__in=ids).delete()
            for id in ids:
                records.pop(id, None)
        for id in [id for id in ids[:3] if action == "update" and id in records]:
            records[id] |= {"about": some_text(rng)}
            for things in collections:
                things.update(id, about=records[id]["about"])


def some_search(rng):
    loose, phrase = (
        rng.choices(TYPED, k=rng.choice([0, 1, 1, 2, 3])),
        rng.choices(WORDS, k=rng.choice([0] * 6 + [1, 2])),
    )
    excluded = rng.choice(WORDS) if rng.random() < 0.25 else None
    text = " ".join([*[f'"{" ".join(phrase)}"'] * bool(phrase), *[f"-{excluded}"] * bool(excluded), *loose])
    options = rng.choice([None, None, "all", "any"]), rng.random() < 0.8, rng.random() < 0.8
    return text, (loose, phrase, excluded), options


def compare(rng, collections, records):
    searches = [some_search(rng) for _ in range(rng.choice([1, 1, 2]))]
    has_words = any(loose or phrase for _, (loose, phrase, _), _ in searches)
    tenant, least = rng.choice([None, None, 1]), rng.choice([0, 0, 2])
    scope = [it for it in records.values() if tenant in (None, it["tenant"])]
    allowed = [it for it in scope if it["stock"] >= least]
    expected, match = chain(scope, allowed, searches)

    size, sample = rng.choice([1, 5, 20]), rng.randrange(1, 160)
    number, wholes = rng.randint(1, len(expected) // size + 1), []
    for things in collections:
        things = things if tenant is None else things.within(tenant=tenant)
        query = ask(things.where(stock__gte=least) if least else things.where(), searches)
        whole = query.page(1, 200)
        ids = [it["id"] for it in whole.items]
        assert dict(zip(ids, whole.scores, strict=True)) == pytest.approx(expected), searches
        assert whole.match == match
        assert whole.items == [records[id] for _, id in sorted(zip((-it for it in whole.scores), ids, strict=True))]
        assert all(whole.highlights) or not has_words
        page = query.page(number, size)
        following = query.after(page.next_cursor, size)
        assert (page.total, page.items + following.items) == (len(ids), whole.items[page.offset :][: 2 * size])
        assert query.rank(sample) == (ids.index(sample) + 1 if sample in ids else None)
        assert query.facets("stock") == Counter(it["stock"] for it in whole.items)
        by_stock = sorted(whole.items, key=lambda it: (it["stock"], it["id"]))
        assert query.order_by("stock").page(number, size).items == by_stock[page.offset :][:size]
        wholes.append(whole)
    assert wholes[0] == wholes[-1]

    if rng.random() < 0.1:
        strict = [(text, parts, (match or "all", *rest)) for text, parts, (match, *rest) in searches]
        expected, _ = chain(scope, allowed, strict)
        for things in collections:
            things = things if tenant is None else things.within(tenant=tenant)
            assert ask(things.where(stock__gte=least), searches).delete() == len(expected)
        for id in expected:
            del records[id]


def run(databases, seed):
    collections, records = [db.collection("thing", FIELDS) for db in databases], {}
    try:
        for _ in range(3):
            change(seed, collections, records)
            for _ in range(4):
                compare(seed, collections, records)
        assert [things.check().problems for things in collections] == [[]] * len(collections)
    finally:
        for db in databases:
            db.drop("thing")


SEEDS = st.randoms(use_true_random=True)


@settings(max_examples=settings().max_examples * 4 // 5)
@given(SEEDS)
def test_one_server(db, small_leaves, seed):
    run([db], seed)


@pytest.mark.thorough
@settings(max_examples=settings().max_examples // 6)
@given(SEEDS)
def test_a_cluster_gives_the_scores_and_order_of_one_server(db, cluster, small_leaves, seed):
    with zpage.connect(cluster.url) as spread:
        run([db, spread], seed)
