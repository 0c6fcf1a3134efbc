"""The JSON file of a run: the machine, the versions, and every figure with its samples."""

from __future__ import annotations

import json
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from options import Options
from report import Figure, Place, Report


@dataclass
class Run:
    """Of one workload."""

    options: Options
    seconds: int
    report: Report

    @property
    def judged(self) -> bool:
        """Targets are set for the full sizes."""
        return self.options.scale == 1


@dataclass
class Results:
    machine: dict[str, str]
    runs: dict[str, Run] = field(default_factory=dict)


def decode_report(encoded: dict[str, Any]) -> Report:
    figures = [Figure(**{**one, "place": Place(*one["place"])}) for one in encoded["figures"]]
    return Report(encoded["facts"], figures)


def encode_figure(figure: Figure) -> dict[str, Any]:
    encoded = {name: value for name, value in asdict(figure).items() if value not in (None, "")}
    return {**encoded, "samples": [float(f"{sample:.5g}") for sample in figure.samples]}


def load(path: Path) -> Results:
    encoded = json.loads(path.read_text(encoding="utf-8"))
    runs = {
        name: Run(Options(**run["options"]), run["seconds"], decode_report(run))
        for name, run in encoded["workloads"].items()
    }
    return Results(encoded["machine"], runs)


def save(results: Results, path: Path) -> None:
    workloads = {
        name: {
            "options": asdict(run.options),
            "seconds": run.seconds,
            "facts": run.report.facts,
            "figures": [encode_figure(figure) for figure in run.report.figures],
        }
        for name, run in results.runs.items()
    }
    whole = {"machine": results.machine, "workloads": workloads}
    text = json.dumps(whole, indent=1, ensure_ascii=False)
    # A figure is four levels deep. A line for each keeps the file small and readable.
    path.write_text(re.sub(r"\n {5,}|\n {4}(?=\})", "", text) + "\n", encoding="utf-8")
