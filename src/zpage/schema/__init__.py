"""What a collection is declared to be, and how that may change. Knows nothing of connections."""
