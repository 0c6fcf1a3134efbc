"""Draws the manual's charts from a file of results."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import goals
import matplotlib.pyplot as plt
import results
import tables
from report import Figure, number
from results import Results

OURS, THEIRS, MISSED, INK, FAINT = "#0b62c4", "#9aa3ad", "#d1430f", "#1f2328", "#eef1f4"
# An opaque page keeps the text legible on light and dark backgrounds alike.
STYLE: Any = {
    "figure.facecolor": "white",
    "text.color": INK,
    "font.size": 9,
    "svg.hashsalt": "stepwell",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "ytick.left": False,
}
WIDTH, LINE_HEIGHT = 9.5, 0.25
LEAST_MARGIN, MOST_MARGIN = 1 / 4, 8


class Bars(NamedTuple):
    """A panel for each matching column of a table, with a bar for each matching row."""

    workload: str
    title: str
    rows: str = ""
    columns: str = ""


BARS = {
    "lookup": Bars("lookup", "Lookup: M keys/s", "^(?!.*two callers)", "uniform|Zipf"),
    "disk": Bars("disk", "Read-modify-write: thousand", "^(?!.*%)(Stepwell|RocksDB|Ceiling)"),
    "serving": Bars("serving", "Serving: 99th percentile, µs"),
    "step": Bars("step", "A PyTorch step on 1 thread", "Adagrad$"),
}


def plain(markdown: str) -> str:
    return re.sub("[`*]", "", markdown)


def margin(figure: Figure) -> float:
    """How many times better than its target a figure is."""
    if figure.at_least is not None:
        return figure.median / figure.at_least
    assert figure.at_most is not None
    return figure.at_most / figure.median


def draw_claim(axes: Any, line: int, claim: goals.Claim, found: Results) -> None:
    figures = [figure for figure in claim.figures(found) if figure.samples]
    label, measured, target, outcome = map(plain, tables.claim_cells(claim, found))
    colour = INK if all(figure.met for figure in figures) else MISSED
    beside = {"transform": axes.get_yaxis_transform(), "va": "center"}
    axes.text(-0.02, line, label, ha="right", **beside)
    axes.text(1.03, line, measured or outcome.partition(":")[0], color=colour, **beside)
    axes.text(1.45, line, target.replace("at least", "≥").replace("at most", "≤"), **beside)
    # A target of zero, as for a difference, has no place on a scale of ratios.
    for figure in (figure for figure in figures if figure.at_least != 0):
        shown = min(max(margin(figure), LEAST_MARGIN), MOST_MARGIN)
        inside = "o" if figure.met else "X"
        marker = inside if shown == margin(figure) else ">" if figure.met else "<"
        axes.plot(shown, line, marker, color=OURS if figure.met else MISSED, ms=6, alpha=0.8, mew=0)


def draw_peer(axes: Any, line: int, claim: goals.Claim, found: Results) -> None:
    label, measured, _, outcome = map(plain, tables.claim_cells(claim, found))
    beside = {"transform": axes.get_yaxis_transform(), "va": "center"}
    axes.text(-0.02, line, label, ha="right", **beside)
    axes.text(1.03, line, measured or outcome.partition(":")[0], **beside)
    for ratio in (figure.median for figure in claim.figures(found) if figure.samples):
        axes.plot(ratio, line, "o", color=OURS if ratio >= 1 else MISSED, ms=6, alpha=0.8, mew=0)


def draw_lines(
    works: goals.Goals,
    found: Results,
    draw_line: Callable[[Any, int, goals.Claim, Results], None],
    headings: Sequence[str],
    ticks: dict[float, str],
) -> Any:
    """A line for each claim, on a scale of ratios."""
    lines = sum(map(len, works.values()))
    height = LINE_HEIGHT * lines + 1.1
    chart, axes = plt.subplots(figsize=(WIDTH, height))
    chart.subplots_adjust(0.52, 0.75 / height, 0.79, 1 - 0.35 / height)
    across = {"transform": axes.get_yaxis_transform(), "clip_on": False}
    line = 0
    for position, (work, claims) in enumerate(works.items()):
        if position % 2 == 0:
            axes.axhspan(line - 0.5, line + len(claims) - 0.5, -2, 2, fc=FAINT, clip_on=False)
        axes.text(-1.89, line, plain(work), va="center", weight="bold", **across)
        for claim in claims:
            draw_line(axes, line, claim, found)
            line += 1
    for left, heading in zip((1.03, 1.45), headings, strict=False):
        axes.text(left, -0.9, heading, weight="bold", **across)
    axes.axvline(1, color=INK, linewidth=1, zorder=1.5)
    axes.set(xscale="log", xlim=(min(ticks) / 1.15, max(ticks) * 1.15), ylim=(lines - 0.5, -0.5))
    axes.set_xticks(list(ticks), list(ticks.values()))
    axes.set_yticks([])
    axes.minorticks_off()
    return axes


def draw_headline(found: Results) -> Any:
    ticks = {LEAST_MARGIN: "¼", 1 / 2: "½", 1: "target", 2: "2", 4: "4", MOST_MARGIN: "8"}
    axes = draw_lines(goals.HEADLINE, found, draw_claim, ("Measured", "Target"), ticks)
    axes.set_xlabel("Times better than the target. Each mark is one case; a cross is a miss.")
    return axes.figure


def draw_peers(found: Results) -> Any:
    ticks = {1 / 2: "½", 1: "level", 2: "2", 4: "4", 8: "8", 16: "16"}
    axes = draw_lines(goals.PEERS, found, draw_peer, ("Times as fast",), ticks)
    axes.set_xlabel("Stepwell's speed over the peer's. Each dot is one case.")
    return axes.figure


def draw_panel(axes: Any, rows: Sequence[str], figures: Sequence[Figure]) -> None:
    for figure in figures:
        line, middle = rows.index(figure.place.row), figure.median
        least, most = min(figure.samples), max(figure.samples)
        colour = OURS if figure.place.row.startswith("Stepwell") else THEIRS
        whisker = {"xerr": [[middle - least], [most - middle]], "error_kw": {"linewidth": 0.8}}
        axes.barh(line, middle, 0.7, color=colour, **whisker)
        axes.annotate(number(middle), (most, line), (3, 0), textcoords="offset points", va="center")
    axes.set_xlim(0, 1.4 * max(max(figure.samples) for figure in figures))
    axes.set_xticks([])
    axes.spines["bottom"].set_visible(False)


def draw_bars(figures: Sequence[Figure]) -> Any:
    rows = list(dict.fromkeys(figure.place.row for figure in figures))
    columns = list(dict.fromkeys(figure.place.column for figure in figures))
    size = WIDTH, LINE_HEIGHT * len(rows) + 1
    chart = plt.figure(figsize=size, layout="constrained")
    panels = chart.subplots(1, len(columns), sharey=True, squeeze=False)[0]
    for axes, column in zip(panels, columns, strict=True):
        draw_panel(axes, rows, [figure for figure in figures if figure.place.column == column])
        axes.set_title(plain(column), loc="left", size="medium")
    panels[0].set_yticks(range(len(rows)), [plain(row) for row in rows])
    panels[0].invert_yaxis()
    chart.suptitle(plain(figures[0].place.table), x=0.01, ha="left", weight="bold")
    chart.supxlabel("Medians and ranges. Each panel has its own scale, from zero.", size="medium")
    return chart


def chosen_figures(bars: Bars, found: Results) -> list[Figure]:
    run = found.runs.get(bars.workload)
    return [
        figure
        for figure in (run.report.figures if run else [])
        if figure.samples
        and figure.place.table.startswith(bars.title)
        and re.search(bars.rows, figure.place.row)
        and re.search(bars.columns, figure.place.column)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--format", choices=("svg", "png"), default="svg")
    flags = parser.parse_args()
    found = results.load(flags.results)
    plt.rcParams.update(STYLE)
    charts = {"headline": draw_headline(found), "peers": draw_peers(found)}
    for name, bars in BARS.items():
        if figures := chosen_figures(bars, found):
            charts[name] = draw_bars(figures)
        else:
            print(f"The results have no figures for the chart '{name}'.")
    flags.folder.mkdir(parents=True, exist_ok=True)
    for name, chart in charts.items():
        chart.savefig(flags.folder / f"{name}.{flags.format}", metadata={"Date": None})


if __name__ == "__main__":
    main()
