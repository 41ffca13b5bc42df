"""The right answers over rows that keep changing. NumPy works them out, so that every call can be checked."""

import random

from bench.harness.data import SEED
from bench.harness.programs import require

CHANGED = 10
#: The first rows never change, so a filter that is taken from one of them always has a match.
FIXED = 16


class Oracle:
    """Some fields of rows whose ids count from 1. A field's column has its numbers, or codes for its labels."""

    def __init__(self, rows, fields):
        # Not imported with the module: a new process of the scoreboard must pay for NumPy where zpage needs it.
        self.np = require("numpy")
        self.rows, self.columns, self._labels, self._draw = rows, {}, {}, random.Random(SEED)
        for field in fields:
            values = [row[field] for row in rows]
            if isinstance(values[0], str):
                codes = {}
                values = [codes.setdefault(value, len(codes)) for value in values]
                self._labels[field] = self.np.array(list(codes), object)
            self.columns[field] = self.np.array(values, float if None in values else None)

    def having(self, field, label):
        """A mask of the rows."""
        return self.columns[field] == self._labels[field].tolist().index(label)

    def values(self, field, where):
        return self.decoded(field, self.columns[field][where])

    def decoded(self, field, cells):
        return (self._labels[field][cells] if field in self._labels else cells).tolist()

    def totals(self, field, where, weights=None):
        """By each value of the field among those rows: their number, or the sum of the field ``weights``."""
        cells = self.columns[field][where]
        counts = self.np.bincount(cells)
        totals = self.np.bincount(cells, self.columns[weights][where]) if weights else counts
        [present] = counts.nonzero()
        return dict(zip(self.decoded(field, present), totals[present].tolist(), strict=True))

    def change(self, question):
        """Gives ten rows the values of ten others, and returns them for the caller to store."""
        changed = self._draw.sample(range(FIXED, len(self.rows)), CHANGED)
        for at in changed:
            source = self._draw.randrange(len(self.rows))
            self.rows[at] = self.rows[at] | {field: self.rows[source][field] for field in self.columns}
            for column in self.columns.values():
                column[at] = column[source]
        return [self.rows[at] for at in changed]
