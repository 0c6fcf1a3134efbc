"""Fills the marked places of Markdown pages from a file of results, and leaves the rest alone.

A place starts with a line `<!-- figures: WHAT -->` and ends with `<!-- end -->`. WHAT is `machine`,
`headline`, `dense`, a workload, or a workload and the first words of some of its tables' titles.
"""

from __future__ import annotations

import argparse
import re
import sys
from collections import Counter
from pathlib import Path

import goals
import results
import tables
from results import Results

# What is replaced holds no marker, so that a forgotten end costs no prose.
PLACE = re.compile(
    r"^(<!-- figures: (\S+) (.*?) ?-->\n)(?:(?!<!--).*\n)*(<!-- end -->)", re.MULTILINE
)


class Filler:
    def __init__(self, found: Results) -> None:
        self._found = found
        self._summaries = {
            "machine": tables.facts(found.machine),
            "headline": tables.verdicts(goals.HEADLINE, found),
            "dense": tables.verdicts(goals.DENSE, found),
        }
        self._uses = Counter(
            {(name, title): 0 for name, run in found.runs.items() for title in run.report.tables()}
        )

    def fill(self, page: str) -> str:
        return PLACE.sub(lambda at: f"{at[1]}\n{self._text(at[2], at[3])}\n\n{at[4]}", page)

    def misplaced(self) -> list[str]:
        """The tables that do not stand exactly once in the pages filled so far."""
        return [
            f"{name}: '{title}' stands in {uses} places"
            for (name, title), uses in self._uses.items()
            if uses != 1
        ]

    def _text(self, name: str, start: str) -> str:
        if name in self._summaries:
            return self._summaries[name]
        if name not in self._found.runs:
            return "Not measured."
        run = self._found.runs[name]
        chosen = {t: figures for t, figures in run.report.tables().items() if t.startswith(start)}
        self._uses.update((name, title) for title in chosen)
        parts = [tables.table(title, figures, run.judged) for title, figures in chosen.items()]
        return "\n\n".join(parts) if start else tables.of_run(run)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("pages", type=Path, nargs="+")
    flags = parser.parse_args()
    filler = Filler(results.load(flags.results))
    for page in flags.pages:
        page.write_text(filler.fill(page.read_text(encoding="utf-8")), encoding="utf-8")
    if misplaced := filler.misplaced():
        sys.exit("\n".join(["Each table should stand once:", *misplaced]))


if __name__ == "__main__":
    main()
