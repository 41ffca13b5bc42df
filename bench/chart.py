"""Draws the README's chart: ``python -m bench.chart FOLDER/paging-1000000.json docs/benchmark.svg``."""

import argparse
import json
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from bench.harness.report import show

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = {"zpage": "#D55E00", "RediSearch": "#56B4E9", "PostgreSQL": "#0072B2", "SQLite": "#999999"}
BAR = 0.21
STYLE = {"font.size": 10, "svg.hashsalt": "zpage"}  # with a fixed salt, the same figures give the same file


def draw(report, depth):
    table = next(table for table in report["tables"] if table["title"] == "Pages")
    lines = [dict(zip(table["columns"], row, strict=True)) for row in table["rows"]]
    lines = [line for line in lines if line["Page"] == depth]
    figure = Figure(figsize=(8, 5.6), layout="constrained")
    axes = figure.subplots()
    for position, (name, colour) in enumerate(COLOURS.items()):
        times = [line[name] for line in lines]
        if None not in times:
            places = [index + (position - 1.5) * BAR for index in range(len(lines))]
            bars = axes.barh(places, times, BAR * 0.9, color=colour, label=name)
            weight = "bold" if name == "zpage" else "normal"
            axes.bar_label(bars, list(map(show, times)), padding=3, fontsize=8, weight=weight)
    axes.set_yticks(range(len(lines)), [f"{line['Query']}\n{line['Matches']:,} matches" for line in lines])
    axes.set(xscale="log", xlabel="milliseconds, on a logarithmic scale (shorter is better)")
    axes.set_ylim(len(lines) - 0.5, -0.5)
    axes.xaxis.set_major_formatter("{x:,g}")
    axes.margins(x=0.08)
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    axes.set_title(f"The {depth} page of 20 with its exact total, from {report['rows']:,} rows", loc="left")
    return figure


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.chart", description=__doc__)
    parser.add_argument("report", type=Path, help="the JSON of the paging suite")
    parser.add_argument("picture", type=Path, help="where to write it: an .svg or .png file")
    parser.add_argument("--page", choices=["first", "middle", "last"], default="middle")
    options = parser.parse_args()
    with rc_context(STYLE):
        figure = draw(json.loads(options.report.read_bytes()), options.page)
        figure.savefig(options.picture, dpi=150, metadata={"Date": None})


if __name__ == "__main__":
    main()
