"""Repairs the indexes where they differ from the records, because those were changed by others or have expired."""
