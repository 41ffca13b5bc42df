from hypothesis import example, given
from hypothesis import strategies as st

from zpage.keyspace import escape, unescape, unescape_pattern

NAMES = st.binary() | st.text().map(str.encode) | st.text("\\x0a4*[").map(str.encode)


@given(NAMES)
@example(b"\\x41")
@example("\x9b\u202e".encode())
@example(b"\xed\xa0\x80")
def test_a_name_prints_safely_and_reads_back(name):
    assert escape(name).isprintable()
    assert unescape(escape(name)) == name


def test_ordinary_text_prints_as_it_is():
    assert escape("用户:7 é".encode()) == "用户:7 é"
    assert escape(b"a\n\xff\x1b[2J\\") == r"a\x0a\xff\x1b[2J\\"


def test_an_escaped_byte_in_a_pattern_is_never_a_wildcard():
    assert unescape_pattern(r"\xff\x2a*\?\\x41") == b"\xff" + rb"\**\?\\x41"
