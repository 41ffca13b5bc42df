"""Schemas, values and filters, in pure Python. Knows nothing of connections."""
