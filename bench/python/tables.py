"""Results as Markdown."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from goals import Claim, Goals
from report import Figure, number
from results import Results, Run


def facts(by_name: Mapping[str, str]) -> str:
    return "\n".join(f"- {name}: {value}" for name, value in by_name.items())


def grid(head: Sequence[str], rule: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (head, rule, *lines))


def of_run(run: Run) -> str:
    """Its tables, then its facts."""
    parts = [table(title, figures, run.judged) for title, figures in run.report.tables().items()]
    return "\n\n".join(filter(None, [*parts, facts(run.report.facts)]))


def table(title: str, figures: Sequence[Figure], judged: bool) -> str:
    columns = list(dict.fromkeys(figure.place.column for figure in figures))
    rows: dict[str, dict[str, Figure]] = {}
    for figure in figures:
        rows.setdefault(figure.place.row, {})[figure.place.column] = figure
    lines = [line(name, row, columns, judged) for name, row in rows.items()]
    return grid([title, *columns], ["---", *["---:"] * len(columns)], lines)


def line(name: str, row: Mapping[str, Figure], columns: Sequence[str], judged: bool) -> list[str]:
    """A target stands beside the row's name if there is only one, and otherwise in its cell."""
    targets = {figure.target for figure in row.values() if figure.target}

    def cell(figure: Figure) -> str:
        text = figure.summary()
        if figure.target and judged:
            text += ", met" if figure.met else ", **missed**"
        return f"{text} ({figure.target})" if figure.target and len(targets) > 1 else text

    head = f"{name} (target: {min(targets)})" if len(targets) == 1 else name
    return [head, *(cell(row[column]) if column in row else "" for column in columns)]


def span(figures: Sequence[Figure]) -> str:
    """From the least median to the greatest."""
    medians = [figure.median for figure in figures]
    return " to ".join(dict.fromkeys(map(number, (min(medians), max(medians)))))


def verdict(figures: Sequence[Figure]) -> str:
    missed = sum(not figure.met for figure in figures)
    if missed == len(figures):
        return "**missed**"
    return f"**missed** in {missed} of {len(figures)}" if missed else "met"


def claim_cells(claim: Claim, results: Results) -> list[str]:
    figures = claim.figures(results)
    measured = [figure for figure in figures if figure.samples]
    gaps = sorted({figure.summary() for figure in figures if not figure.samples})
    if not measured:
        return [claim.label, "", "", "; ".join(gaps) or "not measured"]
    targets = " or ".join(dict.fromkeys(figure.target for figure in measured))
    outcome = (
        verdict(measured) if results.runs[claim.workload].judged else "not judged at this scale"
    )
    return [claim.label, span(measured), targets, "; ".join([outcome, *gaps])]


def verdicts(goals: Goals, results: Results) -> str:
    lines = [
        ["" if position else work, *claim_cells(claim, results)]
        for work, claims in goals.items()
        for position, claim in enumerate(claims)
    ]
    head = ["Work", "Stepwell", "Measured", "Target", "Result"]
    return grid(head, ["---", "---", "---:", "---", "---"], lines)
