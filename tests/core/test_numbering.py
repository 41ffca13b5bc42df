"""The symbols of a batch of texts are numbered as a plain split would find them."""

import random

from zpage.indexes.search.inversion import number_symbols


def test_symbols_of_every_length_keep_apart():
    draw = random.Random(1)
    known = ["".join(draw.choices("abé数", k=draw.randrange(11))) for _ in range(5000)]
    symbols = ["", "abcdefg", "abcdefgh", "abcdefghi", *draw.choices(known, k=20_000)]
    data = "".join(f"{symbol} " for symbol in symbols).encode()
    words, codes, ends = number_symbols(data)
    assert [words[code] for code in codes] == symbols
    assert (words[0], len(words)) == ("", len(set(symbols)))
    assert ends.tolist() == [at for at, byte in enumerate(data) if byte == ord(" ")]
