"""Each column's type, settled from all of its cells."""

import csv
import io
import json
import re
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

import zpage
from tests.files.conftest import exactly
from zpage.files import Dialect, cells


def column(*cells, delimiter=",", **others):
    text = io.StringIO()
    rows = zip(range(1, len(cells) + 1), cells, *others.values(), strict=True)
    csv.writer(text, delimiter=delimiter).writerows([["id", "x", *others], *rows])
    return text.getvalue()


def values(records):
    return repr([record["x"] for record in records])


JANUARY = [date(2024, 1, 31), date(2024, 1, 2)]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "-2", "", "NA", " 3 "], [1, -2, None, None, 3]),
        (["9223372036854775807", "9007199254740993"], [2**63 - 1, 2**53 + 1]),
        (["1", "2.5", "1e-05", "1.5E3", ".5", "-inf", "NaN"], [1.0, 2.5, 1e-05, 1500.0, 0.5, float("-inf"), None]),
        (["1012.5", "1e3"], [1012.5, 1000.0]),
        (["0.30000000000000004"], [0.1 + 0.2]),
        (["9007199254740993", "0.5"], [Decimal(2**53 + 1), Decimal("0.5")]),
        (["1234567890.123456789"], [Decimal("1234567890.123456789")]),
        (["1,234,567", "12", "１２", "−5", "(45)", "45-", "+7"], [1234567, 12, 12, -5, -45, -45, 7]),
        (["1,234.5", "1\xa0234.5", "1'234.5"], [1234.5] * 3),
        (["TRUE", "false", "True"], [True, False, True]),
        (["2024-01-31", "2024-01-02"], JANUARY),
        (["31/01/2024", "02/01/2024"], JANUARY),
        (["1/31/2024", "1/2/2024"], JANUARY),
        (["31.01.2024", "2.1.2024"], JANUARY),
        (["2024/01/31", "2024/1/2"], JANUARY),
        (["2024年1月31日", "2024年1月2日"], JANUARY),
        (["31 Jan 2024", "2 Jan 2024"], JANUARY),
        (["January 31, 2024", "January 2, 2024"], JANUARY),
        (["2024-01-31 10:30", "2024-01-02"], [datetime(2024, 1, 31, 10, 30), datetime(2024, 1, 2)]),
        (["1/31/2024 1:05 PM", "1/2/2024 12:00:01 AM"], [datetime(2024, 1, 31, 13, 5), datetime(2024, 1, 2, 0, 0, 1)]),
        (["2024-01-31T10:30:00Z", "2024-01-31 10:30:00 UTC"], [datetime(2024, 1, 31, 10, 30, tzinfo=UTC)] * 2),
        (['["a","b"]', "[]"], [["a", "b"], []]),
        (['{"a": 1}', '[1, "b"]'], [{"a": 1}, [1, "b"]]),
        (["'=1+1", "'007", "'", "'Tis", "'80s"], ["=1+1", "007", "", "'Tis", "'80s"]),
    ],
)
def test_spellings(load, cells, expected):
    assert values(load(column(*cells))) == repr(expected)


@pytest.mark.parametrize(
    "cells",
    [
        ["007", "123"],
        ["12345678901234567890123", "1"],
        ["+8613800138000", "13800138000"],
        ["+44", "+1"],
        ["(212)", "(646)"],
        ["12e3", "5"],
        ["1_000", "2"],
        ["1.2.3", "1.2.4"],
        ["192.168.100.101", "10.20.30.100"],
        ["123 456 789"],
        ["2024-02-30"],
        ["2024-01-31T10:30:00.123456789"],
        ["2024-01-31T10:30:00Z", "2024-01-31T10:30:00"],
        ["31/01/2024", "01/31/2024"],
        ["NA", "DE", "None", "-"],
        ["yes", "no"],
        ["[draft]", " padded "],
    ],
)
def test_what_would_lose_something_stays_as_typed(load, cells):
    assert values(load(column(*cells))) == repr(cells)
    assert values(load(column(*cells, delimiter=";"), into="semicolons")) == repr(cells)


@pytest.mark.parametrize(("last", "kind"), [("1.5", float), ("x", str), ("007", str), ("NA", int)])
def test_the_last_row_counts(load, last, kind):
    records = load(column(*map(str, range(5000)), last), options={"tag": ["id"]})
    assert (len(records), type(records[7]["x"])) == (5001, kind)


