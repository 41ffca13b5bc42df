"""Every error that zpage raises.

Error
├── InvalidQuery      an unknown field or lookup, a bad page, cursor or option
├── InvalidValue      a value that does not fit its field
├── SchemaError       a model, name or prefix that cannot be declared
├── NotFound          no such record, collection or key
├── Conflict          a taken id or unique value, or a false ``only_if``
├── Forbidden         a write that would leave the scope of ``within``
├── UnfitRecords      existing hashes that could not be indexed as they are
├── NotReady          the index is still being built
├── IndexDamaged      an index key has gone missing
├── OutcomeUnknown    a write was sent and its fate could not be learned
└── ServerError       the server refused
    ├── Unavailable   it is down or cannot be reached
    ├── AccessDenied  it rejects the user, the password or the command
    ├── ServerFull    it has reached ``maxmemory``
    └── Unsupported   it is too old, or set up in a way that is unsafe for zpage
"""

from collections.abc import Sequence
from typing import NamedTuple


class Error(Exception):
    """The base of all zpage errors."""

    #: Set by ``add_many`` and ``put_many``: the failed record's place in the input, from 1.
    position: int | None = None
    #: Set by ``add_many`` and ``put_many``: how many records were stored before the failure.
    stored: int | None = None


class InvalidQuery(Error, ValueError):
    """The request cannot be answered as it is written."""


class InvalidValue(Error, ValueError):
    """A value does not fit its field. Nothing was changed."""


class SchemaError(Error):
    """The declaration cannot be accepted. Nothing was changed."""


class NotFound(Error, LookupError):
    """The record, collection or key does not exist."""


class Conflict(Error):
    """The id or a unique value is taken, or ``only_if`` is false. Nothing was changed."""


class Forbidden(Error):
    """The write would put a record outside the collection's scope. Nothing was changed."""


class Problem(NamedTuple):
    """What is wrong with one key."""

    key: str
    reason: str


class UnfitRecords(Error):
    """Some existing hashes do not fit the schema. All the others were indexed."""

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
