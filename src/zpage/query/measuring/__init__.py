"""Orders and conditions that the client works out from the rows' parts (see indexes/measure.py)."""
