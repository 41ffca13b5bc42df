"""However the same table is saved, it gives the same records."""

import bz2
import gzip
import io
import json
import lzma
import os
import re
import zipfile
from datetime import date, datetime
from functools import reduce

import openpyxl
import pytest

import zpage
from tests.files.conftest import exactly
from zpage.files import import_file

CLEAN = """\
id,name,zip,price,born
1,Ada Lovelace,007,1234.5,1990-01-15
2,陈波,10001,,1985-12-03
3,Cy,02134,-0.25,2001-07-22
"""
RECORDS = [
    {"id": 1, "name": "Ada Lovelace", "zip": "007", "price": 1234.5, "born": date(1990, 1, 15)},
    {"id": 2, "name": "陈波", "zip": "10001", "price": None, "born": date(1985, 12, 3)},
    {"id": 3, "name": "Cy", "zip": "02134", "price": -0.25, "born": date(2001, 7, 22)},
]
JSON = json.dumps(RECORDS, default=str, indent=2)
READABLE_JSON = json.dumps(RECORDS, default=str, ensure_ascii=False)
JSONL = "".join(json.dumps(record, default=str) + "\n" for record in RECORDS)
GRID = [list(RECORDS[0]), *(list(record.values()) for record in RECORDS)]


def zipped(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name.replace("_", ".")), content)
    return buffer.getvalue()


def workbook(change=None, **sheets):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    if change:
        change(sheet)
    book.save(buffer)
    return buffer.getvalue()


FILES = {
    "clean.csv": CLEAN,
    "UPPER.CSV": CLEAN,
    "no-suffix": CLEAN,
    "crlf.csv": CLEAN.replace("\n", "\r\n"),
    "cr.csv": CLEAN.replace("\n", "\r"),
    "bom.csv": CLEAN.encode("utf-8-sig"),
    "excel-unicode.txt": CLEAN.replace(",", "\t").encode("utf-16"),
    "semicolons.csv": CLEAN.replace(",", ";"),
    "european.csv": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "pipes.csv": CLEAN.replace(",", "|"),
    "tabs.tsv": CLEAN.replace(",", "\t"),
    "spaced.csv": CLEAN.replace(",", ", "),
    "quoted.csv": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "blank-rows.csv": "\n" + CLEAN.replace("\n2", "\n\n  \n2") + ",,,,\n\n",
    "trailing-delimiter.csv": CLEAN.replace("\n", ",\n"),
    "title.csv": "People\n\n" + CLEAN,
    "padded-title.csv": "People,,,,\nExported,2024-05-01,,,\n,,,,\n" + CLEAN,
    "title-with-comma.csv": "People, 2024\n" + CLEAN.replace(",", ";"),
    "sep-line.csv": "sep=;\n" + CLEAN.replace(",", ";"),
    "header-spaces.csv": CLEAN.replace("name,", "name ,").replace("id,", "ID,"),
    "na.csv": CLEAN.replace(",,", ",NA,"),
    "pandas-ids.csv": CLEAN.replace("\n1,", "\n1.0,").replace("\n2,", "\n2.0,"),
    "a.csv.gz": gzip.compress(CLEAN.encode()),
    "a.csv.bz2": bz2.compress(CLEAN.encode()),
    "a.jsonl.xz": lzma.compress(JSONL.encode()),
    "a.zip": zipped(README_md="Hello", people_csv=CLEAN),
    "workbook.zip": zipped(people_xlsx=workbook(People=GRID)),
    "workbook.xlsx.gz": gzip.compress(workbook(People=GRID)),
    "nested.zip": zipped(people_csv_gz=gzip.compress(CLEAN.encode())),
    "gzipped.csv": gzip.compress(CLEAN.encode()),
    "gunzipped.csv.gz": CLEAN,
    "workbook.csv": workbook(People=GRID),
    "commas.tsv": CLEAN,
    "feed.json": f'{{"channel": {{"item": {JSON}}}}}',
    "list.json": JSON,
    "no-bom.csv": CLEAN.encode("utf-16-le"),
    "big-endian.csv": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "wide.json": JSON.encode("utf-32"),
    "bom.json": JSON.encode("utf-8-sig"),
    "wrapped.json": f'{{"total": 3, "tags": ["a"], "result": {{"rows": {JSON}}}}}',
    "lines.json": JSONL,
    "a.jsonl": JSONL.replace("\n", "\r\n\r\n"),
    "a.xlsx": workbook(People=GRID),
    "notes-first.xlsx": workbook(Notes=[["Read me"]], People=[["People"], [], *([None, *row] for row in GRID)]),
}


