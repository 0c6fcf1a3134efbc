"""The lines of the headline table, and the figures that each is judged by."""

from __future__ import annotations

import re
from dataclasses import dataclass

from report import Figure
from results import Results


@dataclass(frozen=True)
class Claim:
    """Covers the figures that have a target and whose "table / row / column" matches `pattern`."""

    label: str
    workloads: tuple[str, ...]
    pattern: str

    def figures(self, results: Results) -> list[Figure]:
        runs = [results.runs[name] for name in self.workloads if name in results.runs]
        return [
            figure
            for run in runs
            for figure in run.report.figures
            if (figure.target or figure.why_missing)
            and re.search(self.pattern, " / ".join(figure.place))
        ]

    def is_judged(self, results: Results) -> bool:
        return all(results.runs[name].judged for name in self.workloads if name in results.runs)


GOALS: dict[str, list[Claim]] = {
    "Lookup, one thread": [
        Claim("over two-pass abseil", ("lookup",), "two passes"),
    ],
    "Lookup from Python": [Claim("over `numpy.take`", ("python_lookup",), "")],
    "PyTorch training step": [
        Claim("over `nn.EmbeddingBag`", ("step",), "EmbeddingBag"),
        Claim("over FBGEMM", ("step",), "FBGEMM"),
    ],
}
WORKLOADS = {name for claims in GOALS.values() for claim in claims for name in claim.workloads}
