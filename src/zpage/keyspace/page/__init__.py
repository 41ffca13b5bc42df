"""Pages of one sorted set, list, set, hash or stream."""
