"""Any filter, any sort, any page, with the exact total, on stock Redis and Valkey."""

from zpage import asyncio as asyncio
from zpage.api.collection import Collection
from zpage.api.connect import connect, stop
from zpage.api.database import Database
from zpage.api.query import Query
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
from zpage.model.conditions import Q, parse_lookups
from zpage.model.description import Description, FieldDescription
from zpage.model.markers import Keep, Sort, Tag, Text, Unique
from zpage.model.page import Page
from zpage.ops.checking import Report
from zpage.ops.explain import Explanation

__all__ = [
    "AccessDenied",
    "Collection",
    "Conflict",
    "Database",
    "Description",
    "Error",
    "Explanation",
    "FieldDescription",
    "Forbidden",
    "IndexDamaged",
    "InvalidQuery",
    "InvalidValue",
    "Keep",
    "NotFound",
    "NotReady",
    "OutcomeUnknown",
    "Page",
    "Problem",
    "Q",
    "Query",
    "Report",
    "SchemaError",
    "ServerError",
    "ServerFull",
    "Sort",
    "Tag",
    "Text",
    "Unavailable",
    "UnfitRecords",
    "Unique",
    "Unsupported",
    "connect",
    "parse_lookups",
    "stop",
]
