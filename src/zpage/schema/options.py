"""What a collection is declared with besides its model: a name, a ``Keep`` rule, compound indexes and other options."""

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal, TypeAlias
from zoneinfo import ZoneInfo

from zpage.errors import SchemaError
from zpage.values import limits
from zpage.values.fields import brief
from zpage.values.numpy_values import from_numpy

#: How records are stored: see storage/forms/.
Storage: TypeAlias = Literal["hash", "json"]
#: The UTC offset for naive times whose zone is unknown. No zone is farther west, so no record is deleted early.
UNKNOWN_OFFSET = -12 * 3600


@dataclass(frozen=True)
class Keep:
    """Keeps only the ``count`` newest records by a ``Sort`` field, or those younger than ``age``, or both.

    ``age`` is in seconds or a timedelta, by the server's clock. A numeric field then holds Unix times, and
    ``tz`` names the zone of dates and naive times. With neither ``count`` nor ``age``, all are kept.
    """

    field: str
    count: int | None = None
    age: float | timedelta | None = None
    tz: str | None = None
    #: Worked out on declaration: the seconds east of UTC at which dates and naive times are read.
    utc_offset: int | None = dataclasses.field(default=None, kw_only=True, compare=False, repr=False)

    def __post_init__(self) -> None:
        for name in "count", "age":
            object.__setattr__(self, name, from_numpy(getattr(self, name)))
        if self.count is not None and (type(self.count) is not int or not 0 < self.count < 2**32):
            raise SchemaError(f"Keep's count must be a whole number from 1, not {self.count!r}.")
        age = self.seconds
        if age is not None and (type(age) not in (int, float) or not 0 < age < 1e10):
            raise SchemaError(f"Keep's age must be a positive number of seconds or a timedelta, not {self.age!r}.")
        object.__setattr__(self, "age", age)
        if self.tz is not None and self.utc_offset is None:
            try:
                ZoneInfo(self.tz)
            except (KeyError, OSError, TypeError, ValueError):
                raise SchemaError(f"Keep's tz must name a zone, such as 'Asia/Shanghai', not {self.tz!r}.") from None

    @property
    def seconds(self) -> float | None:
        """``age`` in seconds, or None if the rule has none."""
        return self.age.total_seconds() if isinstance(self.age, timedelta) else self.age


@dataclass(frozen=True, init=False)
class Index:
    """An index over several fields, for ``db.collection(..., indexes=[...])``. ``-`` descends.

    A query with equalities on the leading fields, and a range or a sort on those that follow, is then read by rank, at
    the same cost at any size. With ``unique``, no two records may agree in all the fields, unless one is None.
    """

    fields: tuple[str, ...]
    unique: bool

    def __init__(self, *fields: str, unique: bool = False) -> None:
        if not 1 <= len(fields) <= limits.SORT_FIELDS:
            raise SchemaError(f"An Index takes from 1 to {limits.SORT_FIELDS} fields, not {len(fields)}.")
        for name in fields:
            if not isinstance(name, str):
                raise SchemaError(f"Give each field of an Index by name, as an argument of its own, not {brief(name)}.")
        if not isinstance(unique, bool):
            raise SchemaError(f"An Index's unique is True or False, not {brief(unique)}.")
        object.__setattr__(self, "fields", fields)
        object.__setattr__(self, "unique", unique)

    def __repr__(self) -> str:
        return f"zpage.Index({', '.join([*map(repr, self.fields), *['unique=True'] * self.unique])})"


@dataclass(frozen=True)
class Options:
    """What ``Database.collection`` takes besides the model. None leaves the stored choice as it is."""

    prefix: str | None = None
    order_by: Sequence[str] | None = None
    keep: Keep | None = None
    adopt: bool = False
    partitions: int | None = None
    indexes: Sequence[Index] = ()
    storage: Storage | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "partitions", from_numpy(self.partitions))
        if self.storage is not None:
            check_storage(self.storage)
        if not isinstance(self.keep, Keep | None):
            raise SchemaError(f"keep takes a zpage.Keep(field, count=..., age=...), not {self.keep!r}.")
        if not isinstance(self.order_by, Sequence | None):
            raise SchemaError(f"order_by takes a field's name or a list of them, not {self.order_by!r}.")
        if not (isinstance(self.indexes, Sequence) and all(isinstance(it, Index) for it in self.indexes)):
            raise SchemaError(f"indexes takes a list of zpage.Index(field, ...), not {self.indexes!r}.")


def check_storage(storage: object) -> None:
    if storage not in ("hash", "json"):
        raise SchemaError(f'storage is "hash" or "json", not {storage!r}.')


def check_name(name: object) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"[\w.-]{1,128}", name) or name == "zpage":
        raise SchemaError(
            f"{name!r} cannot name a collection. Use up to 128 letters, digits, '_', '.' or '-', and not 'zpage'."
        )
