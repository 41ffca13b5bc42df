import hashlib
import unicodedata
from typing import Annotated

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import zpage
from zpage.indexes.text import characters
from zpage.indexes.text.folding import fold, unspaced_runs, words

ALIKE = [
    ("Nora's", "Nora’s", "Noraʼs", "Nora´s", "NORA＇S"),
    ('"a-b"', "“a–b”", "„a—b“", "«a\u2011b»"),
    ("Fahrradweg", "Fahr\u00adrad\u00adweg", "\ufeffFahr\u200brad\u2060weg\u200e"),
    ("oeuvre aero thordur", "Œuvre Ærø Þórður"),
    ("isik istanbul", "Işık İstanbul", "IŞIK İSTANBUL"),
    ("viet dong kasa", "Việt Đồng Ƙasa", "Vie\u0323\u0302t đo\u0302\u0300ng ƙasa"),
    ("Καφές φίλτρου", "ΚΑΦΕΣ ΦΙΛΤΡΟΥ"),
    ("ωδη προιον", "ᾠδή προϊόν"),
    ("елка замок україна", "Ёлка за\u0301мок Украї\u0301на"),
    ("ինչու եւ", "Ինչո՞ւ և"),
    ("საქართველო", "საქართველო".upper()),
    ("שלום", "שָׁלוֹם"),
    ('צה"ל', "צה״ל"),
    ("احمد", "أَحْمَد", "احـــمد"),
    ("مدرسة", "مدرسه"),
    ("كتاب علي", "کتاب علی"),
    ("میخواهم", "می\u200cخواهم"),
    ("2024", "٢٠٢٤", "۲۰۲۴", "२०२४", "๒๐๒๔", "၂၀၂၄", "２０２４"),
    ("जरा हंसी", "ज\u093cरा हँसी", "\u095bरा हंसी"),
    ("അവ\u0d7b", "അവ\u0d28\u0d4d\u200d"),
    ("হঠা\u09ce", "হঠা\u09a4\u09cd\u200d"),
    ("น\u0e49\u0e33", "น\u0e4d\u0e49\u0e32", "น\u0e49\u0e4d\u0e32"),
    ("ນ\u0ec9\u0eb3", "ນ\u0ecd\u0ec9\u0eb2"),
    ("ភាសាខ្មែរ", "ភាសា\u200bខ្មែរ"),
    ("\u1026", "\u1025\u102e"),
    ("ሰላም ዓለም", "ሰላም፡ዓለም"),
    ("부산", unicodedata.normalize("NFD", "부산")),
    ("ガス·10~20", "ｶﾞｽ･10～20", "ガス・10〜20"),
    ("葛人", "葛\U000e0100\u2f08"),
    ("长江西", "\u2ed3江\u2ec4"),
    ("\u0906म \u0914र", "\u0905\u093eम \u0905\u093e\u0948र"),
    ("❤👍", "❤\ufe0f👍🏽"),
]
APART = [
    *[("мой", "мои"), ("ї", "і"), ("ў", "у"), ("ѓ", "г"), ("が", "か"), ("は", "ぱ"), ("가", "각"), ("큐", "ㅋㅠ")],
    *[("किताब", "कताब"), ("दिन", "दीन"), ("ป่า", "ป้า"), ("کی", "کے"), ("അവ\u0d7b", "അവ\u0d28\u0d4d"), ("≠", "=")],
]

#: Each is one character as a reader sees it: a base, and the marks that belong to it.
GRAPHEMES = st.one_of(
    st.builds(
        str.__add__,
        st.sampled_from("aÉßİæǆﬁᾳΣρеёиійїեւשأیەकനতนນかｶ가ㅋㅠ각葛👍™1’"),
        st.text(
            "\u0300\u0301\u0306\u0308\u0323\u0345\u034f\u05b8\u0654\u093c\u0d4d\u0e38\u0e49\u0e4d\u3099\u200d",
            max_size=4,
        ),
    ),
    st.characters(categories=["Lu", "Ll", "Lt", "N", "P", "S", "Z"]),
    st.sampled_from(["\u00ad", "\u200b", "👩\u200d💻", "ｶﾞ", "น้ำ", "ㅏ", "ㄳ"]),
)
TEXTS = st.lists(GRAPHEMES | st.characters(categories=["L", "M", "Cf"])).map("".join)


