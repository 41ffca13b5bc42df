"""How results look outside Python: the page object, and values as JSON or as text.

The command line, exports and the HTTP service all present through here, so they agree.
"""

import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from pydantic_core import to_json, to_jsonable_python

from zpage.query.paging.page import Page

if TYPE_CHECKING:
    from zpage.keyspace import KeyPage

Paged: TypeAlias = "Page[Any] | KeyPage"

_LARGEST_JAVASCRIPT_INTEGER = 2**53 - 1


def page_object(
    page: Paged, content: Iterable[Any] | None = None, *, quote_big_integers: bool = False
) -> dict[str, Any]:
    """The page as front ends expect it, ready for JSON. ``content`` stands in for the page's items.

    The page of a search also has ``match``, ``scores`` and ``highlights``, whose offsets count code points.
    """
    rows = [jsonable(item, quote_big_integers) for item in (page.items if content is None else content)]
    shown = {
        "total": page.total,
        "content": rows,
        "pageIndex": page.number - 1,
        "pageSize": page.size,
        "totalPage": page.pages,
        "hasNext": page.has_next,
        "hasPrevious": page.has_previous,
        "curPageSize": len(rows),
    }
    if isinstance(page, Page):
        shown |= {"nextCursor": page.next_cursor, "leftOut": page.left_out}
        if page.scores is not None:
            shown |= {"match": page.match, "scores": page.scores, "highlights": jsonable(page.highlights)}
    return shown


def jsonable(value: Any, quote_big_integers: bool = False) -> Any:
    """A record or value in JSON's types alone.

    Times become ISO 8601, Decimals and infinities strings, and bytes URL-safe base64.
    ``quote_big_integers`` also makes a string of each integer that JavaScript would round.
    """
    cls = type(value)
    if cls is str or cls is bool or value is None:
        return value
    if cls is int:
        return str(value) if quote_big_integers and abs(value) > _LARGEST_JAVASCRIPT_INTEGER else value
    if cls is float:
        return value if math.isfinite(value) else to_json(value, inf_nan_mode="constants").decode()
    if cls is dict or isinstance(value, Mapping):
        return {
            name if type(name) is str else as_text(name): jsonable(item, quote_big_integers)
            for name, item in value.items()
        }
    if cls is list:
        return [jsonable(item, quote_big_integers) for item in value]
    return jsonable(to_jsonable_python(value, bytes_mode="base64"), quote_big_integers)


def as_text(value: Any) -> str:
    """A value as one cell of a table: nothing for None, text as it is, and otherwise as in JSON."""
    value = jsonable(value)
    if value is None:
        return ""
    return value if isinstance(value, str) else to_json(value).decode()
