"""A collection's retention rule."""

import dataclasses
from dataclasses import dataclass
from datetime import timedelta
from zoneinfo import ZoneInfo

from zpage.errors import SchemaError
from zpage.values.numpy_values import from_numpy

#: For naive times whose zone nobody has told: no zone is farther west, so none is deleted early.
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
