"""Tools for any keyspace. They need no collection, and work on keys that zpage did not write."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import timedelta
from typing import Any, TypedDict, TypeVar, Unpack

from zpage.errors import InvalidQuery
from zpage.keyspace.audit import Audit, run_audit
from zpage.keyspace.criteria import Where
from zpage.keyspace.keys import ChangeBatch, Changer, Changes, Key, KeyBatch, next_batch, stream_keys
from zpage.keyspace.names import to_bytes
from zpage.keyspace.page import Bound, KeyPage, read_page, read_range
from zpage.keyspace.walk import STEP_KEYS, Walk
from zpage.values.numpy_values import from_numpy
from zpage.wire.effects import Emit, Op, Stream
from zpage.wire.link import Link
from zpage.wire.sync_driver import SyncDriver
from zpage.write.guards import ttl_ms

T = TypeVar("T")

#: ``scan`` returns what it has after looking at this many keys.
MOST_KEYS_PER_SCAN = 100_000


class Filters(TypedDict, total=False):
    """The keywords that every scan takes, beside its glob ``pattern``."""

    #: A literal start of the name, in place of a pattern.
    prefix: str | bytes | None
    #: As TYPE names it: string, hash, list, set, zset or stream.
    type: str | None
    #: Only the keys that never expire.
    no_ttl: bool
    #: A ``Q``, or lookups that must all hold: ``{"age__gte": 18}``. A string's value is the field ``value``.
    where: Where | None
    all_databases: bool
    #: Seconds to wait between steps, for a busy server.
    pause: float


class Keyspace:
    """Reached as ``db.keyspace``.

    A scan runs in short steps, over every primary. It reports each key that exists throughout exactly once,
    and raises rather than end early.
    """

    def __init__(self, link: Link, driver: SyncDriver) -> None:
        self._link, self._driver = link, driver

    def keys(self, pattern: str | bytes | None = None, **filters: Unpack[Filters]) -> Iterator[Key]:
        """Streams the matching keys, in no order. Needs only the right to read."""
        return self._driver.stream(stream_keys(Walk(self._link, pattern, filters)))

    def batches(
        self, pattern: str | bytes | None = None, *, cursor: str | None = None, **filters: Unpack[Filters]
    ) -> Iterator[KeyBatch]:
        """Like ``keys``, a step at a time. Each batch has the cursor from which to resume after it."""
        walk = Walk(self._link, pattern, filters, cursor)
        return self._driver.stream(_steps(walk, lambda: next_batch(walk)))

    def scan(
        self,
        pattern: str | bytes | None = None,
        *,
        cursor: str | None = None,
        size: int = 100,
        **filters: Unpack[Filters],
    ) -> KeyBatch:
        """About ``size`` matches, for bounded work. The scan has ended only when the cursor is None."""
        size = from_numpy(size)
        if not isinstance(size, int) or size < 1:
            raise InvalidQuery(f"A batch cannot hold {size!r} keys. Give a size of 1 or more.")
        count = min(max(size, 10), STEP_KEYS)
        walk = Walk(self._link, pattern, filters, cursor, count)
        return self._driver.run(next_batch(walk, size, min(MOST_KEYS_PER_SCAN, 1000 * count)))

    def audit(
        self,
        pattern: str | bytes | None = None,
        *,
        allow: Iterable[str | bytes] = (),
        examples: int = 0,
        progress: Callable[[int, int], None] | None = None,
        **filters: Unpack[Filters],
    ) -> Audit:
        """Groups the matches into families, each with its count, memory and TTLs.

        A key that never expires is a leak, unless it is zpage's own or matches a glob in ``allow``.
        Each family names up to ``examples`` of its leaks.
        """
        examples = from_numpy(examples)
        if not isinstance(examples, int) or examples < 0:
            raise InvalidQuery(f"A family cannot name {examples!r} leaks. Give a number from 0.")
        globs = [allow] if isinstance(allow, str | bytes) else allow
        return self._driver.run(run_audit(Walk(self._link, pattern, filters), globs, examples, progress))

    def delete(
        self, pattern: str | bytes | None = None, *, dry_run: bool = False, **filters: Unpack[Filters]
    ) -> Changes:
        """Unlinks the matches, checking each again at that moment. Collections are left alone."""
        return self._driver.run(_changer(self._link, pattern, filters, True, None, dry_run).run())

    def expire(
        self,
        pattern: str | bytes | None = None,
        *,
        ttl: float | timedelta,
        dry_run: bool = False,
        **filters: Unpack[Filters],
    ) -> Changes:
        """Gives the matches ``ttl`` seconds to live. Otherwise like ``delete``."""
        return self._driver.run(_changer(self._link, pattern, filters, False, ttl, dry_run).run())

    def changes(
        self,
        pattern: str | bytes | None = None,
        *,
        delete: bool = False,
        expire: float | timedelta | None = None,
        dry_run: bool = False,
        **filters: Unpack[Filters],
    ) -> Iterator[ChangeBatch]:
        """``delete`` or ``expire`` a step at a time, naming the keys. It goes only as far as it is read."""
        changer = _changer(self._link, pattern, filters, delete, expire, dry_run)
        return self._driver.stream(_steps(changer.walk, changer.step))

    def page(
        self,
        key: str | bytes,
        number: int = 1,
        size: int = 20,
        *,
        prefix: str | bytes | None = None,
        min: Bound = None,
        max: Bound = None,
        desc: bool = False,
        join: str | bytes | None = None,
    ) -> KeyPage:
        """A page of a sorted set, list, set, hash or stream, with the total. Nothing is written.

        On a sorted set every page costs the same, and ``prefix`` or ``min`` and ``max`` narrow it.
        ``join`` names each member's record, as in ``"demo:data:{member}"``.
        """
        narrowed = read_range(prefix, min, max)
        template = None if join is None else to_bytes(join)
        return self._driver.run(read_page(self._link, to_bytes(key), number, size, narrowed, desc, template))


def _changer(
    link: Link,
    pattern: str | bytes | None,
    filters: Mapping[str, Any],
    delete: bool,
    ttl: float | timedelta | None,
    dry_run: bool,
) -> Changer:
    if bool(delete) == (ttl is not None):
        raise InvalidQuery("Either delete the keys, or give them a ttl at which to expire.")
    if filters.get("prefix") in ("", b""):
        raise InvalidQuery("The prefix is empty, so it takes in every key. If you mean that, give '*'.")
    return Changer(Walk(link, pattern, filters), ttl_ms(ttl), dry_run)


def _steps(walk: Walk, step: Callable[[], Op[T]]) -> Stream[T]:
    while not walk.done:
        yield Emit([(yield from step())])
