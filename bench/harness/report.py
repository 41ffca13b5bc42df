"""The figures of one suite at one size, as Markdown and JSON."""

import json
from dataclasses import asdict, dataclass, field


@dataclass
class Measure:
    name: str
    value: float | None
    unit: str

    def cells(self):
        unit = self.unit if self.unit in {"x", "%"} else f" {self.unit}"
        return self.name, "not measured" if self.value is None else show(self.value) + unit


@dataclass
class Table:
    title: str
    columns: tuple
    rows: list = field(default_factory=list)

    def add(self, *cells):
        self.rows.append(cells)

    def markdown(self):
        lines = [self.columns, ["---"] * len(self.columns), *self.rows]
        return "\n".join([f"### {self.title}", "", *(f"| {' | '.join(map(show, line))} |" for line in lines)])


@dataclass
class Report:
    suite: str
    title: str
    method: str
    rows: int
    hardware: str
    versions: dict
    measures: list = field(default_factory=list)
    tables: list = field(default_factory=list)
    notes: list = field(default_factory=list)
    missing: dict = field(default_factory=dict)
    failure: str | None = None
    seconds: int = 0

    def markdown(self):
        measures = [measure.cells() for measure in self.measures]
        tables = [Table("Measures", ("Measure", "Result"), measures), *self.tables]
        versions = ", ".join(f"{name} {version}" for name, version in self.versions.items())
        parts = [
            f"## {self.title}: {self.rows:,} rows",
            self.failure and f"**Failed:** {self.failure}",
            *(f"**{name} is missing** from every figure below: {how}." for name, how in self.missing.items()),
            self.method,
            *(table.markdown() for table in tables if table.rows),
            *self.notes,
            f"`python -m bench {self.suite} --rows {self.rows}` took {self.seconds} s on {self.hardware}; "
            f"{versions}.\n",
        ]
        return "\n\n".join(filter(None, parts))

    def save(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        stem = folder / f"{self.suite}-{self.rows}"
        stem.with_suffix(".md").write_text(self.markdown(), encoding="utf-8")
        stem.with_suffix(".json").write_text(json.dumps(asdict(self), indent=1), encoding="utf-8")


def show(cell):
    """A cell as text: three significant digits for a float, and a dash for what was not measured."""
    match cell:
        case None:
            return "–"
        case float() if abs(cell) < 100:
            return f"{cell:.3g}"
        case float() | int():
            return f"{cell:,.0f}"
        case _:
            return str(cell).replace("|", "\\|")