@pytest.mark.parametrize("name", FILES)
def test_every_form_gives_the_same_records(load, name):
    assert exactly(load(FILES[name], name)) == exactly(RECORDS)


@pytest.mark.parametrize("name", ["clean.csv", "a.csv.gz", "a.zip", "list.json", "a.jsonl", "a.xlsx"])
def test_a_pipe_needs_no_name(db, name):
    content = FILES[name]
    reader, writer = os.pipe()
    with open(writer, "wb") as pipe:
        pipe.write(content.encode() if isinstance(content, str) else content)
    with open(reader, "rb") as pipe:
        assert list(import_file(db, pipe, "data").collection.where()) == RECORDS


@pytest.mark.parametrize(
    ("name", "content", "message", "remedy"),
    [
        ("a.csv", CLEAN.encode("gb18030"), "line 3: .*--encoding gb18030", {"encoding": "gb18030"}),
        ("a.json", READABLE_JSON.encode("gbk"), "--encoding", {"encoding": "gbk"}),
        ("a.csv", CLEAN + "Total,,,1234.25,\n", "line 5: .*--skip 5", {"skip": [5]}),
        ("a.csv", CLEAN.replace("born\n", "born\n,,,USD,day\n"), "line 2, .*units.*--skip 2", {"skip": [2]}),
        ("a.csv", CLEAN.replace("born\n", "born\n,,,USD,\n"), "line 2, .*units.*--skip 2", {"skip": [2]}),
        ("a.csv", CLEAN.replace("\n3", "\nid,name,zip,price,born\n3"), "line 4: .*repeats.*--skip 4", {"skip": [4]}),
        ("a.csv", "a,b,c\n" + CLEAN, "line 2, column 4: .*--header", {"header": 2}),
        ("a.csv", "By,Ada,on,1 May,2024\n\n" + CLEAN, "--header 1 or --header 3", {"header": 3}),
        ("a.zip", zipped(a_csv="x\n1\n", b_csv=CLEAN), "--part: 'a.csv', 'b.csv'", {"part": "b.csv"}),
        ("a.json", f'{{"a": [{{"x": 1}}], "b": {JSON}}}', "--part: 'a', 'b'", {"part": "b"}),
        ("a.jsonl", JSON, "line 1, column 2: .*--input-format json", {"format": "json"}),
        ("a.jsonl", JSONL + "{broken\n", "line 4, column 2: .*--skip 4", {"skip": [4]}),
    ],
    ids=lambda value: value if isinstance(value, str) and "--" in value else "",
)  # fmt: skip
def test_the_message_names_the_option_that_works(db, load, name, content, message, remedy):
    with pytest.raises(zpage.InvalidValue, match=message):
        load(content, name)
    assert db.collections() == []
    assert load(content, name, **remedy) == RECORDS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "is empty"),
        ("a.json", "", "is empty"),
        ("a.json", "[]", "is empty"),
        ("a.json", '{"total": 0, "data": []}', "the list under 'data' has no records"),
        ("a.gz", reduce(lambda inner, _: gzip.compress(inner), range(9), b"a\n1\n"), "Unpack it first"),
        ("a.csv", "a,b\n", "has no rows"),
        ("a.csv", "price\n1,5\n2,5\n", "--header 1 or --header 2"),
        ("a.csv", "a,b,\n1,2,\n3,x,y,\n", "line 3, column 3: the header has 2 columns"),
        ("a.json", '[["a"], [1], 2]', "record 3: this must be a list of values"),
        ("a.csv", CLEAN + "4,short\n", "line 5, column 3: .*--ragged"),
        ("a.csv", f"```csv\n{CLEAN}```\n", "line 1: .*Markdown code fence"),
        ("a.json", f"Here it is:\n\n```json\n{JSON}\n```\n", "line 3: .*Markdown code fence"),
        ("a.csv", CLEAN.replace("born\n", "born\n-,,,$,\n"), "line 2, .*row of units"),
        ("a.json", "[1, 2]", "named keys.$"),
        ("a.csv", 'a,b\n"x\ny",1\n2,"open\n3,4\n', "line 4: a quoted cell"),
        ("a.csv", "a,b\n1,2,3\n4,5,6\n", "line 2, column 3"),
        ("a.csv", ",".join(f"c{n}" for n in range(1001)) + "\n" + "1," * 1000 + "1\n", "over 1,000 columns"),
        ("a.json", '[\n{"a": 1},\n]\n', "line 3: not valid JSON"),
        ("a.json", '[{"a": 1}, 2]', "record 2: a record must be a JSON object"),
        ("a.jsonl", '{"a": "x"}\n{"a": "\\ud83d"}\n', "line 2, column 'a'.* not valid Unicode"),
        ("a.jsonl", '{"\\ud83d": 1}', "line 1: a key is not valid Unicode"),
        ("a.jsonl", "{}\n{}\n", "is empty"),
        ("a.json", '{"a": ' + "[" * 5000 + "]" * 5000 + "}", "record 1: it is nested too deeply"),
        ("a.json", '[{"a": ' + "1" * 5000 + "}]", "line 1: .* too large"),
        ("a.json", "[" + '{"a": 1},\n' * 99 + '{"a":\n-' + "1" * 300_000 + "}\n]", "line 101: .* too large"),
        ("a.csv.gz", gzip.compress(CLEAN.encode())[:-12], "damaged"),
        ("a.csv.bz2", bz2.compress(CLEAN.encode())[:20] + b"x" * 99, "damaged"),
        ("a.zip", zipped(a_csv=CLEAN)[:-30], "damaged"),
        ("a.xlsx", CLEAN, "not a readable workbook"),
        (
            "a.xlsx",
            workbook(S=[["a", "b"], [1, "=A2+1"]]),
            "row 2, column B: the formula has no stored result",
        ),
        ("a.xls", "anything", "Save it as"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_a_broken_file_is_refused(server, load, name, content, message):
    with pytest.raises(zpage.InvalidValue, match=message):
        load(content, name)
    assert server.client.dbsize() == 0


@pytest.mark.parametrize(
    ("name", "content", "part"),
    [
        ("a.csv", "id,tags\n", None),
        ("a.jsonl", "", None),
        ("a.json", "[\n]\n", None),
        ("a.json", '{"total": 0, "result": {"rows": []}}', None),
        ("a.json", '{"data": [], "errors": [{"code": 1}]}', "data"),
    ],
)
def test_a_file_with_no_records_adds_none_to_a_collection(load, name, content, part):
    before = load('{"tags": ["x"]}', "first.jsonl")
    assert load(content, name, part=part) == before
    assert "is empty" in load.last.notes[-1]


def test_a_lone_record_may_have_an_empty_list(load):
    load('{"n": 1, "tags": ["x"]}', "a.json")
    assert load('{"n": 2, "tags": []}', "a.json")[1] == {"id": 2, "n": 2, "tags": []}


def test_any_garbled_byte_of_a_zip_is_an_error_of_ours(db):
    content = zipped(a_csv="a\n")
    for at in range(len(content)):
        with pytest.raises(zpage.InvalidValue):
            import_file(db, io.BytesIO(content[:at] + b"\xf0" + content[at + 1 :]), "data")


def test_a_missing_file_is_an_error_of_ours(db, tmp_path):
    with pytest.raises(zpage.NotFound, match=r"nothing\.csv"):
        import_file(db, tmp_path / "nothing.csv", "data")
    with pytest.raises(zpage.InvalidValue, match="directory"):
        import_file(db, tmp_path, "data")


def test_lists_inside_cells_do_not_pass_for_the_delimiter(load):
    assert load("n,tags\n1,a;b;c\n2,d;e;f\n") == [
        {"id": 1, "n": 1, "tags": "a;b;c"},
        {"id": 2, "n": 2, "tags": "d;e;f"},
    ]


def test_a_comma_in_a_name_does_not_pass_for_the_delimiter(load):
    assert load("name;price, EUR;n\na;12,5;3\n") == [{"id": 1, "name": "a", "price, EUR": 12.5, "n": 3}]
    assert load("name;price, EUR\na;12,5\n", into="two") == [{"id": 1, "name": "a", "price, EUR": 12.5}]
    assert load("name,n,tags (a;b)\na,1,x;y\n", into="tags") == [{"id": 1, "name": "a", "n": 1, "tags (a;b)": "x;y"}]


def test_a_title_does_not_decide_whether_spaces_are_kept(load):
    assert load("Report, 2024\na,b,c,d\n1, x,3,4\n2,y,3,4\n")[0]["b"] == " x"


@pytest.mark.parametrize("name", ["a.csv.gz", "a.jsonl.gz"])
def test_an_endless_line_is_refused_at_the_limit(load, name):
    with pytest.raises(zpage.InvalidValue, match=r"line 1: .* 64 MiB"):
        load(gzip.compress(b"x" * 2**20) * 4096, name)


def test_one_column_and_unnamed_columns(load):
    assert load("name\nAda L\nBo\n") == [{"id": 1, "name": "Ada L"}, {"id": 2, "name": "Bo"}]
    assert load(",a\n0,x\n1,y\n", into="pandas")[0] == {"id": 1, "column1": 0, "a": "x"}
    assert load("5,x\n6,y\n", into="bare", header=0)[0] == {"id": 1, "column1": 5, "column2": "x"}


def test_quotes_as_text_and_long_cells(load):
    assert load('a\tb\n"5" disk\t1\n', "a.tsv", quotes=False)[0]["a"] == '"5" disk'
    body = "word " * 100_000
    assert load(f'a,body\n1,"{body}\n"\n', into="long")[0]["body"] == body + "\n"


def test_a_sheet_gives_what_it_shows(load):
    def as_zip_code(sheet):
        sheet["A2"].number_format = "00000"

    moment = datetime(2024, 3, 1, 10, 30)
    content = workbook(as_zip_code, First=GRID, Second=[["zip", "at", "ok", "note"], [2134, moment, True, "'=x"]])
    assert load(content, "a.xlsx") == RECORDS
    assert "--part: 'Second'" in load.last.notes[0]
    assert load(content, "a.xlsx", into="second", part="Second") == [
        {"id": 1, "zip": "02134", "at": moment, "ok": True, "note": "'=x"}
    ]


def test_escapes_in_a_workbook_read_as_a_spreadsheet_shows_them(load):
    stored = ["First_x0020_Name", "one_x000D_\ntwo", "_x005F_x000D_", "_xD83D__xDE00_", "box005F_1"]
    content = workbook(S=[["a"], *([text] for text in stored)])
    assert [it["a"] for it in load(content, "a.xlsx")] == ["First Name", "one\r\ntwo", "_x000D_", "😀", "box005F_1"]


@pytest.mark.parametrize(
    ("name", "content", "dialect", "expected", "remark"),
    [
        ("a.csv", "name,note,note\na,b,c\n", {}, [{"name": "a", "note": "b", "note_2": "c"}], "kept as 'note_2'"),
        ("a.csv", "a,,c\n1,2,3\n", {}, [{"a": 1, "column2": 2, "c": 3}], "'2' in line 2 as column2"),
        ("a.csv", "a,b,,\n1,2,,x\n", {}, [{"a": 1, "b": 2, "column4": "x"}], "'x' in line 2 as column4"),
        ("a.csv", "a,b\n1\n2,3,x\n", {"ragged": True, "header": 1},
         [{"a": 1, "b": None, "column3": None}, {"a": 2, "b": 3, "column3": "x"}], "'x' in line 3 as column3"),
        ("a.xlsx", workbook(S=[["a", "b"], *[[1, 2]] * 70, [1, 2, None, "x"]]), {},
         [{"a": 1, "b": 2, "column4": None}] * 70 + [{"a": 1, "b": 2, "column4": "x"}], "'x' in row 72 as column4"),
        ("a.csv", "id2,a|b\n1,x|y\n", {}, [{"id2": 1, "a|b": "x|y"}], "--delimiter '|'"),
        ("a.txt", "n|City, State\n1|Reno, NV\n", {}, [{"n": 1, "City, State": "Reno, NV"}], None),
        ("a.json", '[["a", "b"], [1, "x"], [3]]', {}, [{"a": 1, "b": "x"}, {"a": 3, "b": None}], None),
        ("a", '[["a", "b"], [1, true]]', {}, [{"a": 1, "b": True}], None),
        ("a.jsonl", '["a", "b"]\n[1, [2]]', {}, [{"a": 1, "b": [2]}], None),
        ("a.json", '{"values": [["a"], [1]]}', {"part": "values"}, [{"a": 1}], "under 'values'"),
    ],
    ids=lambda value: "",
)  # fmt: skip
def test_an_untidy_table_loses_no_cell(load, name, content, dialect, expected, remark):
    assert load(content, name, **dialect) == [{"id": id, **row} for id, row in enumerate(expected, 1)]
    assert [remark in note for note in load.last.notes] == ([True] if remark else [])


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.xlsx", workbook(S=[["x"], [1.234], ["5,5"]])), ("a.jsonl", '{"x": 1.234}\n{"x": "5,5"}')],
    ids=["xlsx", "jsonl"],
)
def test_a_files_own_numbers_are_not_read_by_its_texts_convention(db, load, name, content):
    db.collection("data", {"x": float})
    with pytest.raises(zpage.InvalidValue, match=r"'1\.234' .*--decimal ','"):
        load(content, name)
    assert [record["x"] for record in load(content, name, decimal=",")] == [1.234, 5.5]


def test_a_calculated_formula_gives_its_result(load):
    with zipfile.ZipFile(io.BytesIO(workbook(S=[["a", "b"], [1, 5], [2, "=A3*3"], [3, 7]]))) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, re.sub(rb"</f><v ?/>|</f><v></v>", b"</f><v>6</v>", content))
    assert [record["b"] for record in load(buffer.getvalue(), "a.xlsx")] == [5, 6, 7]
