"""Reports the public calls: as OpenTelemetry spans, and in the log when a query is slow.

Neither ever holds a value, an id or an error's message, since those are users' data.
"""

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from inspect import iscoroutinefunction, isfunction
from time import perf_counter
from typing import Any, TypeVar

from zpage.errors import InvalidQuery, InvalidSetting
from zpage.query.filter.planner import split_lookup
from zpage.query.spec import Spec
from zpage.schema.ordering import split_direction

C = TypeVar("C", bound=type)

log = logging.getLogger("zpage")

_DEFAULT_SLOW_MS = 100
_MOST_LOOKUPS = 20
_SPECIAL = {"__getitem__": "slice", "__exit__": "transaction", "__aexit__": "transaction"}


def slow_seconds(slow_ms: float | None) -> float:
    given = os.environ.get("ZPAGE_SLOW_MS") or _DEFAULT_SLOW_MS if slow_ms is None else slow_ms
    try:
        if float(given) >= 0:
            return float(given) / 1000
    except (TypeError, ValueError):
        pass
    raise InvalidSetting("slow_ms and ZPAGE_SLOW_MS take a number of milliseconds, from 0.")


def observed(cls: C) -> C:
    """Wraps each public method that runs an operation. It reads the caller's ``_handle`` and ``_spec``, if any."""
    for name, method in list(vars(cls).items()):
        is_public = name in _SPECIAL or not name.startswith("_")
        if is_public and isfunction(method) and {"_driver", "run"} <= set(method.__code__.co_names):
            setattr(cls, name, wraps(method)(_wrapped(method, _SPECIAL.get(name, name))))
    return cls


def _wrapped(method: Callable[..., Any], name: str) -> Callable[..., Any]:
    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        started, tracer = perf_counter(), _tracer()
        try:
            if not tracer:
                return method(self, *args, **kwargs)
            with _span(tracer, self, name):
                return method(self, *args, **kwargs)
        finally:
            _log_if_slow(self, name, perf_counter() - started)

    async def call_async(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        started, tracer = perf_counter(), _tracer()
        try:
            if not tracer:
                return await method(self, *args, **kwargs)
            with _span(tracer, self, name):
                return await method(self, *args, **kwargs)
        finally:
            _log_if_slow(self, name, perf_counter() - started)

    return call_async if iscoroutinefunction(method) else call


_tracers: dict[object, Any] = {}


def _tracer() -> Any:
    """None until the program has set a provider, which it cannot do without importing the API itself."""
    find_provider = getattr(sys.modules.get("opentelemetry.trace"), "get_tracer_provider", None)
    if not find_provider:
        return None
    provider = find_provider()
    if provider not in _tracers:
        is_idle = type(provider).__name__ in ("ProxyTracerProvider", "NoOpTracerProvider")
        _tracers[provider] = None if is_idle else provider.get_tracer("zpage")
    return _tracers[provider]


@contextmanager
def _span(tracer: Any, caller: Any, name: str) -> Iterator[None]:
    from opentelemetry.trace import SpanKind, StatusCode

    attributes = {"db.system.name": "redis", "db.operation.name": name}
    if hasattr(caller, "_handle"):
        attributes["db.collection.name"] = caller._handle.name
        name = f"{name} {caller._handle.name}"
    with tracer.start_as_current_span(
        name,
        kind=SpanKind.CLIENT,
        attributes=attributes,
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        if hasattr(caller, "_spec") and span.is_recording():
            span.set_attribute("db.query.text", _outline(caller))
        try:
            yield
        except Exception as error:
            span.set_attribute("error.type", type(error).__name__)
            span.set_status(StatusCode.ERROR)
            raise


def _log_if_slow(caller: Any, name: str, seconds: float) -> None:
    # With no handler, Python would print the warning in the middle of a program's own output.
    if hasattr(caller, "_spec") and seconds >= caller._handle.link.slow_seconds and log.hasHandlers():
        log.warning("Slow query, %.0f ms: %s.%s", 1000 * seconds, _outline(caller), name)


def _outline(query: Any) -> str:
    """A query with ``?`` for each value. So is a name that the schema lacks, which may be anybody's text."""
    spec: Spec = query._spec

    def name_of(text: Any, split: Callable[[Any, str], object]) -> str:
        with suppress(InvalidQuery):
            if isinstance(text, str) and text.isprintable() and split(query._handle.view.schema, text):
                return text
        return "?"

    calls = [query._handle.name]
    for call, condition in (("within", spec.scope), ("where", spec.condition)):
        if condition is not None:
            names = ["?"]
            with suppress(RecursionError):  # the query has its own error for that
                names = list(dict.fromkeys(name_of(name, split_lookup) for name, _ in condition.lookups()))
            calls.append(f"{call}({', '.join(f'{name}=?' for name in names[:_MOST_LOOKUPS])})")
    calls += ["search(?)"] if spec.search else []
    if spec.order_by:
        calls.append(f"order_by({', '.join(name_of(name, split_direction) for name in spec.order_by)})")
    return ".".join(calls)
