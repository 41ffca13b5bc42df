"""Field types, and values on their way in and out. Knows nothing of indexes."""