@pytest.mark.parametrize(
    ("text", "message", "remedy", "expected"),
    [
        (column("01/02/2024"), "--date-format '%d/%m/%Y'", {"date_formats": ["%d/%m/%Y"]}, [date(2024, 2, 1)]),
        (column("1/3/24"), "'%m/%d/%y'", {"date_formats": ["%m/%d/%y"]}, [date(2024, 1, 3)]),
        (column("99/12/31"), "two-digit year.*'%y/%m/%d'", {"date_formats": ["%y/%m/%d"]}, [date(1999, 12, 31)]),
        (column("30/3/12"), "first or last.*'%d/%m/%y'", {"date_formats": ["%d/%m/%y"]}, [date(2012, 3, 30)]),
        (column("1/31/68"), "2068 or 1968", {"date_formats": ["%m/%d/%y"]}, [date(2068, 1, 31)]),
        (column("1,234", "5678"), "--decimal", {"decimal": ","}, [1.234, 5678.0]),
        (column("1,234"), "--decimal", {"decimal": "."}, [1234]),
        (column("1,234"), "--decimal", {"decimal": ","}, [1.234]),
        (column("1.234", delimiter=";"), "--decimal", {"decimal": ","}, [1234]),
        (column("1.234.567"), "a code, or a number", {"decimal": ","}, [1234567]),
        (column("1,2"), "fraction or a list", {"decimal": ","}, [1.2]),
        (column("1,2"), "--type 'x=str'", {"options": {"types": {"x": "str"}}}, ["1,2"]),
    ],
)
def test_an_ambiguous_column_asks(load, text, message, remedy, expected):
    with pytest.raises(zpage.InvalidValue, match=f"line 2, column 'x': .*{message}"):
        load(text)
    assert values(load(text, **remedy)) == repr(expected)


def test_other_columns_settle_an_ambiguity(load):
    assert load(column("01/02/2024", y=["31/01/2024"]))[0]["x"] == date(2024, 2, 1)
    assert load(column("1,234", y=["0.5"]), into="point")[0]["x"] == 1234
    assert load(column("1,234", y=["0,5"], delimiter=";"), into="comma")[0]["x"] == 1.234


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", column("1.234", "5"), "'1.234' may be a fraction"),
        ("a.csv", column("1,234", delimiter=";"), "'1,234' may be a fraction"),
        ("a.csv", column("1.234", y=["0.5"]), "'1.234' is not a valid int"),
        ("a.csv", column("1,234", y=["0,5"], delimiter=";"), "'1,234' is not a valid int"),
        ("a.jsonl", '{"x": 1.234}', "'1.234' may be a fraction"),
    ],
)
def test_a_fraction_in_a_whole_field_is_not_taken_for_thousands(db, load, name, text, message):
    db.collection("data", {"x": int})
    with pytest.raises(zpage.InvalidValue, match=message):
        load(text, name)
    assert values(load(column("1.234", y=["0,5"], delimiter=";"))) == "[1234]"


def test_a_number_too_large_for_a_float_is_not_infinity(load):
    with pytest.raises(zpage.InvalidValue, match="'1e999' is not a valid float"):
        load(column("1e999"), options={"types": {"x": "float"}})


def test_trimming_comes_before_the_types(load):
    assert values(load(column("1", "  ", " NA ", " 2"), trim=True)) == "[1, None, None, 2]"
    assert values(load('{"x": " =a "}\n{"x": " 12"}', "a.jsonl", into="json", trim=True)) == "['=a', '12']"


