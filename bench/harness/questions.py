"""What the search suite asks, and the right answers."""

import random
import string
from collections import defaultdict
from itertools import product
from typing import NamedTuple

from bench.harness.data import SEED
from bench.harness.prose import SECTIONS, distinct

# A language model wrote these, one for each topic, without seeing the articles. The topics are Reuters' own labels.
TOPIC_QUESTIONS = {
    "acq": "Which companies have agreed to buy another firm or to merge with one of their rivals?",
    "alum": "Why are aluminium smelters being closed or reopened, and how much can they produce?",
    "bop": "How large was the deficit on the current account of the balance of payments last year?",
    "cocoa": "Will the countries that grow cocoa and those that consume it agree on rules for a buffer stock?",
    "coffee": "What happened to prices after the talks on export quotas for coffee growers broke down?",
    "copper": "Is there any news about mines that are raising or cutting their output of copper?",
    "corn": "How much maize or corn have American farmers sold to buyers in other countries?",
    "cotton": "What is the outlook for the cotton harvest, and how much of it will the mills use?",
    "cpi": "By how much did the prices that consumers pay go up compared with the month before?",
    "crude": "Are the members of OPEC keeping to their limits on how many barrels they pump each day?",
    "dlr": "What have officials said about whether the dollar has fallen far enough against other currencies?",
    "earn": "Which companies reported that their profits for the quarter were higher than a year earlier?",
    "gnp": "How fast do forecasters expect the economy as a whole to grow over the coming year?",
    "gold": "Where have mining companies found new deposits of gold, and how many ounces do they hold?",
    "interest": "Which banks have raised or lowered the rates that they charge for lending to their best customers?",
    "ipi": "Did the output of factories and the rest of industry rise or fall in the latest month?",
    "iron-steel": "What is being done about steel makers that are losing money and closing their plants?",
    "jobs": "How many people are out of work, and is the rate of unemployment getting better or worse?",
    "livestock": "What are the problems facing farmers who raise cattle and pigs for their meat?",
    "money-fx": "When did central banks step into the foreign exchange markets to keep currencies stable?",
    "money-supply": "Is the supply of money growing faster than the target that the central bank has set?",
    "nat-gas": "Who is drilling for natural gas or building pipelines to carry it to customers?",
    "reserves": "How much did the country's holdings of gold and foreign currency reserves change last month?",
    "rubber": "Have producers and consumers managed to negotiate a new pact on the price of natural rubber?",
    "ship": "Why are ships being delayed in ports, and are the seamen or the dockers on strike?",
    "soybean": "How big will the crop of soybeans be this season, and who is going to import it?",
    "sugar": "How much white sugar did the European Community allow traders to export at its weekly tender?",
    "trade": "Will the United States retaliate against Japan for its surplus and for keeping its markets closed?",
    "veg-oil": "Who objects to the proposed tax on vegetable oils and fats, and what would it do to palm oil?",
    "wheat": "Has the Soviet Union been offered subsidies to persuade it to buy more wheat?",
}


class Query(NamedTuple):
    words: tuple
    section: str | None

    def __str__(self):
        return " ".join(self.words) + (f" in {self.section}" if self.section else "")


def with_typo(language, title, draw):
    """The title with one slip in its longest word: a letter dropped, added, changed, or swapped with the next."""
    word = max(filter(str.isalpha, language.words(title)), key=len)
    at = draw.randrange(1, len(word) - 1)
    before, letter, after = word[:at], word[at], word[at + 1 :]
    other = draw.choice(string.ascii_lowercase.replace(letter, ""))
    slips = [after, other + letter + after, other + after, after[0] + letter + after[1:]]
    return title.replace(word, before + draw.choice([slip for slip in slips if slip != letter + after]), 1)


def short_queries(language, plain_words, rows, each):
    """``each`` queries of one, two and three words, with and without a filter. No two share a word.

    A query's words come from one record, so it has a match. A third of the queries take its commonest words.
    """
    draw = random.Random(SEED)
    used, queries = set(), []
    for turn, length, filtered in product(range(each), [1, 2, 3], [False, True]):
        stems = ()
        while len(stems) < length:
            row = draw.choice(rows)
            free = [w for w in language.words(row["text"]) if w in plain_words and language.stem(w) not in used]
            draw.shuffle(free)
            words = (free if turn % 3 else sorted(distinct(free), key=plain_words.get, reverse=True))[:length]
            stems = set(map(language.stem, words))
        used |= stems
        queries.append(Query(tuple(words), row["section"] if filtered else None))
    return queries


def matches(language, rows, queries):
    """``{query: ids}`` in plain Python: the records that have a form of every word."""
    wanted = {language.stem(word) for query in queries for word in query.words}
    vocabulary = {word for sentence in language.sentences for word in language.words(sentence)}
    forms = {word for word in vocabulary if language.stem(word) in wanted}
    having, sections = defaultdict(set), {section: set() for section in SECTIONS}
    for row in rows:
        sections[row["section"]].add(row["id"])
        for word in language.present(forms, row["text"]):
            having[language.stem(word)].add(row["id"])
    found = {query: set.intersection(*(having[language.stem(word)] for word in query.words)) for query in queries}
    return {query: ids & sections[query.section] if query.section else ids for query, ids in found.items()}
