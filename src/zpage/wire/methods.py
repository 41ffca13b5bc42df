"""Makes a public method out of an operation, so that one class serves both sync and async callers.

The class holds a ``_driver`` and is generic in its type. ``@operation`` hands the generator to that driver;
the descriptor types below only tell a type checker that the result is awaited when the driver is async.
"""

from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Protocol, cast, overload

from typing_extensions import TypeVar

from zpage.wire.effects import Op, Stream
from zpage.wire.sync_driver import SyncDriver

if TYPE_CHECKING:
    from zpage.wire.async_driver import AsyncDriver

P = ParamSpec("P")
R = TypeVar("R", covariant=True)
D = TypeVar("D", bound="SyncDriver | AsyncDriver", default=SyncDriver, covariant=True)


class Driven(Generic[D]):
    """The base of every class whose methods are operations."""

    _driver: D


class Method(Protocol[P, R]):
    @overload
    def __get__(self, instance: Driven[SyncDriver], owner: Any) -> Callable[P, R]: ...
    @overload
    def __get__(self, instance: "Driven[AsyncDriver]", owner: Any) -> Callable[P, Coroutine[Any, Any, R]]: ...


class StreamingMethod(Protocol[P, R]):
    @overload
    def __get__(self, instance: Driven[SyncDriver], owner: Any) -> Callable[P, Iterator[R]]: ...
    @overload
    def __get__(self, instance: "Driven[AsyncDriver]", owner: Any) -> Callable[P, AsyncIterator[R]]: ...


def operation(function: Callable[Concatenate[Any, P], Op[R]]) -> Method[P, R]:
    @wraps(function)
    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self._driver.run(function(self, *args, **kwargs))

    return cast("Method[P, R]", method)


def streaming(function: Callable[Concatenate[Any, P], Stream[R]]) -> StreamingMethod[P, R]:
    @wraps(function)
    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self._driver.stream(function(self, *args, **kwargs))

    return cast("StreamingMethod[P, R]", method)
