"""Reads some fields of all of a query's matches as of one instant, from the index and never from the records.

Aggregates, facets, frames and sorted iteration are all client functions of a scan. scanning.py runs one for some
readers (reader.py). The client keeps the columns that it has read (columns.py, kept.py), so a later scan is one script,
which gives the filter's rows and what has changed since.
"""
