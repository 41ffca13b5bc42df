"""A query's matches in groups."""

from collections.abc import Sequence
from typing import Any

from zpage.api.observing import observed
from zpage.query.aggregates import operations
from zpage.query.aggregates.terms import Aggregate, Grouping
from zpage.query.spec import Spec
from zpage.storage.handle import Handle, for_reading
from zpage.wire.sync_driver import SyncDriver


@observed
class Groups:
    """What ``group_by`` returns. Nothing is sent until ``aggregate`` is called."""

    def __init__(self, handle: Handle, driver: SyncDriver, spec: Spec, grouping: Grouping) -> None:
        self._handle, self._driver, self._spec, self._grouping = handle, driver, spec, grouping

    def __repr__(self) -> str:
        return f"<zpage.Groups of {self._handle.name} by {', '.join(self._grouping.names)}>"

    def aggregate(
        self, /, *, order_by: str | Sequence[str] | None = None, limit: int | None = None, **aggregates: Aggregate
    ) -> list[dict[str, Any]]:
        """A dict for each group that has matches: its keys by field, and each aggregate by the name given here.

        They are in the order of their keys, with None last. ``order_by`` takes those names, with ``-`` to descend.
        """
        handle = for_reading(self._handle)
        return self._driver.run(operations.groups(handle, self._spec, self._grouping, aggregates, order_by, limit))
