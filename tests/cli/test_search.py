"""``--search``, where it makes an index and where it uses one."""

import pytest

from zpage.files import import_file

SHOP = """\
name,about,kind,price
Wool socks,Warm in any running shoe,wear,5
Running shoes,Light,wear,90
Shoe polish,Black,care,8
电脑包,Padded,bags,30
"""


@pytest.fixture
def shop(db, tmp_path):
    (file := tmp_path / "shop.csv").write_text(SHOP, encoding="utf-8")
    search = {"name": {"weight": 3}, "about": {}}
    return import_file(db, file, "shop", search=search, tag="kind", sort="price").collection


def indexes(rows):
    return {row["field"]: row["indexes"] for row in rows if "search" in row["indexes"]}


def test_a_language_and_a_weight_stay_until_others_are_given(shell, db):
    options = ["--search", "name=chinese,3", "--search", "about"]
    made = shell.json("import", "-", "--into", "shop", *options, input=SHOP)
    assert indexes(made) == {"name": "search=chinese,3", "about": "search"}
    assert [item["id"] for item in db.collection("shop").search("diannao")] == [4]
    shell("index", "shop", "--search", "name=1.5", "--search", "about=none")
    assert indexes(shell.json("collections", "shop")) == {"name": "search=chinese,1.5", "about": "search=none"}


def test_bad_settings_are_refused(shell, shop):
    for setting, said in {"name=frnch": "french", "name=0": "above 0", "name=2,3": "more than one weight"}.items():
        shell("index", "shop", "--search", setting, status=1)
        assert said in shell.errors


def test_pages_of_a_search(shell, shop):
    page = shell.json("query", "shop", "--search", "runing sho", "--size", "1")
    assert page["total"] == 2 and page["content"][0]["id"] == 2
    assert page["scores"] == shop.search("runing sho").page(1, 1).scores
    assert page["highlights"] == [{"name": [[0, 7], [8, 13]]}]
    rest = shell("query", "shop", "--search", "runing sho", "--after", page["nextCursor"], "--only", "name")
    assert "Wool socks" in rest and "Running shoes" not in rest
    assert "search" in shell("query", "shop", "--search", "shoe", "--explain").lower()


def test_a_page_says_whether_it_has_all_the_words(shell, shop):
    assert shell.json("query", "shop", "--search", "running shoe")["match"] == "all"
    assert shell.json("query", "shop", "--search", "wool polish")["match"] == "any"
    assert "with any of the words" in shell("query", "shop", "--search", "wool polish")


def test_a_second_search_narrows_the_first(shell, shop):
    assert shell("export", "shop", "--search", "wool", "--search", "shoe", "--only", "id").split() == ["id", "1"]


def test_summaries_and_exports_of_a_search(shell, shop):
    summary = shell.json("query", "shop", "price__lt=50", "--search", "shoe", "--facet", "kind", "--sum", "price")
    assert summary["total"] == len(summary["facets"]["kind"]) == 2 and summary["sum"] == {"price": 13}
    assert shell("export", "shop", "--search", "running", "--only", "id").split() == ["id", "2", "1"]
    by_price = shell("export", "shop", "--search", "shoe", "--order-by", "price", "--only", "id")
    assert by_price.split() == ["id", "1", "3", "2"]


def test_a_collection_with_no_search_field_says_how_to_get_one(shell, books):
    shell("query", "books", "--search", "dune", status=1)
    assert "zpage index books --search" in shell.errors
