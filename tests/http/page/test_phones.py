"""Small screens, and fingers."""

from playwright.sync_api import expect

from tests.http.page.steps import bar_centre, facet, family, shows
from tests.http.shop import ids_where


def test_upright(page):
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


def test_sideways(page):
    page.set_viewport_size({"width": 667, "height": 331})
    page.goto("/?colour__in=green")
    shows(page, ids_where(lambda it: it["colour"] == "green"))
    expect(page.locator("#sheet tbody th").nth(3)).to_be_in_viewport(ratio=1)
    expect(page.get_by_label("Last page")).to_be_in_viewport(ratio=1)
    page.get_by_role("link", name="TTL audit").tap()
    family(page, "session:*").get_by_role("img").tap()
    expect(family(page, "session:*").get_by_text("< 1 hour: 30 keys")).to_be_visible()


def test_a_finger_drags_across_a_histogram_and_scrolls_past_it(page):
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto("/")
    page.get_by_role("button", name="Filters").tap()
    screen = page.context.new_cdp_session(page)

    def swipe(start, end):
        for kind, share in [("touchStart", 0), *(("touchMove", step / 4) for step in range(1, 5))]:
            x, y = (a + (b - a) * share for a, b in zip(start, end, strict=True))
            screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y}]})
        screen.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    swipe(bar_centre(page, "price", 5), bar_centre(page, "price", 14))
    expect(page.locator("#chips .chip")).to_have_text(["price ≥ 10", "price < 30"])
    x, y = bar_centre(page, "price", 20)
    swipe((x, y), (x + 2, y - 120))
    expect(page.locator("#filters")).not_to_have_js_property("scrollTop", 0)
    expect(page.locator("#chips .chip")).to_have_text(["price ≥ 10", "price < 30"])
