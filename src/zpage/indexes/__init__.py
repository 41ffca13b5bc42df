"""The kinds of index, each in a folder. kind.py says what one provides, and registry.py lists them."""
