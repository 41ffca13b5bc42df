"""The page while the data changes, or the server does not answer."""

import signal
from datetime import date
from typing import Annotated

from playwright.sync_api import expect

from tests.http.apps import listening, whole_app
from tests.http.page.steps import facet, family, shows
from tests.http.shop import PRODUCTS, ids, ids_where
from tests.servers import Server
from zpage import Sort, Tag


def test_rows_total_facets_and_columns_agree_after_every_request(page, scratch):
    things = scratch.collection("mything", {"kind": Annotated[str, Tag]})
    things.add_many({"kind": "ab"[n % 2]} for n in range(120))
    page.goto("/?collection=mything&kind__in=a")

    def agrees(left, everything, start=0):
        shows(page, left, start)
        expect(page.locator("#total")).to_have_text(f"{len(left)} of {everything} records")
        expect(facet(page, "kind").locator("label:has(:checked) small")).to_have_text(str(len(left)))

    left = list(range(1, 120, 2))
    agrees(left, 120)
    things.delete(left.pop(0))
    page.get_by_role("link", name="1", exact=True).click()
    expect(page.get_by_role("dialog")).to_contain_text("There is no mything with this id")
    page.keyboard.press("Escape")
    agrees(left, 119)
    things.update(left.pop(), kind="b")
    things.delete(2)
    page.get_by_label("Next page").click()
    agrees(left, 118, 25)
    things.delete(left.pop(30))
    page.get_by_label("Refresh").click()
    agrees(left, 117, 25)

    scratch.drop("mything")
    again = scratch.collection("mything", {"size": Annotated[int, Sort], "kind": Annotated[str, Tag]})
    again.add_many([{"size": 7, "kind": "a"}, {"size": 8, "kind": "c"}])
    page.get_by_label("Previous page").click()
    agrees([1], 2)
    expect(page.locator("#sheet thead th")).to_have_text(["id", "size", "kind"])
    expect(page.locator("#sheet td")).to_have_text(["7", "a"])
    expect(page.get_by_label("size from")).to_be_visible()
    page.get_by_role("link", name="1", exact=True).click()
    expect(page.get_by_role("dialog").locator("dd")).to_have_text(["1", "7", "a"])
    again.update(1, size=9)
    page.evaluate("dispatchEvent(new Event('focus'))")
    expect(page.get_by_role("dialog").locator("dd")).to_have_text(["1", "9", "a"])


def test_a_field_that_changes_its_type_is_not_drawn_with_the_old_histogram(page, scratch):
    def replace(kind, values):
        if "mything" in scratch.collections():
            scratch.drop("mything")
        scratch.collection("mything", {"at": Annotated[kind, Sort]}).add_many({"at": it} for it in values)

    days = [date(2020, 1, 1), date(2020, 1, 2)]
    replace(int, [4, 5, 6])
    page.goto("/?collection=mything&at__gte=5")
    shows(page, [2, 3])
    replace(date, days)
    page.get_by_label("Refresh").click()
    expect(page.locator("#problem")).to_contain_text("at__gte cannot take '5'")

    replace(int, [4, 5, 6])
    page.goto("/?collection=mything&view=groups")
    expect(page.locator("#grouped tbody th")).to_have_count(3)
    replace(date, days)
    page.get_by_label("Refresh").click()
    expect(page.locator("#grouped tbody th")).to_have_text(["2020-01-01", "2020-01-02"])


def test_a_link_names_its_collection(page, scratch):
    page.goto("/")
    shows(page, ids(PRODUCTS))
    link = page.url
    scratch.collection("myfirst", {"name": str}).add({"name": "x"})
    page.get_by_label("Refresh").click()
    expect(page.get_by_label("Collection").locator("option").first).to_have_text("myfirst")
    page.goto(link)
    shows(page, ids(PRODUCTS))


def test_old_rows_are_marked_while_the_server_is_paused(page, own_server):
    page.goto("/")
    shows(page, ids(PRODUCTS))
    own_server.process.send_signal(signal.SIGSTOP)
    try:
        facet(page, "colour").get_by_role("checkbox", name="green").check()
        assert page.locator("#records").get_attribute("aria-busy") == "true"
        expect(page.locator("#sheet")).to_have_css("opacity", "0.35")
        facet(page, "colour").get_by_role("checkbox", name="blue").check()
        expect(page.locator("#chips")).to_contain_text("green or blue")
    finally:
        own_server.process.send_signal(signal.SIGCONT)
    shows(page, ids_where(lambda it: it["colour"] in ("green", "blue")))
    expect(page.locator("#sheet")).to_have_css("opacity", "1")


def test_no_old_audit_stays_under_an_error(page):
    with Server() as server, listening(whole_app(server.url)) as address:
        server.client.set("job:1", "x")
        page.goto(f"{address}/?view=ttl")
        expect(family(page, "job:*")).to_be_visible()
        server.client.execute_command("ACL", "SETUSER", "default", "-@read", "-@scripting")
        page.get_by_role("button", name="Scan").click()
        expect(page.get_by_role("alert")).to_be_visible()
        expect(page.locator("#audit")).not_to_contain_text("job:*")
        server.client.execute_command("ACL", "SETUSER", "default", "+@all")
        page.get_by_role("button", name="Try again").click()
        expect(family(page, "job:*")).to_be_visible()
        expect(page.get_by_role("alert")).to_be_hidden()