@pytest.mark.parametrize("spellings", ALIKE)
def test_spellings_of_one_text_fold_alike(spellings):
    assert len({fold(each) for each in spellings}) == 1


@pytest.mark.parametrize(("one", "other"), APART)
def test_different_words_stay_apart(one, other):
    assert fold(one) != fold(other)


@pytest.mark.parametrize(
    ("text", "spaced", "unspaced"),
    [
        ("C++11, C#/F♯ and C", ["c++", "11", "c#", "f#", "and", "c"], []),
        ("a+b, A+ #tag Notepad++", ["a", "b", "a+", "tag", "notepad"], []),
        ("用C++写 부산에서", ["c++"], ["用", "写", "부산에서"]),
        ("Acme™ l’été", ["acme", "l", "ete"], ["™"]),
        ("pink\U0001fa77 \U00031350", ["pink"], ["\U0001fa77", "\U00031350"]),
    ],
)
def test_cutting_into_words(text, spaced, unspaced):
    assert (words(fold(text)), unspaced_runs(fold(text))) == (spaced, unspaced)


@given(TEXTS)
@example("і\u0300\u0308\u0301")
@example("\u0e4d\u0301\u0e4d\u0e49")
def test_folding_twice_changes_nothing(text):
    assert fold(fold(text)) == fold(text)


@given(TEXTS.filter(lambda text: not any(map(characters.is_newer, text))))
def test_canonically_equivalent_texts_fold_alike(text):
    assert fold(unicodedata.normalize("NFD", text)) == fold(unicodedata.normalize("NFC", text)) == fold(text)


@given(*[st.lists(GRAPHEMES, max_size=4).map("".join)] * 3)
def test_a_piece_of_a_text_is_found_in_it(before, piece, after):
    assert fold(piece) in fold(before + piece + after)
    assert fold(piece + after).startswith(fold(piece))


def test_characters_newer_than_unicode_14_are_left_alone():
    # Later versions give these a lower case, a compatibility form, a value, a composition and a combining class.
    for text in ["\ua7cb", "\U0001e030", "\U00011f51", "\U000105d2\u0307", "\u4e00\u0301\U00010efd"]:
        assert fold(text) == text


def test_every_python_version_folds_and_cuts_alike():
    """A change of this digest is a change of the stored format."""
    codes = [*range(0x3500), *range(0xA000, 0xAD00), *range(0xF900, 0x12000), *range(0x1CC00, 0x1FC00)]
    folded = fold(" ".join(map(chr, codes)))
    digest = hashlib.sha256("\n".join([folded, *words(folded), *unspaced_runs(folded)]).encode()).hexdigest()
    assert digest[:16] == "53786cefaa18556e"


def test_lookups_find_what_a_reader_expects(db):
    titles = ["Nora’s Bakery", "Nora's Garage", "Καφές φίλτρου", "ΚΑΦΕΣ ΦΙΛΤΡΟΥ", "Fahr\u00adrad\u00adweg"]
    titles += ["C++ tutor", "C# tutor", "Vitamin C", "부산에서 만나요", "부산 여행"]
    things = db.collection("thing", {"title": Annotated[str, zpage.Text]})
    things.add_many({"title": title} for title in titles)
    cases = {"nora's": [0, 1], "Nora’s": [0, 1], "καφές": [2, 3], "fahrradweg": [4], "c++": [5], "부산": [8, 9]}
    for lookup in ("contains", "startswith", "words"):
        for needle, expected in cases.items():
            found = things.where(**{f"title__{lookup}": needle})
            assert sorted(titles.index(each["title"]) for each in found) == expected, (lookup, needle)
