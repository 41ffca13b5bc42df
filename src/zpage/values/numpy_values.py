"""Turns NumPy's scalars and arrays into the Python values that they hold.

It never imports NumPy, which is slow to load: a program that passes such a value has imported it already.
"""

import sys
from typing import Any

_USUAL = frozenset({str, int, float, bool, bytes, type(None)})
_LISTS = frozenset({list, tuple, set, frozenset})
_FINER_THAN_PYTHON = ("ns", "ps", "fs", "as")


def from_numpy(value: Any) -> Any:
    """Also looks inside lists and dicts. An array becomes a list, and any other value stays as it is."""
    if type(value) in _USUAL:
        return value
    numpy = sys.modules.get("numpy")
    if not (hasattr(numpy, "ndarray") and hasattr(numpy, "generic")):  # another thread may still be importing it
        return value
    try:
        return _converted(value, numpy)
    except RecursionError:  # it contains itself; encoding will refuse it, and name the field
        return value


def _converted(value: Any, numpy: Any) -> Any:
    kind = type(value)
    if kind in _LISTS:
        return value if _USUAL.issuperset(map(type, value)) else kind([_converted(it, numpy) for it in value])
    if kind is dict:
        return {_converted(key, numpy): _converted(item, numpy) for key, item in value.items()}
    if kind in _USUAL or not isinstance(value, (numpy.generic, numpy.ndarray)):
        return value
    if value.dtype.kind in "mM":
        return [_converted(it, numpy) for it in value] if value.ndim else _time(value, numpy)
    if value.dtype.kind == "f":
        return value.astype(float).tolist()  # a longdouble would otherwise stay one
    return _converted(value.tolist(), numpy)


def _time(value: Any, numpy: Any) -> Any:
    """NumPy gives a number or None for a time that Python cannot hold. This gives its text, which is then refused."""
    if numpy.datetime_data(value.dtype)[0] in _FINER_THAN_PYTHON:
        value = value.astype(f"{value.dtype.kind}8[us]")
    time = value.item()
    return str(value) if isinstance(time, int | None) else time
