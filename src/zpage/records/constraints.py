"""Checks values against the constraints in the stored schema, for writers that have no model.

A write may leave a record as far outside them as it already is. Otherwise a value from another program, or from
before a constraint was narrowed, would make the whole record impossible to write back.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from pydantic_core import ErrorDetails, ValidationError

from zpage.errors import InvalidValue
from zpage.records.unknown_values import misfit
from zpage.values import constraints
from zpage.values.fields import Field, brief

#: The values that a record has now in its constrained fields. They are only read once a write has been refused.
Current: TypeAlias = Mapping[str, Any]


class Checker:
    """For one field. It takes coerced values, and those of a JSON field as they would be read back."""

    def __init__(self, field: Field) -> None:
        self._name, self._validator = field.name, constraints.validator(field.constraints or {})

    def refusals(self, column: Sequence[Any], current: Sequence[Current] = ()) -> Iterator[tuple[int, InvalidValue]]:
        """Each error with its row, in order. ``current`` is empty, or has an item for each row."""
        for error in self._errors(column):
            row, *inside = error["loc"]
            had = current[int(row)].get(self._name) if current else None
            if misfit(error) not in map(misfit, self._errors([had])):
                place = ".".join([self._name, *map(str, inside)])
                message = f"{place} cannot take {brief(error['input'])}: {error['msg']}."
                yield int(row), InvalidValue(message, field=self._name)

    def _errors(self, column: Sequence[Any]) -> list[ErrorDetails]:
        try:
            self._validator.validate_python(column)
        except ValidationError as error:
            return error.errors(include_url=False)
        return []