@pytest.mark.parametrize(
    ("cells", "expected", "remark"),
    [
        (["12.50", "100.00", "0.10"], [Decimal("12.50"), Decimal("100.00"), Decimal("0.10")], None),
        (["2.1", "2.10"], [Decimal("2.1"), Decimal("2.10")], None),
        (["1,234.50", "(3.20)"], [Decimal("1234.50"), Decimal("-3.20")], None),
        (["0.5", "1.0"], [0.5, 1.0], None),
        (["6,718", "512"], [6718, 512], "'6,718' in column 'x' as thousands"),
        (["3/30/12", "4/1/99"], [date(2012, 3, 30), date(1999, 4, 1)], "as 2012-03-30. Two-digit years"),
        (["3/30/12 10:15"], [datetime(2012, 3, 30, 10, 15)], "from 1969 to 2068"),
        (["5-Mar-12"], [date(2012, 3, 5)], "from 1969 to 2068"),
        (["Jan 1 2000", "Feb 1 2000"], [date(2000, 1, 1), date(2000, 2, 1)], None),
        (["Sat Jan 1 2000"], [date(2000, 1, 1)], None),
        (["Sat, 01 Jan 2000 10:00:00 GMT"], [datetime(2000, 1, 1, 10, tzinfo=UTC)], None),
        (["true", "false", "true", "maybe"], ["true", "false", "true", "maybe"], "line 5 has 'maybe'"),
        (["5 kg", "7 kg"], ["5 kg", "7 kg"], r"carry a unit\.$"),
    ],
)
def test_a_column_reads_as_it_was_meant(load, cells, expected, remark):
    assert exactly({"x": record["x"]} for record in load(column(*cells))) == exactly({"x": it} for it in expected)
    assert [bool(re.search(remark, note)) for note in load.last.notes] == ([True] if remark else [])


def test_a_quoted_marker_is_text_unless_missing_numbers_are_quoted_too(load):
    from_r = '"code","name","n"\n"NA","Namibia",3\n"AQ","Antarctica",NA\n'
    assert [(it["code"], it["n"]) for it in load(from_r)] == [("NA", 3), ("AQ", None)]
    all_quoted = '"code","note","n"\n"NA","say ""NA"", then stop","3"\n"AQ","a,""NA""","NA"\n'
    assert [list(it.values())[1:] for it in load(all_quoted, into="all")] == [
        ["NA", 'say "NA", then stop', 3],
        ["AQ", 'a,"NA"', None],
    ]
    assert [it["code"] for it in load(all_quoted.replace("AQ", "Antarctica"), into="names")] == [None, "Antarctica"]
    assert "Read 'NA' as missing in column 'code'" in load.last.notes[0]


@pytest.mark.parametrize(("given", "expected"), [(True, True), ("2024-01-31", date(2024, 1, 31)), (7, 7)])
def test_an_empty_json_string_is_a_gap_among_typed_values(load, given, expected):
    assert [it["x"] for it in load(json.dumps([{"x": given}, {"x": ""}]), "a.json")] == [expected, None]


def test_decimals_in_json_strings_are_pointed_out(load):
    load('{"x": "1.10", "y": 1.10}', "a.jsonl", into="json")
    assert load.last.notes == ["Read the strings in column 'x' as decimals. --type 'x=str' keeps them text."]


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.jsonl", '{"x": {"a": [%s]}}'), ("a.json", '[{"x": {"a": [%s]}}]'), ("a.csv", 'x\n"{""a"": [%s]}"')],
)
def test_a_fraction_inside_json_keeps_its_digits(load, name, text):
    numbers = "0.10, 0.10000000000000001, -122.419415499999999, 1.234567890123456789012, 1e-400"
    assert load(text % numbers, name)[0]["x"] == {"a": [0.1, 0.1, -122.4194155, "1.234567890123456789012", "1E-400"]}


def test_text_that_starts_with_digits_costs_no_date_parsing(load):
    parsed = cells._strptime.cache_info()
    load("".join(json.dumps({"x": f"{n} Main St", "y": f"555-01{n}-22"}) + "\n" for n in range(100)), "a.jsonl")
    assert cells._strptime.cache_info() == parsed


def test_na_in_text_is_missing_only_if_the_file_uses_it_so(load):
    assert values(load(column("NA", "Bonn", y=["NA", "1"]))) == repr([None, "Bonn"])
    assert values(load(column("NA", "DE", y=["NA", "1"]), into="codes")) == repr(["NA", "DE"])
    assert values(load(column("NA", "DE", y=["", "1"]), into="countries")) == repr(["NA", "DE"])
    assert "--null 'NA'" in load.last.notes[0]
    assert values(load(column("NA", "?", y=["?", "1"]), into="told", null=["?"])) == repr(["NA", None])


