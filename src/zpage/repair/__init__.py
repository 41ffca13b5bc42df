"""Brings entries into line with the records, and removes the rows of those that have expired or are too old."""
