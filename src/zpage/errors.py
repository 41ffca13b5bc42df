"""Every error that zpage raises.

Error
├── InvalidQuery      an unknown field or lookup, a bad page, cursor or option
├── InvalidValue      a value that does not fit its field
├── InvalidSetting    a URL, port or other setting that cannot be used
├── SchemaError       a model, name or prefix that cannot be declared
├── NotFound          no such record, collection or key
├── Conflict          a taken id or unique value, or a false ``only_if``
├── Forbidden         a write that would leave the scope of ``within``
├── UnfitRecords      existing records that could not be indexed as they are
├── NotReady          the index is still being built
├── IndexDamaged      an index key has gone missing
├── OutcomeUnknown    a write was sent and its fate could not be learned
└── ServerError       the server refused
    ├── Unavailable   it is down or cannot be reached
    ├── AccessDenied  it rejects the user, the password or the command
    ├── ServerFull    it has reached ``maxmemory``
    └── Unsupported   it is too old, or set up in a way that is unsafe for zpage
"""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple


class Error(Exception):
    """The base of all zpage errors."""

    #: The place, from 1, of the record that failed in ``add_many`` or ``put_many``, or of the call in a transaction.
    position: int | None = None
    #: How many records ``add_many``, ``put_many``, or a query's ``update`` or ``modify`` wrote before the failure.
    stored: int | None = None

    def __init__(self, *args: object, field: str | None = None) -> None:
        super().__init__(*args)
        #: The one field that the error is about. The message then quotes the values of no other.
        self.field = field


class InvalidQuery(Error, ValueError):
    """The request cannot be answered as it is written."""


class InvalidValue(Error, ValueError):
    """A value does not fit its field. Nothing was changed."""


class InvalidSetting(Error, ValueError):
    """A URL, a port or another setting cannot be used."""


class SchemaError(Error):
    """The declaration cannot be accepted. Nothing was changed."""


class NotFound(Error, LookupError):
    """The record, collection or key does not exist."""


class Conflict(Error):
    """The id or a unique value is taken, or ``only_if`` is false. Nothing was changed."""

    def __init__(
        self, *args: object, field: str | None = None, reason: Literal["id", "unique", "only_if"] | None = None
    ) -> None:
        super().__init__(*args, field=field)
        #: None when other clients kept changing the record, or outside a collection.
        self.reason = reason


class Forbidden(Error):
    """The write would put a record outside the collection's scope. Nothing was changed."""


class Problem(NamedTuple):
    """What is wrong with one key."""

    key: str
    reason: str


class UnfitRecords(Error):
    """Some records do not fit the schema, or a new index or field. ``problems`` lists them."""

    def __init__(self, message: str, problems: Sequence[Problem] = ()) -> None:
        super().__init__(message)
        self.problems = list(problems)


class NotReady(Error):
    """The query needs an index that is still being built."""


class IndexDamaged(Error):
    """A key of the index is missing. ``zpage check --repair`` rebuilds it from the records."""


class OutcomeUnknown(Error):
    """A write was sent, but the server never said whether it was applied. Read the record to find out."""


class ServerError(Error):
    """The server refused a command."""


class Unavailable(ServerError):
    """The server cannot be reached. Nothing was changed."""


class AccessDenied(ServerError):
    """The server rejects the credentials, or the user may not run the command."""


class ServerFull(ServerError):
    """The server has reached ``maxmemory``. Queries and deletes still work."""


class Unsupported(ServerError):
    """The server is too old, or is set up in a way that would corrupt an index."""


def did_you_mean(name: object, names: Iterable[str]) -> str | None:
    """A question that offers the closest of the names, if any is close."""
    from difflib import get_close_matches  # only now, to keep start-up short

    by_lower = {each.lower(): each for each in names}
    close = get_close_matches(str(name)[:200].lower(), by_lower, 1)
    return f"Did you mean {by_lower[close[0]]}?" if close else None