@pytest.mark.parametrize(
    ("kind", "cells", "expected"),
    [
        ("str", ["1", "2"], ["1", "2"]),
        ("int", ["007", "2.0", "1 000"], [7, 2, 1000]),
        ("float", ["$1,234.50", "$-2"], [1234.5, -2.0]),
        ("decimal", ["19.90", "5"], [Decimal("19.90"), Decimal(5)]),
        ("bool", ["yes", "N", "1"], [True, False, True]),
        ("date", ["45322"], [date(2024, 1, 31)]),
        ("date", ["2024-01-31 00:00:00", "2024-01-02"], JANUARY),
        ("bytes", ["+/8=", "-_8="], [b"\xfb\xff"] * 2),
        ("list", ["[1, 2]", "[]"], [[1, 2], []]),
        ("list", ["a, b", '["c,d"]'], [["a", "b"], ["c,d"]]),
    ],
)
def test_a_given_type(load, kind, cells, expected):
    assert values(load(column(*cells), options={"types": {"x": kind}})) == repr(expected)


@pytest.mark.parametrize(
    ("cells", "note"),
    [
        (["1", "2", "#DIV/0!"], "line 4 has '#DIV/0!'"),
        (["$5", "$6.50"], "carry a unit"),
        ([" Oslo ", "Oslo"], "--trim"),
    ],
)
def test_a_near_miss_is_pointed_out(load, cells, note):
    assert values(load(column(*cells))) == repr(cells)
    assert note in " ".join(load.last.notes)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (["5", "", None, "NA", "true", "=1", "'5"], None),
        ([2**70, None], None),
        ([1, 2.5, "n/a"], [1.0, 2.5, None]),
        ([0.5, "Infinity"], [0.5, float("inf")]),
        (["19.90", "5"], [Decimal("19.90"), Decimal(5)]),
        (["2024-01-31"], [date(2024, 1, 31)]),
        ([1, "a"], ["1", "a"]),
        ([[1, 2], []], None),
        ([[2**53 + 1, 0.5]], None),
        ([{"a": [0.1, None]}, [{}]], None),
    ],
)
@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_json_keeps_its_own_types(load, name, given, expected):
    text = "\n".join(json.dumps({"x": value}) for value in given)
    assert values(load(text, name)) == repr(expected or given)


def test_a_key_may_first_appear_late(load):
    records = load('{"a": 1}\n' * 5000 + '{"b": true}\n', "a.jsonl", options={"tag": ["b"]})
    assert records[0] == {"id": 1, "a": 1, "b": None}
    assert records[-1] == {"id": 5001, "a": None, "b": True}


def test_nan_in_json_lines_is_a_gap(load):
    assert values(load('{"x": "a"}\n{"x": NaN}', "a.jsonl")) == "['a', None]"


def test_an_empty_string_is_an_empty_list(load):
    assert values(load('{"x": ""}\n{"x": "a,b"}', "a.jsonl", options={"types": {"x": "list"}})) == "[[], ['a', 'b']]"


def test_a_first_row_with_an_id_is_not_a_row_of_units(load):
    assert values(load(column("unknown", "1", "2", y=["unknown", "3", "4"]))) == "['unknown', '1', '2']"


def test_a_format_of_digits_alone_needs_them_all(load):
    [record] = load(column("240131", year=["2013"]), date_formats=["%y%m%d"])
    assert (record["x"], record["year"]) == (date(2024, 1, 31), 2013)


@pytest.mark.parametrize(
    ("dialect", "message"),
    [
        ({"date_formats": ["%d/%m"]}, "no year"),
        ({"date_formats": ["%d/%Q"]}, "Cannot read the date format"),
        ({"encoding": "undefined"}, "Unknown encoding"),
        ({"encoding": "hex"}, "Unknown encoding"),
        ({"encoding": "utf-9"}, "Unknown encoding"),
        ({"header": 10**30}, "counts from 1"),
    ],
)
def test_a_dialect_that_cannot_be_meant(dialect, message):
    with pytest.raises(zpage.InvalidQuery, match=message):
        Dialect(**dialect)


@pytest.mark.parametrize("decimal", [None, ","])
def test_a_json_field_takes_each_value_as_it_is(load, decimal):
    given = ['"quoted"', '{"a": 1}\n', " [1]", "[1]", "[x]", "1,5", "1e1000", "true", 1.5, 1e-07, True, [1], {"a": 0.5}]
    text = "\n".join(json.dumps({"x": value}) for value in given)
    assert values(load(text, "a.jsonl", options={"types": {"x": "json"}}, decimal=decimal)) == repr(given)
