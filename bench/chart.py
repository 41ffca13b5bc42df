"""Draws the README's chart: ``python -m bench.chart FOLDER/paging-1000000.json docs/benchmark.svg``."""

import argparse
import json
from functools import partial
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from bench.harness.report import show

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = {"zpage": "#D55E00", "RediSearch": "#009E73", "PostgreSQL": "#0072B2", "SQLite": "#666666"}
BAR = 0.21
STYLE = {"font.size": 10, "svg.hashsalt": "zpage"}  # with a fixed salt, the same figures give the same file


def draw(report, depth):
    table = next(table for table in report["tables"] if table["title"] == "Pages")
    lines = [dict(zip(table["columns"], row, strict=True)) for row in table["rows"]]
    lines = [line for line in lines if line["Page"] == depth]
    figure = Figure(figsize=(8, 6), layout="constrained")
    axes = figure.subplots()
    for position, (name, colour) in enumerate(COLOURS.items()):
        if lines[0][name] is not None:
            places = [index + (position - 1.5) * BAR for index in range(len(lines))]
            draw_bars(axes, places, lines, name, colour)
    axes.set_yticks(range(len(lines)), [f"{line['Query']}\n{line['Matches']:,} matches" for line in lines])
    axes.set(xscale="log", xlabel="milliseconds, on a logarithmic scale (shorter is better)")
    axes.set_ylim(len(lines) - 0.5, -0.5)
    axes.xaxis.set_major_formatter("{x:,g}")
    axes.margins(x=0.12)
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=9)
    axes.set_title(f"The {depth} page of 20 with its exact total, from {report['rows']:,} rows", loc="left")
    return figure


def draw_bars(axes, places, lines, name, colour):
    """A SQL database gets a pale bar, with a solid one inside it for its time when tailored to the query."""
    times = [line[name] for line in lines]
    labels = list(map(show, times))
    bars = partial(axes.barh, places, height=BAR * 0.9, color=colour)
    if f"{name}, tailored" in lines[0]:
        tailored = [min(line[name], line[f"{name}, tailored"]) for line in lines]
        labels = [f"{label} ({show(ms)})" for label, ms in zip(labels, tailored, strict=True)]
        outer = bars(times, alpha=0.35, label=f"{name}, every column indexed")
        bars(tailored, label=f"({name}, tailored to the query)")
    else:
        outer = bars(times, label=name)
    axes.bar_label(outer, labels, padding=3, fontsize=8, weight="bold" if name == "zpage" else "normal")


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
