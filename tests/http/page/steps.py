"""Ways to find things on the page, and to check them."""

from playwright.sync_api import expect

expect.set_options(timeout=20_000)


def shows(page, expected_ids, start=0):
    expect(page.locator("#total b")).to_have_text(f"{len(expected_ids):,}")
    expect(page.locator("#sheet tbody th")).to_have_text(list(map(str, expected_ids[start : start + 25])))
    expect(page.locator("#records")).to_have_attribute("aria-busy", "false")


def facet(page, name):
    return page.get_by_role("group", name=name, exact=True)


def heading(page, name):
    return page.locator("#sheet").get_by_role("button", name=name, exact=True)


def family(page, name):
    return page.get_by_role("row").filter(has=page.get_by_text(name, exact=True))


def bar_centre(page, field, at):
    bar = facet(page, field).locator(".bars i").nth(at)
    bar.scroll_into_view_if_needed()
    box = bar.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 3


def drag(page, start, end):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=4)
    page.mouse.up()
