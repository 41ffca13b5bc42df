"""Arithmetic on single numbers that loses nothing."""

from decimal import MAX_PREC, Context, Decimal
from fractions import Fraction
from typing import Any

from zpage.values import types

EXACT = Context(prec=MAX_PREC)


def to_decimal(whole: int | Decimal, exponent: int = 0) -> Decimal:
    """Times ten to the exponent, and with no zeros after its last digit, as a key gives it."""
    return EXACT.add(EXACT.normalize(EXACT.scaleb(whole, exponent)), 0)


def to_fraction(number: Any) -> Fraction:
    """A float stands for its shortest digits, so 0.1 is a tenth."""
    number = types.number(number)
    return Fraction(repr(number)) if isinstance(number, float) else Fraction(number)


def quotient(total: float | Decimal, count: int) -> float | Decimal | None:
    if not count:
        return None
    if isinstance(total, Decimal) or (isinstance(total, int) and abs(total) > count << 53):
        return Context(prec=max(28, len(Decimal(total).as_tuple().digits))).divide(total, count)
    return total / count
