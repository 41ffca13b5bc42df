"""Ranked search. The client reads postings and scores them, so the server does little more than hand them over.

request.py    the search as its user wrote it
parsing.py    its words, phrases and exclusions
segments.py   one segment as a search sees it, and what a client keeps of it between searches
snapshot.py   reads a partition's segments and the filter's rows, at one instant
rowlists.py   unites and intersects lists of rows
scoring.py    BM25
matching.py   runs those steps, and settles which rows match
results.py    reads windows of the matches
highlights.py and snippets.py show where they are in a record
"""
