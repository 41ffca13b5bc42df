"""Searching, filtering, sorting and paging."""

from collections import Counter

from playwright.sync_api import expect

from tests.http.page.data import BIG_ID, MARKUP
from tests.http.page.steps import drag, facet, heading, shows
from tests.http.shop import PRODUCTS, ids, ids_where


def test_search_as_you_type(page):
    page.goto("/")
    shows(page, ids(PRODUCTS))
    expect(page.locator("#timing")).to_contain_text("ms")
    page.get_by_role("searchbox").press_sequentially("note c")
    shows(page, ids_where(lambda it: "note card" in it["name"]))
    page.get_by_role("searchbox").fill("分页")
    shows(page, ids_where(lambda it: "分页" in it["name"]))
    expect(page.locator("#sheet [lang=zh] mark").first).to_have_text("分页")
    page.get_by_role("searchbox").fill("nothing like it")
    page.get_by_role("button", name="Clear the search").click()
    shows(page, ids(PRODUCTS))


def test_the_best_match_comes_first_unless_a_column_is_sorted(page):
    page.goto("/?collection=wear")
    shows(page, [1, 2, 3, 4, 5])
    page.get_by_role("searchbox").press_sequentially("runing shoes")
    shows(page, [2, 1, 3])
    expect(page.locator("#sheet mark")).to_have_text(["Running", "shoes", "running", "shoes", "Running", "shoe"])
    expect(page.locator("#sheet [aria-sort]")).to_have_count(0)
    for order in ([3, 1, 2], [2, 1, 3]):
        heading(page, "price").click()
        shows(page, order)
    expect(page.locator("#sheet [aria-sort=descending]")).to_have_count(1)
    heading(page, "price").click()
    expect(page.locator("#sheet [aria-sort]")).to_have_count(0)


def test_half_a_syllable_is_not_searched_for(page):
    page.goto("/")
    shows(page, ids(PRODUCTS))
    page.get_by_role("searchbox").focus()
    input_method = page.context.new_cdp_session(page)
    input_method.send("Input.imeSetComposition", {"text": "fen", "selectionStart": 3, "selectionEnd": 3})
    page.wait_for_timeout(150)
    assert "q=" not in page.url
    input_method.send("Input.insertText", {"text": "分"})
    shows(page, ids_where(lambda it: "分" in it["name"]))


def test_facets_and_ranges(page):
    page.goto("/")
    for colour in ('dark, "warm" red', "empty"):
        facet(page, "colour").get_by_role("checkbox", name=colour).check()
    page.get_by_label("price from").fill("20")
    page.get_by_label("added to", exact=True).fill("2024-06-01")
    page.get_by_label("added to, time of day").fill("0:00")

    def is_in_range(it):
        return it["price"] >= 20 and it["added"] <= "2024-06-01T00:00:00Z"

    shows(page, ids_where(lambda it: is_in_range(it) and it["colour"] in ('dark, "warm" red', "")))
    counts = Counter(it["colour"] for it in PRODUCTS if is_in_range(it))
    expect(facet(page, "colour").locator("small")).to_have_text([str(count) for _, count in counts.most_common()])
    page.locator("#chips").get_by_role("button", name="colour").click()
    shows(page, ids_where(is_in_range))
    page.get_by_role("button", name="Clear all").click()
    expect(page.get_by_label("price from")).to_have_value("")


def test_the_url_holds_the_state(page):
    page.goto("/?collection=product&price__gte=5")
    heading(page, "price").click()
    expect(page.locator("[aria-sort=ascending]")).to_have_text("price")
    heading(page, "price").click()
    page.get_by_label("Page number").fill("4")
    page.keyboard.press("Enter")
    dearest = ids(sorted((it for it in PRODUCTS if it["price"] >= 5), key=lambda it: (-it["price"], -it["id"])))
    shows(page, dearest, 75)
    page.locator("#sheet tbody tr").first.click()
    expect(page.get_by_role("dialog")).to_contain_text(f"sku-{dearest[75]:03}")

    page.reload()
    expect(page.get_by_role("dialog")).to_contain_text(f"sku-{dearest[75]:03}")
    expect(page.get_by_label("price from")).to_have_value("5")
    shows(page, dearest, 75)
    page.go_back()
    expect(page.get_by_role("dialog")).to_be_hidden()
    page.go_back()
    shows(page, dearest)
    page.get_by_label("Position among the pages").fill("5")
    shows(page, dearest, 100)
    page.locator("#timing").click()
    expect(page.get_by_role("dialog")).to_contain_text(f"{len(dearest)} rows")


