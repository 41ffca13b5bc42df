"""A collection's life from declaring to dropping: adopting records, building indexes, checking, and renaming fields."""
