"""The keys that contenders are given, drawn as bench/common/data.h describes."""

from __future__ import annotations

import csv
import functools
import os
from collections import Counter
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from options import Options

UNIFORM, ZIPF, CLICKS, DRIFTING = "uniform", "Zipf 1.05", "click logs", "drifting"
# Targets are set for these.
DISTRIBUTIONS = (UNIFORM, ZIPF)
DRAWS_FOR_ONE_RANK = 32
# Each log's separator, lines of header and first categorical column.
LOGS = {"criteo_kaggle_10k.tsv": ("\t", 0, 14), "avazu_10k.csv": (",", 1, 3)}


def click_folder() -> Path | None:
    folder = Path(os.environ.get("STEPWELL_TEST_DATA", "")) / "clicks"
    return folder if all((folder / name).is_file() for name in LOGS) else None


def all_distributions(options: Options) -> tuple[str, ...]:
    """Those with targets and, in a full run, the others."""
    if options.headline:
        return DISTRIBUTIONS
    return (*DISTRIBUTIONS, CLICKS, DRIFTING) if click_folder() else (*DISTRIBUTIONS, DRIFTING)


@functools.cache
def click_counts() -> list[int]:
    """How often each value of each categorical column occurs, the commonest first."""
    folder = click_folder()
    if folder is None:
        raise FileNotFoundError("the click logs are not in $STEPWELL_TEST_DATA/clicks")
    counts: Counter[tuple[str, int, str]] = Counter()
    for name, (separator, header, first) in LOGS.items():
        lines = (folder / name).read_text().splitlines()[header:]
        for row in csv.reader(lines, delimiter=separator):
            counts.update((name, n, value) for n, value in enumerate(row[first:]) if value)
    return sorted(counts.values(), reverse=True)


class Draws:
    """Row numbers below `rows`, with the popular ones scattered. `ids` has each row's key."""

    def __init__(self, rows: int, seed: int = 0) -> None:
        self._random = np.random.default_rng(seed)
        self._by_rank = self._random.permutation(rows)
        self._zipf = np.cumsum(np.arange(1, rows + 1) ** -1.05)
        self._drifted = 0
        # An odd factor is a bijection.
        self.ids = (np.arange(rows, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)).view(np.int64)

    def take(self, distribution: str, count: int) -> NDArray[np.int64]:
        """One batch. The drifting keys move on between batches."""
        rows = self._by_rank.size
        if distribution == UNIFORM:
            return self._random.integers(rows, size=count)
        cumulative = self._clicks if distribution == CLICKS else self._zipf
        ranks = np.searchsorted(cumulative, self._random.random(count) * cumulative[-1])
        if distribution == DRIFTING:
            ranks = (ranks - self._drifted // DRAWS_FOR_ONE_RANK) % rows
            self._drifted += count
        return np.asarray(self._by_rank[ranks], np.int64)

    @functools.cached_property
    def _clicks(self) -> NDArray[np.float64]:
        rows = self._by_rank.size
        repeated = [count for count in click_counts() if count > 1][: rows - 1]
        weights = np.full(rows, sum(click_counts()[len(repeated) :]) / (rows - len(repeated)))
        weights[: len(repeated)] = repeated
        return np.cumsum(weights)
