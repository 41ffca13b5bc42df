"""Any filter, any sort, any page, with the exact total, on stock Redis and Valkey."""

from zpage import asyncio as asyncio
from zpage.api.connect import connect
from zpage.api.database import Database
from zpage.errors import (
    AccessDenied,
    Conflict,
    Error,
    Forbidden,
    IndexDamaged,
    InvalidQuery,
    InvalidValue,
    NotFound,
    NotReady,
    OutcomeUnknown,
    Problem,
    SchemaError,
    ServerError,
    ServerFull,
    Unavailable,
    UnfitRecords,
    Unsupported,
)

__all__ = [
    "AccessDenied",
    "Conflict",
    "Database",
    "Error",
    "Forbidden",
    "IndexDamaged",
    "InvalidQuery",
    "InvalidValue",
    "NotFound",
    "NotReady",
    "OutcomeUnknown",
    "Problem",
    "SchemaError",
    "ServerError",
    "ServerFull",
    "Unavailable",
    "UnfitRecords",
    "Unsupported",
    "connect",
]
