"""Keys, timed turns and Markdown tables."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")
DISTRIBUTIONS = ("uniform", "Zipf 1.05")


class Draws:
    """Row numbers below `rows`, with the popular ones scattered. `ids` has each row's key."""

    def __init__(self, rows: int, seed: int = 0) -> None:
        self._random = np.random.default_rng(seed)
        self._by_rank = self._random.permutation(rows)
        self._cumulative = np.cumsum(np.arange(1, rows + 1) ** -1.05)
        # An odd factor is a bijection.
        self.ids = (np.arange(rows, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)).view(np.int64)

    def take(self, distribution: str, count: int) -> NDArray[np.int64]:
        if distribution == "uniform":
            return self._random.integers(self._by_rank.size, size=count)
        ranks = np.searchsorted(self._cumulative, self._random.random(count) * self._cumulative[-1])
        return np.asarray(self._by_rank[ranks], np.int64)


def race(
    contenders: Mapping[str, Callable[[T], object]], make_turn: Callable[[], T], repeats: int
) -> dict[str, list[float]]:
    """Each contender's seconds on the same turns, after one untimed. Who starts rotates."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    names = list(contenders)
    for repeat in range(repeats + 1):
        turn = make_turn()
        for name in names[repeat % len(names) :] + names[: repeat % len(names)]:
            start = time.perf_counter()
            contenders[name](turn)
            seconds[name].append(time.perf_counter() - start)
    return {name: taken[1:] for name, taken in seconds.items()}


def figure(samples: Sequence[float]) -> str:
    middle = statistics.median(samples)
    shown = f"{middle:.0f}" if round(middle) >= 100 else f"{middle:.3g}"
    return f"{shown} ±{(max(samples) - min(samples)) / 2 / middle:.0%}"


def verdict(value: float, met: bool) -> str:
    return f"{value:.2f}, {'met' if met else '**missed**'}"


def print_table(title: str, columns: Sequence[str], rows: Mapping[str, Sequence[str]]) -> None:
    print(f"### {title}\n\n|  | {' | '.join(columns)} |\n| --- |{' ---: |' * len(columns)}")
    for name, cells in rows.items():
        print(f"| {name} | {' | '.join(cells)} |")
    print(flush=True)
