"""Where a collection lives on the server: its catalog entry, its partitions and their keys."""
