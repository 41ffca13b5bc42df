"""What a model says about its indexes, and a collection about its retention."""

from dataclasses import dataclass
from datetime import timedelta
from enum import Enum

from zpage.errors import SchemaError


class Marker(Enum):
    """Goes in a field's ``Annotated[...]``. Markers combine."""

    Tag = "Tag"
    Sort = "Sort"
    Unique = "Unique"
    Text = "Text"

    def __repr__(self) -> str:
        return f"zpage.{self.name}"


#: Equality, ``in``, ``all`` and ``isnull`` on a scalar or a list of them.
Tag = Marker.Tag
#: Equality, ``in``, ranges, ``isnull`` and ``order_by``.
Sort = Marker.Sort
#: No two records may share a value. Equality, ``in`` and ``isnull``.
Unique = Marker.Unique
#: Equality, ``startswith``, ``contains``, ``words``, ``isnull`` and ``order_by`` on a string.
Text = Marker.Text


@dataclass(frozen=True)
class Keep:
    """Keeps only the ``count`` newest records by a ``Sort`` field, or those younger than ``age``, or both.

    ``age`` is in seconds or a timedelta. A numeric field then holds Unix seconds. With neither, all are kept.
    """

    field: str
    count: int | None = None
    age: float | timedelta | None = None

    def __post_init__(self) -> None:
        if self.count is not None and (type(self.count) is not int or not 0 < self.count < 2**32):
            raise SchemaError(f"Keep's count must be a whole number from 1, not {self.count!r}.")
        age = self.age.total_seconds() if isinstance(self.age, timedelta) else self.age
        if age is not None and (type(age) not in (int, float) or not 0 < age < 1e10):
            raise SchemaError(f"Keep's age must be a positive number of seconds or a timedelta, not {self.age!r}.")
        object.__setattr__(self, "age", age)
