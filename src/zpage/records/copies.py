"""Copies a record as it is now. A generator may change the record, or anything in it, before it is encoded."""

from collections.abc import Mapping
from copy import copy, deepcopy
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from pydantic import BaseModel

_IMMUTABLE = frozenset({str, bytes, int, float, bool, type(None), Decimal, datetime, date, time, timedelta, UUID})


def snapshot(record: Any) -> Any:
    try:
        return _copy(record if type(record) is dict or not isinstance(record, Mapping) else dict(record))
    except RecursionError:  # it contains itself; encoding will refuse it, and name the field
        return copy(record)


def _copy(value: Any) -> Any:
    """The same as ``deepcopy``, which takes ten times as long over the usual types."""
    value_type = type(value)
    if value_type is dict:
        if _IMMUTABLE.issuperset(map(type, value.values())):
            return value.copy()
        return {name: item if type(item) in _IMMUTABLE else _copy(item) for name, item in value.items()}
    if value_type is list:
        return [item if type(item) in _IMMUTABLE else _copy(item) for item in value]
    if isinstance(value, BaseModel):
        model = copy(value)
        for values in (vars(model), model.model_extra):
            if values and not _IMMUTABLE.issuperset(map(type, values.values())):
                values.update(_copy(values))
        return model
    if value_type is memoryview:
        return memoryview(bytes(value))
    try:
        return deepcopy(value)
    except TypeError:  # such as an open file, which encoding refuses
        return value
