"""Sort keys keep their values' order, and both encodings give the value back."""

from datetime import UTC

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from zpage.values.types import PAST, TYPES

VALUES = {
    "str": st.text("ab\x00\x01\x02\uffff\U0010ffff", max_size=4) | st.text(),
    "int": st.integers(-(10**99), 10**99),
    "float": st.floats(allow_nan=False),
    "decimal": st.decimals(allow_nan=False, allow_infinity=False) | st.decimals(-2, 2, places=2),
    "bool": st.booleans(),
    "date": st.dates(),
    "datetime": st.datetimes(),
}


@pytest.mark.parametrize("name", VALUES)
@settings(max_examples=200)
@given(data=st.data())
def test_keys(name, data):
    kind = TYPES[name]
    low, high = sorted(data.draw(st.tuples(VALUES[name], VALUES[name])))
    assert kind.load(kind.dump(low)) == kind.unkey(kind.key(low)) == low
    assert kind.key(low) == kind.key(high) if low == high else kind.key(low) + PAST < kind.key(high)


@given(st.datetimes(timezones=st.timezones()))
def test_an_aware_time_has_its_instants_key(time):
    if 1 < time.year < 9999:
        assert TYPES["datetime"].key(time) == TYPES["datetime"].key(time.astimezone(UTC))
