import pytest

from zpage.storage import layout


@pytest.fixture
def small_leaves(monkeypatch):
    """Makes a few hundred rows split and merge leaves, fill bitmaps, and run out of budget as millions do."""
    monkeypatch.setattr(layout, "LEAF_SIZE", 8)
    monkeypatch.setattr(layout, "BUDGET_US", 700)
