"""Any filter, any sort, any page, with the exact total, on stock Redis and Valkey."""

from zpage import asyncio as asyncio
from zpage.api.collection import Collection
from zpage.api.database import Database, connect, stop
from zpage.api.query import Groups, Query
from zpage.api.transaction import Transaction
from zpage.errors import (
    AccessDenied,
    Conflict,
    Error,
    Forbidden,
    IndexDamaged,
    InvalidQuery,
    InvalidSetting,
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
from zpage.indexes.geo import Distance, Geo
from zpage.indexes.order import Sort
from zpage.indexes.search import Search
from zpage.indexes.tag import Tag, Unique
from zpage.indexes.text import Text
from zpage.lifecycle.checking import IndexStats, Report, Stats
from zpage.query.aggregates.terms import Avg, Bucket, Count, Max, Min, Percentile, Sum
from zpage.query.explain import Explanation
from zpage.query.filter.conditions import Q, parse_lookups
from zpage.query.paging.page import Page
from zpage.query.search.highlights import snippet
from zpage.schema.description import Description, FieldDescription
from zpage.schema.nesting import Unindexed
from zpage.schema.options import Index, Keep
from zpage.values.points import Point
from zpage.values.spellings import Stored

__all__ = [
    "AccessDenied",
    "Avg",
    "Bucket",
    "Collection",
    "Conflict",
    "Count",
    "Database",
    "Description",
    "Distance",
    "Error",
    "Explanation",
    "FieldDescription",
    "Forbidden",
    "Geo",
    "Groups",
    "Index",
    "IndexDamaged",
    "IndexStats",
    "InvalidQuery",
    "InvalidSetting",
    "InvalidValue",
    "Keep",
    "Max",
    "Min",
    "NotFound",
    "NotReady",
    "OutcomeUnknown",
    "Page",
    "Percentile",
    "Point",
    "Problem",
    "Q",
    "Query",
    "Report",
    "SchemaError",
    "Search",
    "ServerError",
    "ServerFull",
    "Sort",
    "Stats",
    "Stored",
    "Sum",
    "Tag",
    "Text",
    "Transaction",
    "Unavailable",
    "UnfitRecords",
    "Unindexed",
    "Unique",
    "Unsupported",
    "connect",
    "parse_lookups",
    "snippet",
    "stop",
]
