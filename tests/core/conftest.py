import pytest

from zpage.indexes.segments import buckets, upkeep
from zpage.storage import layout


@pytest.fixture
def small_leaves(monkeypatch):
    """Makes a few hundred rows split and merge leaves, fill bitmaps, and run out of budget as millions do."""
    monkeypatch.setattr(layout, "LEAF_SIZE", 8)
    monkeypatch.setattr(layout, "BLOCK_ROWS", 64)
    monkeypatch.setattr(layout, "BUDGET_US", 700)
    monkeypatch.setattr("zpage.write.storing.FEWEST_APPENDED", 1)
    monkeypatch.setattr(buckets, "SHORT_LIST_BYTES", 2)
    monkeypatch.setattr(buckets, "LONG_LIST", 5)
    monkeypatch.setattr(buckets, "SHORT_LIST", 3)
    monkeypatch.setattr(upkeep, "BATCH_ROWS", 40)
    monkeypatch.setattr(upkeep, "PART_BYTES", 2000)
