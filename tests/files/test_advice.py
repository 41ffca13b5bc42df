"""A flag that a message advises must work, and lose nothing."""

from datetime import date

import pytest

import zpage


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("name,note\nann,hi\nbob,a,b,c,d\ncy,yo\n", "data.csv"),
        ("name,note\nann,hi\ncy,yo\nbob,a,b,c,d\n", "data.csv"),
        ('[["name","note"],["ann","hi"],["bob","a","b","c","d"],["cy","yo"]]', "data.json"),
    ],
)
def test_a_row_with_many_stray_cells_is_not_taken_for_the_header(load, content, name):
    with pytest.raises(zpage.InvalidValue, match="--header 1 or"):
        load(content, name, ragged=True)
    assert sorted(record["name"] for record in load(content, name, ragged=True, header=1)) == ["ann", "bob", "cy"]


def test_ragged_is_advised_with_the_header_that_was_found(load):
    content = "name,note\nann,hi\ndi,yo\nbob,a,b,c,d\ncy,a,b,c,d\n"
    with pytest.raises(zpage.InvalidValue, match="--ragged --header 1"):
        load(content)
    assert [record["name"] for record in load(content, ragged=True, header=1)] == ["ann", "di", "bob", "cy"]


def test_a_title_above_ragged_rows_is_still_skipped(load):
    assert [record["a"] for record in load("Report,2024\na,b,c,d\n1,2,3\n4,5,6,7\n", ragged=True)] == [1, 4]


def test_a_quoted_marker_after_a_space_is_text(load):
    assert [record["code"] for record in load('n, code, v\n1, "NA", 3\n2, "AQ", NA\n')] == ["NA", "AQ"]


def test_a_list_of_lists_in_a_file_of_lines(load):
    with pytest.raises(zpage.InvalidValue, match="--input-format json"):
        load('[["a","b"],[1,2]]\n', "data.jsonl")
    assert load('[["a","b"],[1,2]]\n', "data.jsonl", format="json") == [{"id": 1, "a": 1, "b": 2}]


def test_unique_values_that_differ_only_as_text(load):
    with pytest.raises(zpage.Conflict, match="--type 'section=str'"):
        load("section\n2.1\n2.10\n", options={"unique": ["section"]})
    assert len(load("section\n2.1\n2.10\n", options={"unique": ["section"], "types": {"section": "str"}})) == 2


def test_a_gap_that_null_leaves_out_is_named(load):
    load("a,v\nx,3\ny,-\n", null=["NA"])
    assert load.last.notes == [
        "Column 'v' is text, because line 3 has '-'. To make it int, correct that, or pass --null or --skip."
    ]


def test_mixed_currencies_keep_their_signs(load):
    load("a,b\n$5,$1\n€6,$2\n")
    assert ["--type" in note for note in load.last.notes] == [False, True]


def test_a_short_year_may_come_first(load):
    with pytest.raises(zpage.InvalidValue, match="--date-format '%y/%m/%d'"):
        load("d\n24/01/31\n24/02/15\n")
    assert load("d\n24/01/31\n", into="other", date_formats=["%y/%m/%d"])[0]["d"] == date(2024, 1, 31)
