"""The public classes. Each method checks its arguments and hands an operation to the driver.

The sync classes are written by hand. ``scripts/derive_async.py`` writes each ``*_async.py`` from them.
"""
