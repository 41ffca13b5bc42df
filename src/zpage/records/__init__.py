"""Turns a program's models and dicts into batches to store, and stored texts back into them."""
