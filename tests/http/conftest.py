import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.http.apps import client_of, whole_app
from tests.http.shop import stock


@pytest.fixture
def products(db):
    return stock(db)


@pytest.fixture
def api(server):
    """A client of the whole app, which may write."""
    with client_of(whole_app(server.url, write=True)) as client:
        yield client


@pytest.fixture(scope="module")
def browser():
    """Not for the whole session: Playwright keeps an event loop running, and other tests start their own."""
    program = shutil.which("chromium") or pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)
