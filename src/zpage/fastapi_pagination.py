"""Gives a query to fastapi-pagination, for pages by number, by limit and offset, and by cursor."""

from collections.abc import Callable, Sequence
from inspect import isawaitable
from typing import Any

from fastapi import HTTPException
from fastapi_pagination.api import create_page
from fastapi_pagination.bases import AbstractParams, is_cursor
from fastapi_pagination.utils import verify_params

from zpage.api import collection_async, query
from zpage.errors import InvalidQuery
from zpage.query import left_out, pages, spec
from zpage.storage.handle import Handle
from zpage.wire.effects import Op

__all__ = ["apaginate", "paginate"]

_Transformer = Callable[[Sequence[Any]], Any]


def paginate(
    query: query.Query[Any], params: AbstractParams | None = None, *, transformer: _Transformer | None = None
) -> Any:
    """The page that the request asks for, with its total from the same read. ``transformer`` maps its items."""
    if isinstance(query, collection_async.Query):
        raise InvalidQuery("This query is async. Write `await apaginate(query)`.")
    items, details = query._driver.run(_read(query._reading(), query._spec, params))
    return create_page(transformer(items) if transformer else items, **details)


async def apaginate(
    query: collection_async.Query[Any], params: AbstractParams | None = None, *, transformer: _Transformer | None = None
) -> Any:
    """Like ``paginate``, for an async query. ``transformer`` may be async too."""
    if not isinstance(query, collection_async.Query):
        raise InvalidQuery("This query is sync. Write `paginate(query)`.")
    items, details = await query._driver.run(_read(query._reading(), query._spec, params))
    mapped = transformer(items) if transformer else items
    return create_page(await mapped if isawaitable(mapped) else mapped, **details)


def _read(handle: Handle, asked: spec.Spec, params: AbstractParams | None) -> Op[tuple[list[Any], dict[str, Any]]]:
    params, raw = verify_params(params, "limit-offset", "cursor")
    if not is_cursor(raw):
        window = raw.as_limit_offset().as_slice()
        items, total = yield from pages.between(handle, asked, window.start or 0, window.stop)
        return items, {"params": params, "total": total}
    cursor = raw.cursor.decode(errors="replace") if isinstance(raw.cursor, bytes) else raw.cursor
    try:
        page = yield from pages.page(handle, asked, cursor, 1, raw.size or 1)
    except InvalidQuery as error:
        if "is not a cursor" not in str(error):
            raise
        raise HTTPException(400, "Invalid cursor value") from error  # as the library answers one it cannot decode
    left_out.warn(handle.name, page.left_out)
    following = page.next_cursor if page.has_next and raw.size else None
    return page.items[: raw.size], {"params": params, "total": page.total, "current": cursor, "next_": following}
