"""Reads what was typed into a search box. Quotes and a leading minus are the only syntax, and any text is valid."""

import re
from dataclasses import dataclass, field
from itertools import pairwise, product
from typing import NamedTuple

from zpage.indexes.search import analysis
from zpage.indexes.search.analysis import PAIRED, WHOLE, is_run, is_wordlike, joins
from zpage.indexes.text import folding
from zpage.query.search import SearchRequest

#: A quote with no partner is only punctuation, and so is an inch mark.
_PIECE = re.compile(r'((?<!\S)-(?=[\w"]))?(?:(?<!\d)"([^"]*)"|([^\s"]+))')
#: Folding would turn these into a minus.
_LONG_DASH = re.compile("[\u2012-\u2015]")
#: An apostrophe before an ending that is no word by itself.
_APOSTROPHE = re.compile(r"(?<=[a-z])'(?=(?:s|t|d|m|ll|re|ve)\b)")
_NAME_AND_NUMBER = re.compile(r"([a-z]{2,})([0-9]+)|([0-9]+)([a-z]{2,})")
_LETTERS_FOR_ONE_TYPO, _LETTERS_FOR_TWO = 5, 9
_SYLLABLE = re.compile("(?:[zcs]h|[b-df-hj-np-tw-z])?[aeiouv]{1,3}(?:(?:ng|n|r)(?![aeiouv]))?")
#: How long the words in a run of pinyin are. One syllable would match nearly anything, so only these may stand alone.
_WORD_SYLLABLES, _PARTICLES = (2, 3, 4), ("de", "le", "he", "zai", "shi")


class SearchWord(NamedTuple):
    """A term that adds to the score (see analysis.py), and what else may stand for it."""

    term: str
    has_forms: bool = False
    #: Whether it may be pinyin, or two short words.
    has_spellings: bool = False
    typos: int = 0
    is_prefix: bool = False

    def halves(self) -> list[str]:
        """The pairs of short words that it may be written as."""
        cuts = range(max(1, len(self.term) - PAIRED), min(len(self.term), PAIRED + 1)) if self.has_spellings else ()
        return [f"{self.term[:at]} {self.term[at:]}" for at in cuts if joins(self.term[:at], self.term[at:])]


class Phrase(NamedTuple):
    #: Its tokens, with spaces between them.
    text: str
    #: A row that has the phrase has all of these. If there is only one, the reverse is true as well.
    words: tuple[SearchWord, ...]


@dataclass
class Parsed:
    #: Those outside quotes.
    words: list[SearchWord] = field(default_factory=list)
    #: A row has all the words if it has at least one word of each of these lists.
    clauses: list[list[SearchWord]] = field(default_factory=list)
    phrases: list[Phrase] = field(default_factory=list)
    excluded: list[Phrase] = field(default_factory=list)

    @property
    def scored(self) -> list[SearchWord]:
        return list(dict.fromkeys([*self.words, *(word for phrase in self.phrases for word in phrase.words)]))


def parse(request: SearchRequest, is_chinese: bool) -> Parsed:
    parsed, stretches = Parsed(), [list[str]()]
    for minus, quoted, bare in _PIECE.findall(folding.fold(_LONG_DASH.sub(" ", request.text))):
        tokens = analysis.tokens(quoted or _APOSTROPHE.sub("", bare))
        if bare and not minus:
            stretches[-1] += tokens
        elif tokens:
            is_word = bare and len(tokens) == 1 and not is_run(tokens[0])
            words = [SearchWord(tokens[0], True, True)] if is_word else [it for each in tokens for it in _literal(each)]
            (parsed.excluded if minus else parsed.phrases).append(Phrase(" ".join(tokens), tuple(words)))
            if bare and len(tokens) == 2 and joins(*tokens):
                parsed.excluded.append(Phrase("".join(tokens), (SearchWord("".join(tokens), True, True),)))
            stretches.append([])
    has_typos, has_prefix = request.typos is not False, request.prefix is not False
    for tokens in stretches:
        _add_tokens(parsed, tokens, has_typos, has_prefix and tokens is stretches[-1], is_chinese)
    parsed.words = list(dict.fromkeys(parsed.words))
    parsed.phrases, parsed.excluded = list(dict.fromkeys(parsed.phrases)), list(dict.fromkeys(parsed.excluded))
    parsed.clauses = list(map(list, dict.fromkeys(map(tuple, parsed.clauses))))
    return parsed


def _literal(token: str) -> list[SearchWord]:
    return (
        [SearchWord(left + right) for left, right in pairwise(token)]
        if is_run(token) and token[1:]
        else [SearchWord(token)]
    )


def _add_tokens(parsed: Parsed, tokens: list[str], has_typos: bool, ends_in_prefix: bool, is_chinese: bool) -> None:
    # Neighbours may be one word in the text, as "wi fi" is in "wifi".
    compounds = [
        [SearchWord(left + right, True, True)] if joins(left, right) else [] for left, right in pairwise(tokens)
    ]
    compounds = [[], *compounds, []]
    for place, token in enumerate(tokens):
        if is_run(token):
            parsed.words += _literal(token)
            (_add_chinese if is_chinese else _add_run)(parsed, token)
        else:
            typos = (len(token) >= _LETTERS_FOR_ONE_TYPO) + (len(token) >= _LETTERS_FOR_TWO)
            is_prefix = ends_in_prefix and place == len(tokens) - 1
            word = SearchWord(token, True, True, typos if has_typos and is_wordlike(token) else 0, is_prefix)
            for parts in (is_chinese and _pinyin_words(token)) or _name_and_number(token) or [[]]:
                parsed.clauses.append([word, *compounds[place], *compounds[place + 1], *parts])
                parsed.words += parsed.clauses[-1]


def _name_and_number(token: str) -> list[list[SearchWord]]:
    """The two words that the text may have for "iphone15" or "128gb"."""
    found = _NAME_AND_NUMBER.fullmatch(token)
    return [[SearchWord(part, has_spellings=True)] for part in found.groups() if part] if found else []


def _pinyin_words(token: str) -> list[list[SearchWord]]:
    """Reads a token as the pinyin of several words. For each syllable, returns the possible words that cover it."""
    syllables = _SYLLABLE.findall(token)
    if len(syllables) < 4 or "".join(syllables) != token:
        return []
    covering: list[list[SearchWord]] = [
        [SearchWord(it, has_spellings=True)] if it in _PARTICLES else [] for it in syllables
    ]
    for start, size in product(range(len(syllables)), _WORD_SYLLABLES):
        if start + size <= len(syllables) and size < len(syllables):
            for words in covering[start : start + size]:
                words.append(SearchWord("".join(syllables[start : start + size]), has_spellings=True))
    return covering


def _add_run(parsed: Parsed, run: str) -> None:
    """With no word list, each character has to stand beside one of its two neighbours."""
    pairs = _literal(run)
    parsed.clauses += [pairs[max(0, place - 1) : place + 1] for place in range(len(run))]


def _add_chinese(parsed: Parsed, run: str) -> None:
    """Each word has to be there, and scores more where the text has it as a word too."""
    start = 0
    for size in map(len, analysis.chinese_words(analysis.simplified(run))):
        word, start = run[start : start + size], start + size
        parsed.clauses += [[pair] for pair in _literal(word)]
        parsed.words.append(SearchWord(WHOLE + word if size > 1 else word))
