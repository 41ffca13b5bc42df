"""The TTL audit."""

from playwright.sync_api import expect

from tests.http.page.steps import family


def lists(page, name, keys):
    family(page, name).get_by_role("button", name=f"{len(keys)} leaks").click()
    expect(page.get_by_role("dialog").get_by_role("listitem")).to_have_text(sorted(keys))


def scan(page, pattern="", allow=""):
    page.get_by_label("Only keys like").fill(pattern)
    page.get_by_label("Meant to last").fill(allow)
    page.keyboard.press("Enter")


def test_the_families_and_their_leaks(page):
    page.goto("/?view=ttl")
    sessions = family(page, "session:*")
    expect(sessions.get_by_role("img")).to_have_accessible_name("never, a leak: 10 keys; < 1 hour: 30 keys")
    expect(page.locator("#families")).to_contain_text("<img src=x")
    expect(family(page, "share:*")).to_contain_text("29%")
    lists(page, "session:*", [f"session:{n}" for n in range(0, 40, 4)])
    page.go_back()
    expect(page.get_by_role("dialog")).to_be_hidden()
    lists(page, "url:*", ["url:a/0", "url:a/1", "url:a/2"])
    page.keyboard.press("Escape")
    scan(page, allow="session:*")
    expect(sessions).to_contain_text("no leaks")


def test_the_listed_leaks_are_those_that_the_form_leaves(page):
    page.goto("/?view=ttl")
    scan(page, allow="session:1*, session:2*,session:[0,4] ")
    lists(page, "session:*", ["session:8", "session:32", "session:36"])
    page.keyboard.press("Escape")
    scan(page, pattern="session:2* ")
    lists(page, "session:*", ["session:20", "session:24", "session:28"])
    page.keyboard.press("Escape")
    scan(page, pattern="a:*, b:*")
    expect(page.get_by_role("status")).to_contain_text("That box takes one pattern")
