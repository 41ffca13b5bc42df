"""Reads some fields of all of a query's matches, a bounded stretch of rows at a time, and never from the records."""
