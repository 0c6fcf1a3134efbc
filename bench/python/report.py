"""What a workload found. The C++ program's report has the same meaning and the same JSON."""

from __future__ import annotations

import statistics
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


class Place(NamedTuple):
    """Where a figure is printed. Tables, rows and columns appear in the order of first use."""

    table: str
    row: str
    column: str


@dataclass(frozen=True)
class Figure:
    place: Place
    samples: Sequence[float]
    at_least: float | None = None
    at_most: float | None = None
    why_missing: str = ""

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def target(self) -> str:
        """In words, or empty."""
        if self.at_least is not None:
            return f"at least {self.at_least:.4g}"
        return "" if self.at_most is None else f"at most {self.at_most:.4g}"

    @property
    def met(self) -> bool:
        if self.at_least is not None:
            return self.median >= self.at_least
        return self.at_most is not None and self.median <= self.at_most

    def summary(self) -> str:
        """The median, and half the range as a share of it."""
        if not self.samples:
            return f"not measured: {self.why_missing}"
        if len(self.samples) == 1 or self.median == 0:
            return number(self.median)
        spread = (max(self.samples) - min(self.samples)) / 2 / abs(self.median)
        return f"{number(self.median)} ±{spread:.0%}"


def number(value: float) -> str:
    size = abs(value)
    if size == 0 or size >= 100:
        return f"{value:,.0f}"
    return f"{value:#.3g}".rstrip(".") if size >= 0.1 else f"{value:.2g}"


@dataclass
class Report:
    facts: dict[str, str] = field(default_factory=dict)
    figures: list[Figure] = field(default_factory=list)

    def add_fact(self, name: str, value: str) -> None:
        """Such as a peer's version, or the settings that it was fastest with."""
        self.facts[name] = value
        print(f"{name}: {value}", file=sys.stderr)

    def add(
        self,
        place: tuple[str, str, str],
        samples: Iterable[float],
        *,
        at_least: float | None = None,
        at_most: float | None = None,
    ) -> None:
        """Adds nothing when a contender did not run, and so has no samples."""
        if values := [float(sample) for sample in samples]:
            self._keep(Figure(Place(*place), values, at_least, at_most))

    def add_ratio(
        self,
        place: tuple[str, str, str],
        over: Sequence[float],
        under: Sequence[float],
        *,
        at_least: float | None = None,
        at_most: float | None = None,
    ) -> None:
        """Of the two medians."""
        if over and under:
            ratio = statistics.median(over) / statistics.median(under)
            self.add(place, [ratio], at_least=at_least, at_most=at_most)

    def add_missing(self, place: tuple[str, str, str], why: str) -> None:
        """For a figure that cannot be had here, as when a peer is not installed."""
        self._keep(Figure(Place(*place), [], why_missing=why))

    def tables(self) -> dict[str, list[Figure]]:
        by_title: dict[str, list[Figure]] = {}
        for figure in self.figures:
            by_title.setdefault(figure.place.table, []).append(figure)
        return by_title

    def _keep(self, figure: Figure) -> None:
        self.figures.append(figure)
        target = f" (target: {figure.target})" if figure.target else ""
        print(f"{' / '.join(figure.place)}: {figure.summary()}{target}", file=sys.stderr)
