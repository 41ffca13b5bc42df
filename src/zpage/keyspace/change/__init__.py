"""Deletes or expires the keys that a scan finds."""
