"""Highlights, nested values and places, groups, downloads and memory."""

import csv
import json
from collections import Counter
from datetime import date
from statistics import mean
from typing import Annotated

import pytest
from playwright.sync_api import expect

import zpage
from tests.http.apps import listening, whole_app
from tests.http.page.data import MARKUP, STORY
from tests.http.page.steps import bar_centre, drag, facet, heading, shows
from tests.http.shop import FIELDS, PRODUCTS, ids, ids_where
from tests.servers import Cluster

GREEN = [it for it in PRODUCTS if it["colour"] == "green"]


def downloaded(page, label):
    page.get_by_role("button", name="Download").click()
    with page.expect_download() as started:
        page.get_by_role("link", name=label).click()
    return started.value.suggested_filename, started.value.path().read_text("utf-8").splitlines()


def groups_are(page, rows):
    expect(page.locator("#grouped tbody :is(th, .number)")).to_have_text([str(cell) for row in rows for cell in row])


def test_a_long_text_shows_the_stretch_that_matches(page):
    page.goto("/?collection=wear&q=marathon boot")
    shows(page, [5])
    expect(page.locator("#sheet mark")).to_have_text(["Marathón", "boots"])
    expect(page.locator("#sheet mark").last).to_be_in_viewport(ratio=1)
    snippet = page.locator("#sheet td.prose").inner_text()
    assert snippet[0] == snippet[-1] == "…"
    assert "Marathón in <i>boots</i>" in snippet
    assert snippet.strip("…") in STORY
    page.locator("#sheet td.prose").click()
    expect(page.get_by_role("dialog").locator("mark")).to_have_text(["Marathón", "boots"])


def test_the_total_says_when_any_word_was_enough(page):
    page.goto("/?collection=wear&q=hat socks")
    expect(page.locator("#total")).to_have_text("2 of 5 records with any of the words")


def test_the_box_finds_what_it_says_it_searches(page):
    page.goto("/?collection=shop")
    expect(page.get_by_role("searchbox")).to_have_attribute("placeholder", "Search sells, address.city")
    for text, marks in [("sao paulo", ["São", "Paulo"]), ("iphone", ["iPhone"])]:
        page.get_by_role("searchbox").fill(text)
        expect(page.locator("#sheet mark")).to_have_text(marks)
        shows(page, [1])
    page.goto("/?q=creme")
    expect(page.locator("#sheet mark").first).to_have_text("Crème")
    expect(page.get_by_role("searchbox")).to_have_attribute("placeholder", "Search name, colour, tags, or a whole sku")


def test_paths_and_places(page):
    page.goto("/?collection=shop&address__city=Oslo")
    shows(page, [2, 3])
    expect(page.locator("#chips")).to_have_text("address.city is Oslo")
    expect(page.locator("#sheet thead th")).to_have_text(["id", "sells", "address.city", "address.floor", "location"])
    expect(page.locator("#sheet tbody tr").first.locator("td")).to_have_text(
        ["Saxophones", "Oslo", "1", "59.95, 10.75"]
    )
    page.get_by_label("location near").fill("59.9, 10.75")
    heading(page, "location").click()
    shows(page, [3, 2])
    page.get_by_label("location within km").fill("2")
    shows(page, [3])
    page.get_by_role("link", name="3", exact=True).click()
    expect(page.get_by_role("dialog").locator(".nested dd")).to_have_text(["Oslo", "9", "Storgata"])


