"""Field types, and how values are checked, encoded and read. Knows nothing of indexes."""
