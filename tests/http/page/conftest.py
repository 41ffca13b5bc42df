"""The web page's tests share one headless Chromium and one server, of the first program only."""

import pytest

import zpage
from tests.http.apps import chromium, listening, whole_app
from tests.http.page.data import fill
from tests.servers import Server


@pytest.fixture(scope="package")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="package")
def own_server():
    with Server() as server:
        with zpage.connect(server.url) as db:
            fill(db, server.client)
        yield server


@pytest.fixture(scope="package")
def site(own_server):
    with listening(whole_app(own_server.url)) as address:
        yield address


@pytest.fixture
def scratch(own_server):
    """The same database, for collections whose names begin with ``my``. They are dropped afterwards."""
    with zpage.connect(own_server.url) as db:
        yield db
        for name in db.collections():
            if name.startswith("my"):
                db.drop(name)


@pytest.fixture(scope="package")
def tab(browser, site):
    """One for all the tests, since a new one costs a process. With it come the troubles that it has met."""
    troubles, here = [], ("http://127.0.0.1:", "blob:http://127.0.0.1:", "data:")
    with browser.new_page(base_url=site, has_touch=True, reduced_motion="reduce") as tab:
        tab.set_default_timeout(20_000)
        tab.on("pageerror", troubles.append)
        tab.on("console", lambda message: "Content Security Policy" in message.text and troubles.append(message.text))
        tab.on("request", lambda sent: sent.url.startswith(here) or troubles.append(sent.url))
        yield tab, troubles


@pytest.fixture
def page(tab):
    """Fails its test if a script throws, or if the page asks for anything beyond this machine."""
    page, troubles = tab
    troubles.clear()
    page.set_viewport_size({"width": 1280, "height": 800})
    yield page
    assert troubles == []