def test_groups(page):
    page.goto("/?price__gte=10")
    dear = [it for it in PRODUCTS if it["price"] >= 10]
    page.get_by_role("link", name="Groups").click()
    page.get_by_label("Measure").select_option("sum:price")
    sums, counts = Counter(), Counter(it["colour"] for it in dear)
    for it in dear:
        sums[it["colour"]] += it["price"]
    groups_are(page, [(colour or "empty", f"{total:,}", counts[colour]) for colour, total in sums.most_common()])

    page.get_by_label("Group by").select_option("added")
    expect(page.get_by_label("Unit of time")).to_have_value("day")
    page.get_by_label("Unit of time").select_option("month")
    page.get_by_label("Measure").select_option("avg:price")
    months = {month: [it for it in dear if it["added"].startswith(month)] for month in ("2024-05", "2024-06")}
    groups_are(page, [(m, f"{mean(it['price'] for it in its):.2f}", len(its)) for m, its in months.items()])
    expect(page.locator("#grouped figure a")).to_have_count(2)
    page.get_by_role("link", name="2024-05").click()
    shows(page, ids(months["2024-05"]))

    page.goto("/?view=groups&by=price&price__gte=11&price__lt=15")
    page.get_by_role("link", name="10 to < 12").click()
    shows(page, ids_where(lambda it: it["price"] == 11))
    page.goto("/?collection=tricky&view=groups")
    groups_are(page, [(MARKUP, 2)])


def test_groups_at_the_ends_of_a_range_lead_to_their_records(page, scratch):
    things = scratch.collection("mything", {"until": Annotated[date, zpage.Sort], "n": Annotated[int, zpage.Sort]})
    things.add_many([{"until": date(2024, 1, 1), "n": 2**60}, {"until": date.max, "n": 2**60 + 2}])
    for by, name in [("until", "9999"), ("n", f"{2**60 + 2} and up")]:
        page.goto(f"/?collection=mything&view=groups&by={by}")
        page.get_by_role("link", name=name, exact=True).click()
        shows(page, [2])


def test_the_matches_are_downloaded_in_their_order_with_or_without_a_token(page, own_server):
    dearest = sorted(GREEN, key=lambda it: (-it["price"], -it["id"]))
    page.goto("/?colour__in=green&sort=-price&size=10")
    name, lines = downloaded(page, "CSV")
    assert name == "product.csv"
    assert [(row["sku"], row["name"]) for row in csv.DictReader(lines)] == [(it["sku"], it["name"]) for it in dearest]
    with listening(whole_app(own_server.url, token="s3cret")) as address:
        page.goto(f"{address}/?colour__in=green&sort=-price&size=10")
        page.get_by_role("dialog").get_by_label("Token").fill("s3cret")
        page.keyboard.press("Enter")
        name, lines = downloaded(page, "JSON Lines")
    assert (name, list(map(json.loads, lines))) == ("product.jsonl", dearest)


def test_memory_by_index(page, scratch):
    page.goto("/")
    page.get_by_role("link", name="Memory").click()
    indexes = scratch.collection("product").stats().indexes
    names = [f"{index.fields[0]} {index.kind}" for index in indexes]
    expect(page.locator("#parts tbody th")).to_have_text(["The records", *names, "Shared by the indexes"])
    expect(page.locator("#parts tbody tr").nth(1)).to_contain_text(f"{indexes[0].bytes / 1000:.1f} kB")


@pytest.mark.thorough
def test_the_main_flows_over_a_cluster(page):
    with Cluster(replicas=0) as cluster, zpage.connect(cluster.url) as db, listening(whole_app(cluster.url)) as address:
        products = db.collection("product", FIELDS | {"sku": str}, partitions=4)
        products.add_many(PRODUCTS)
        page.goto(address)
        page.get_by_label("Next page").click()
        shows(page, ids(PRODUCTS), 25)
        page.get_by_role("searchbox").fill("GREE")
        shows(page, ids(GREEN))
        drag(page, bar_centre(page, "price", 5), bar_centre(page, "price", 24))
        heading(page, "price").click()
        found = sorted((it for it in GREEN if 10 <= it["price"] < 50), key=lambda it: it["price"])
        shows(page, ids(found))
        expect(facet(page, "colour").locator("small")).to_have_text([str(len(found))])
        assert list(map(json.loads, downloaded(page, "JSON Lines")[1])) == found
        page.get_by_role("link", name="Groups").click()
        groups_are(page, [("green", len(found))])
        page.get_by_role("link", name="Memory").click()
        expect(page.locator("#memory .tiles")).to_contain_text("137")
        page.get_by_role("link", name="TTL audit").click()
        expect(page.get_by_role("button", name="137 leaks")).to_be_visible()
