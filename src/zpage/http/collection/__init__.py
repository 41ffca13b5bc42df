"""The routes of a collection, and what a client may see and change through them."""
