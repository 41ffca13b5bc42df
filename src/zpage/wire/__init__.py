"""Reaching the server: effects, scripts, routing and the two drivers. Knows nothing of collections."""
