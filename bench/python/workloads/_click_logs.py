"""Click logs, generated or real, and the same rows in the peers' formats."""

from __future__ import annotations

import csv
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

# The ranges of the 13 counts, and the sizes of the 26 vocabularies, after Criteo's Kaggle log.
COUNTS = (50, 3000, 500, 60, 200_000, 2000, 300, 60, 1500, 5, 30, 10, 80)
VOCABULARIES = (
    *(1460, 580, 10_000_000, 2_200_000, 300, 24, 12_500, 630, 3, 93_000, 5700, 8_400_000, 3200),
    *(27, 15_000, 5_500_000, 10, 5700, 2200, 4, 7_000_000, 18, 15, 290_000, 105, 140_000),
)
SKEW = 1.1
FACTORS = 2
ROWS_AT_ONCE = 8192


@dataclass
class Column:
    values: list[str]
    codes: NDArray[np.int32]  # For each row, its place in `values`.
    numeric: bool

    def features(self) -> NDArray[np.int64]:
        """For each value, a number from 0 that is shared as the command shares a key."""
        if not self.numeric:
            return np.arange(len(self.values))
        numbers = np.array([float(text or "-inf") for text in self.values])
        buckets = np.where(numbers > 2, 3 + np.floor(np.log(np.maximum(numbers, 2)) ** 2), numbers)
        return np.unique(buckets, return_inverse=True)[1]


@dataclass
class Log:
    labels: NDArray[np.int32]
    columns: list[Column]
    training_rows: int  # The rest are held out.


def draw_column(random: np.random.Generator, rows: int, size: int, numeric: bool) -> Column:
    """Frequencies follow a power law. One common value is the empty cell."""
    low = (size + 1) ** (1 - SKEW)
    ranks = ((1 - random.random(rows) * (1 - low)) ** (1 / (1 - SKEW))).astype(np.int32) - 1
    occurs = np.zeros(size + 1, bool)
    occurs[ranks] = True
    present = np.flatnonzero(occurs)
    places = np.empty(size + 1, np.int32)
    places[present] = np.arange(present.size)
    if numeric:
        values = [str(count) for count in present.tolist()]
    else:
        values = [f"{bits:08x}" for bits in ((present + size) * 0x9E3779B1 % 2**32).tolist()]
    values[int(random.integers(min(len(values), 8)))] = ""
    return Column(values, places[ranks], numeric)


def generate(training_rows: int, test_rows: int, seed: int = 0) -> Log:
    """Each feature has a hidden effect, and those of small vocabularies work on each other."""
    random = np.random.default_rng(seed)
    rows = training_rows + test_rows
    columns = [draw_column(random, rows, size, True) for size in COUNTS]
    columns += [draw_column(random, rows, size, False) for size in VOCABULARIES]
    logits = np.zeros(rows, np.float32)
    earlier_tastes = np.zeros((FACTORS, rows), np.float32)
    for column, size in zip(columns, COUNTS + VOCABULARIES, strict=True):
        features = column.features()
        effects, *tastes = random.standard_normal((1 + FACTORS, features.size), np.float32)
        logits += (0.22 * effects[features])[column.codes]
        if size < 1000:
            for factor, taste in enumerate(tastes):
                own = (0.18 * taste[features])[column.codes]
                logits += own * earlier_tastes[factor]
                earlier_tastes[factor] += own
    labels = random.logistic(size=rows) < logits - logits.mean() - 1.4
    return Log(labels.astype(np.int32), columns, training_rows)


def read(path: Path, label: int, ignored: Collection[int], numeric: Collection[int]) -> Log:
    """Holds out the last fifth. Columns count from 1, and only a .csv file has a header."""
    has_header = path.suffix == ".csv"
    with path.open(newline="") as file:
        rows = list(csv.reader(file, delimiter="," if has_header else "\t"))[has_header:]
    columns = []
    for number, cells in enumerate(zip(*rows, strict=True), 1):
        if number != label and number not in ignored:
            values, codes = np.unique(cells, return_inverse=True)
            columns.append(Column(values.tolist(), codes.astype(np.int32), number in numeric))
    return Log(np.array([row[label - 1] for row in rows], np.int32), columns, len(rows) * 4 // 5)


def write_parts(log: Log, stem: Path, labels: Sequence[str], cells: Iterable[list[str]]) -> None:
    """Writes STEM.train and STEM.test. `cells` has the text of each value of each column."""
    texts = [np.array(each, "S") for each in (labels, *cells)]
    codes = [log.labels, *(column.codes for column in log.columns)]
    parts = {".train": (0, log.training_rows), ".test": (log.training_rows, log.labels.size)}
    # Cells are padded with zeros to their column's width, which are then taken out.
    lines = np.empty(
        ROWS_AT_ONCE, [*((f"f{i}", t.dtype) for i, t in enumerate(texts)), ("end", "S1")]
    )
    lines["end"] = b"\n"
    for suffix, (first, end) in parts.items():
        with stem.with_suffix(suffix).open("wb") as file:
            for start in range(first, end, ROWS_AT_ONCE):
                count = min(ROWS_AT_ONCE, end - start)
                for i, text in enumerate(texts):
                    lines[f"f{i}"][:count] = text.take(codes[i][start : start + count])
                file.write(lines[:count].tobytes().translate(None, b"\0"))


def write_raw(log: Log, stem: Path) -> None:
    """As Criteo publishes its logs: tabs, and no header."""
    write_parts(
        log, stem, ("0", "1"), (["\t" + text for text in each.values] for each in log.columns)
    )


def number_features(log: Log) -> list[NDArray[np.int64]]:
    """For each value of each column, its feature's number from 1, or 0 if training lacks it."""
    numbered = []
    used = 0
    for column in log.columns:
        features = column.features()
        trained = np.zeros(features.size, bool)
        trained[features[column.codes[: log.training_rows]]] = True
        numbered.append(np.where(trained, used + np.cumsum(trained), 0)[features])
        used += int(trained.sum())
    return numbered


def write_numbered(log: Log, stem: Path, labels: Sequence[str], ending: str) -> int:
    """Writes each feature as a space, its number and `ending`. Returns the highest number."""
    numbered = number_features(log)
    cells = ([f" {n}{ending}" if n else "" for n in column.tolist()] for column in numbered)
    write_parts(log, stem, labels, cells)
    return max(int(column.max()) for column in numbered)