def test_by_keyboard_alone(page):
    page.goto("/")
    shows(page, ids(PRODUCTS))
    for key in ("/", "ArrowDown", "ArrowDown", "ArrowRight"):
        page.keyboard.press(key)
    shows(page, ids(PRODUCTS), 25)
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("sku-027")
    page.keyboard.press("Escape")
    expect(page.get_by_role("link", name="27", exact=True)).to_be_focused()

    sale = facet(page, "tags").get_by_role("checkbox", name="sale")
    for _ in range(60):
        page.keyboard.press("Shift+Tab")
        if sale.evaluate("box => box === document.activeElement"):
            break
    page.keyboard.press("Space")
    shows(page, ids_where(lambda it: "sale" in it["tags"]))
    expect(sale).to_be_focused()


def test_text_is_never_markup_and_a_big_id_survives(page):
    page.goto("/")
    page.get_by_label("Collection").select_option("tricky")
    shows(page, [BIG_ID - 1, BIG_ID])
    facet(page, MARKUP).get_by_role("checkbox").check()
    page.get_by_role("searchbox").fill("<b>")
    expect(page.locator("#sheet mark").first).to_have_text("<b>")
    page.get_by_role("link", name=str(BIG_ID)).click()
    expect(page.get_by_role("dialog")).to_contain_text(f"{MARKUP} {BIG_ID}")
    assert page.locator("img[src=x]").count() == 0
    page.goto(f"/?sort={MARKUP}")
    expect(page.get_by_role("alert")).to_contain_text(MARKUP)


def test_a_bad_filter_is_explained_and_can_be_removed(page):
    page.goto("/?price__gte=cheap")
    expect(page.get_by_role("alert")).to_contain_text("price__gte cannot take 'cheap'")
    page.locator("#chips button").click()
    shows(page, ids(PRODUCTS))
    expect(page.get_by_role("alert")).to_be_hidden()
    page.get_by_role("searchbox").fill("nothing like it")
    expect(page.get_by_text("Nothing matches")).to_be_visible()
    page.get_by_label("price from").fill("cheap")
    expect(page.get_by_text("Nothing matches")).to_be_hidden()


def test_a_link_with_a_bad_sort_or_size_is_no_dead_end(page):
    page.goto(f"/?sort=gone&size=5000&page={10**30}")
    expect(page.get_by_role("alert")).to_contain_text("gone")
    heading(page, "id").click()
    expect(page.locator("#sheet tbody th")).to_have_text(list(map(str, ids(PRODUCTS))))


def test_a_link_may_spell_equality_as_the_api_does(page):
    page.goto("/?colour=red&utm_source=mail&__hstc=1.2&__hssc=3&mc__cid=4")
    shows(page, ids_where(lambda it: it["colour"] == "red"))
    page.get_by_role("button", name="colour is red").click()
    shows(page, ids(PRODUCTS))


def test_what_was_typed_for_one_collection_does_not_filter_the_next(browser, site):
    with browser.new_page(base_url=site) as page:  # a clock belongs to the whole context
        page.clock.install()
        page.goto("/")
        shows(page, ids(PRODUCTS))
        page.clock.pause_at("2100-01-01")
        page.get_by_label("price from").fill("50")
        page.get_by_label("Collection").select_option("tricky")
        expect(page.locator("#total b")).to_have_text("2")
        page.clock.run_for(1000)
        shows(page, [BIG_ID - 1, BIG_ID])
        assert page.evaluate("location.search") == "?collection=tricky"


def test_shift_adds_nothing_after_the_id(page):
    page.goto("/")
    heading(page, "price").click(modifiers=["Shift"])
    shows(page, ids(sorted(PRODUCTS, key=lambda it: it["price"])))
    heading(page, "added").click(modifiers=["Shift"])
    shows(page, ids(sorted(PRODUCTS, key=lambda it: (it["price"], it["added"]))))


def test_back_undoes_one_jump_or_one_search(page):
    page.goto("/")
    shows(page, ids(PRODUCTS))
    scrubber = page.get_by_label("Position among the pages")
    box = scrubber.bounding_box()
    for share, start in [(0.4, 50), (0.8, 100)]:
        scrubber.click(position={"x": box["width"] * share, "y": 16})
        shows(page, ids(PRODUCTS), start)
    page.go_back()
    shows(page, ids(PRODUCTS), 50)

    for text in ("card", "notebook"):
        page.get_by_role("searchbox").select_text()
        page.keyboard.type(text)
        shows(page, ids_where(lambda it, text=text: text in it["name"].lower()))
    page.go_back()
    expect(page.get_by_role("searchbox")).to_have_value("card")
    page.go_back()
    shows(page, ids(PRODUCTS), 50)


def test_a_record_stays_open_after_a_double_click_or_a_selection(page):
    page.goto("/")
    page.locator("#sheet tbody td").first.dblclick()
    sku = page.get_by_role("dialog").get_by_text("sku-001")
    sku.hover()
    box = sku.bounding_box()
    drag(page, (box["x"] + box["width"] - 1, box["y"] + 8), (100, box["y"] + 8))
    assert page.evaluate("getSelection().isCollapsed") is False
    expect(sku).to_be_visible()
    page.mouse.click(100, 300)
    expect(sku).to_be_hidden()
