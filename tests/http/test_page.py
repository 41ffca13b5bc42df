"""The web page, in headless Chromium."""

from collections import Counter
from typing import Annotated

import pytest
from playwright.sync_api import expect

import zpage
from tests.http.apps import listening, whole_app
from tests.http.shop import PRODUCTS, ids, ids_where, stock
from tests.servers import Server

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'
BIG_ID = 2**53 + 1

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def own_server():
    with Server() as server, zpage.connect(server.url) as db:
        stock(db)
        fields = {"id": int, MARKUP: Annotated[str, zpage.Tag], "text": Annotated[str, zpage.Text]}
        db.collection("tricky", fields).add_many(
            {"id": id, MARKUP: MARKUP, "text": f"{MARKUP} {id}"} for id in (BIG_ID - 1, BIG_ID)
        )
        db.collection("wear", {"name": Annotated[str, zpage.Search], "price": Annotated[int, zpage.Sort]}).add_many(
            {"name": name, "price": price}
            for name, price in [
                ("Socks for running shoes", 5),
                ("Running shoes", 90),
                ("Running shoe laces", 2),
                ("Hat", 9),
            ]
        )
        for n in range(40):
            server.client.set(f"session:{n}", "x", ex=500 if n % 4 else None)
            server.client.set(f"session:{n}:cart", "x")
        server.client.set(MARKUP, "x")
        yield server


@pytest.fixture(scope="module")
def site(own_server):
    with listening(whole_app(own_server.url)) as address:
        yield address


@pytest.fixture
def page(browser, site):
    """Fails its test if a script throws, or if the page asks for anything beyond this machine."""
    troubles = []
    with browser.new_context(base_url=site, viewport={"width": 1280, "height": 800}) as context:
        tab = context.new_page()
        tab.on("pageerror", troubles.append)
        tab.on("console", lambda message: "Content Security Policy" in message.text and troubles.append(message.text))
        tab.on("request", lambda sent: sent.url.startswith(("http://127.0.0.1:", "data:")) or troubles.append(sent.url))
        yield tab
    assert troubles == []


def shows(page, expected_ids, start=0):
    expect(page.locator("#total b")).to_have_text(str(len(expected_ids)))
    expect(page.locator("#sheet tbody th")).to_have_text(list(map(str, expected_ids[start : start + 25])))


def facet(page, name):
    return page.get_by_role("group", name=name, exact=True)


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
    shows(page, [1, 2, 3, 4])
    page.get_by_role("searchbox").press_sequentially("runing shoes")
    shows(page, [2, 1, 3])
    expect(page.locator("#sheet mark").first).to_have_text("shoes")
    expect(page.locator("#sheet [aria-sort]")).to_have_count(0)
    for order in ([3, 1, 2], [2, 1, 3]):
        page.locator("#sheet").get_by_role("button", name="price").click()
        shows(page, order)
    expect(page.locator("#sheet [aria-sort=descending]")).to_have_count(1)
    page.locator("#sheet").get_by_role("button", name="price").click()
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
    page.get_by_label("added to").fill("2024-06-01T00:00")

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
    page.locator("#sheet").get_by_role("button", name="price").click()
    expect(page.locator("[aria-sort=ascending]")).to_have_text("price")
    page.locator("#sheet").get_by_role("button", name="price").click()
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
    page.get_by_role("slider").fill("5")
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
    for _ in range(30):
        page.keyboard.press("Shift+Tab")
        if sale.evaluate("box => box === document.activeElement"):
            break
    page.keyboard.press("Space")
    shows(page, ids_where(lambda it: "sale" in it["tags"]))
    expect(sale).to_be_focused()


def test_on_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto("/")
    page.get_by_role("button", name="Filters").click()
    facet(page, "colour").get_by_role("checkbox", name="green").check()
    page.get_by_role("button", name="Filters").click()
    shows(page, ids_where(lambda it: it["colour"] == "green"))
    expect(page.get_by_label("Last page")).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.get_by_role("link", name="TTL audit").click()
    expect(page.locator("#families")).to_contain_text("session:*")
    assert page.locator("#audit").evaluate("audit => audit.scrollWidth") == 360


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
    page.locator("#sheet").get_by_role("button", name="id", exact=True).click()
    expect(page.locator("#sheet tbody th")).to_have_text(list(map(str, ids(PRODUCTS))))


def test_a_link_may_spell_equality_as_the_api_does(page):
    page.goto("/?colour=red&utm_source=mail")
    shows(page, ids_where(lambda it: it["colour"] == "red"))
    page.get_by_role("button", name="colour is red").click()
    shows(page, ids(PRODUCTS))


def test_what_was_typed_for_one_collection_does_not_filter_the_next(page):
    page.clock.install()
    page.goto("/")
    shows(page, ids(PRODUCTS))
    page.clock.pause_at("2100-01-01")
    page.get_by_label("price from").fill("50")
    page.get_by_label("Collection").select_option("tricky")
    shows(page, [BIG_ID - 1, BIG_ID])
    page.clock.run_for(1000)
    assert page.evaluate("location.search") == "?collection=tricky"


def test_the_audit(page):
    page.goto("/?view=ttl")
    sessions = page.get_by_role("row").filter(has=page.get_by_text("session:*", exact=True))
    expect(sessions.get_by_role("img")).to_have_accessible_name("never, a leak: 10 keys; < 1 hour: 30 keys")
    expect(page.locator("#families")).to_contain_text("<img src=x")
    sessions.get_by_role("button").click()
    expect(page.get_by_role("dialog").get_by_role("listitem")).to_have_count(10)
    page.keyboard.press("Escape")
    page.get_by_label("Meant to last").fill("session:*")
    page.keyboard.press("Enter")
    expect(sessions).to_contain_text("no leaks")


def test_it_asks_for_the_token(page, own_server):
    with listening(whole_app(own_server.url, token="s3cret")) as address:
        page.goto(address)
        expect(page.get_by_role("dialog")).to_be_visible()
        for _ in range(3):
            page.keyboard.press("Escape")
            expect(page.get_by_role("dialog")).to_be_visible()
        for token, then in [("wrong", "That is not the token"), ("s3cret", "137 records")]:
            page.get_by_role("dialog").get_by_label("Token").fill(token)
            page.keyboard.press("Enter")
            expect(page.get_by_text(then)).to_be_visible()
        assert "s3cret" not in page.url


def test_with_no_collections(page, own_server):
    with listening(whole_app(f"{own_server.url}/1")) as address:
        page.goto(address)
        expect(page.get_by_role("heading", name="No collections yet")).to_be_visible()
