"""Reads a collection: by id, or by a filter."""
