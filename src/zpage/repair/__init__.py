"""Brings entries into line with the hashes, and removes the rows of records that are over."""
