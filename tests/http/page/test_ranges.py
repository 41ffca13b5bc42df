"""Ranges, and the histograms behind them."""

from collections import Counter
from typing import Annotated

from playwright.sync_api import expect

from tests.http.page.steps import bar_centre, drag, facet, shows
from tests.http.shop import PRODUCTS, ids, ids_where
from zpage import Sort


def test_dates_alone_mean_whole_days(page):
    page.goto("/")
    expect(facet(page, "added UTC").locator(".end span")).to_have_text(["from", "to"])
    page.get_by_label("added from, time of day").fill("0")
    expect(page.get_by_text("Give the whole date too").first).to_be_visible()
    page.get_by_label("added from, time of day").clear()
    page.get_by_label("added from", exact=True).fill("2024-05-10")
    page.get_by_label("added to", exact=True).fill("2024-05-14")
    wanted = ids_where(lambda it: "2024-05-10" <= it["added"][:10] <= "2024-05-14")
    assert any(it["added"] > "2024-05-14T01" for it in PRODUCTS if it["id"] in wanted)
    shows(page, wanted)
    page.reload()
    expect(page.locator("#chips .chip")).to_have_text(["added ≥ 2024-05-10", "added ≤ 2024-05-14"])
    expect(page.get_by_label("added to", exact=True)).to_have_value("2024-05-14")
    expect(page.get_by_label("added to, time of day")).to_have_value("")


def test_a_comma_counts_only_between_thousands(page, scratch):
    scratch.collection("mysum", {"n": Annotated[int, Sort]}).add_many({"n": n} for n in (15, 999, 1000, 20_000))
    page.goto("/?collection=mysum")
    page.get_by_label("n from").fill("1,000")
    shows(page, [3, 4])
    expect(page.get_by_label("n from")).to_have_value("1,000")
    page.get_by_label("n from").fill("1,5")
    expect(page.get_by_role("alert")).to_contain_text("cannot take '1,5'")


def test_a_histogram_is_dragged_or_moved_by_keys(page):
    page.goto("/?colour__in=red")
    red = [it for it in PRODUCTS if it["colour"] == "red"]
    shows(page, ids(red))
    drag(page, bar_centre(page, "price", 14), bar_centre(page, "price", 5))
    shows(page, ids(it for it in red if 10 <= it["price"] < 30))
    expect(facet(page, "price").locator(".end span")).to_have_text(["from", "below"])
    # The bars count the matches of the other filters.
    titles = facet(page, "price").locator(".bars i").evaluate_all("bars => bars.map((bar) => bar.title)")
    counts = Counter(it["price"] // 2 for it in red)
    assert [int(title.split()[-2]) for title in titles] == [counts[at] for at in range(30)]

    for key in ("ArrowRight", "PageUp"):
        page.get_by_role("slider", name="highest price").press(key)
    shows(page, ids(it for it in red if 10 <= it["price"] < 42))
    page.get_by_role("slider", name="lowest price").press("Home")
    shows(page, ids(it for it in red if it["price"] < 42))
    for _ in range(4):
        page.go_back()
    shows(page, ids(red))

    drag(page, bar_centre(page, "added UTC", 2), bar_centre(page, "added UTC", 6))
    expect(page.locator("#chips .chip")).to_have_count(3)
    low, high = (page.get_by_label(f"added {end}", exact=True).input_value() for end in ("from", "to"))
    assert "2024-05-01" < low < high
    shows(page, ids(it for it in red if low <= it["added"][:10] < high))
