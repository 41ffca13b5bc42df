"""Keeps the garbage collector out of the way while modules are imported.

Imports make many objects and free next to none, and walking them again and again would take a tenth of a short program.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_collections() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            if not gc.get_freeze_count():  # or the program has frozen objects of its own
                gc.freeze()
                gc.unfreeze()  # which leaves everything in the oldest generation, as if it had been walked
            gc.enable()
