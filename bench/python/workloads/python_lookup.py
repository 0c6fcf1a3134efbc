"""`Table.get` by key, beside `numpy.take` by known row number."""

from __future__ import annotations

import mmap
import statistics
from collections.abc import Callable, Sequence

import numpy as np
from keys import DISTRIBUTIONS, Draws, all_distributions
from numpy.typing import NDArray
from options import Options
from race import race
from report import Report

import stepwell as sw

HEADLINE_DIMS, FURTHER_DIMS = (16, 17, 64, 127, 128), (32, 33, 100)
ROWS, KEYS_IN_TURN, BATCH = 4_000_000, 2**20, 65_536
# A full run also has these, and the distributions without targets, at these dims.
SMALL_BATCHES, VARIED_DIMS = (4096, 256, 16), (16, 64)
MOST_CALLS_IN_TURN = 4096
HUGE_PAGE, SWEPT_BYTES = 2**21, 2**27
OURS_NEW, OURS_OUT = "`get(keys)`", "`get(keys, out=)`"
THEIRS_NEW, THEIRS_OUT = "`take(rows, 0)`", '`take(rows, 0, out=, mode="clip")`'

Floats = NDArray[np.float32]
Integers = NDArray[np.int64]
Lookup = Callable[[Integers, Integers], Floats]  # Takes row numbers, and their keys.
Turn = list[tuple[Integers, Integers]]


def huge_floats(count: int) -> Floats:
    """Aligned to a huge page. NumPy's own arrays start mid-way in a cache line."""
    memory = mmap.mmap(-1, 4 * count + HUGE_PAGE, mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, np.float32, count, -np.frombuffer(memory).ctypes.data % HUGE_PAGE)


def lookups(table: sw.Table, array: Floats, batch: int) -> dict[str, Lookup]:
    out = huge_floats(batch * array.shape[1]).reshape(batch, -1)
    return {
        OURS_NEW: lambda _, keys: table.get(keys),
        OURS_OUT: lambda _, keys: table.get(keys, out=out),
        THEIRS_NEW: lambda rows, _: array.take(rows, 0),
        # In the default mode, NumPy would gather into a buffer and copy that to `out`.
        THEIRS_OUT: lambda rows, _: array.take(rows, 0, out, "clip"),
    }


def over_turn(lookup: Lookup) -> Callable[[Turn], None]:
    def run_turn(turn: Turn) -> None:
        for rows, keys in turn:
            lookup(rows, keys)

    return run_turn


class Workload:
    def __init__(self, options: Options, report: Report) -> None:
        self._options, self._report = options, report
        self._draws = Draws(options.shortened(ROWS, BATCH))
        self._values = huge_floats(self._draws.ids.size * max(HEADLINE_DIMS))
        np.random.default_rng(0).random(dtype=np.float32, out=self._values)
        self._swept = huge_floats(SWEPT_BYTES // 4)
        self._swept[:] = 1
        # Drawing takes longer than looking up, so all dims get the same keys.
        self._drawn = {
            distribution: [self._draw(distribution) for _ in range(options.repeats + 1)]
            for distribution in all_distributions(options)
        }

    def run(self, dim: int) -> None:
        ids = self._draws.ids
        array = self._values[: ids.size * dim].reshape(-1, dim)
        budget = 2 * array.nbytes + 2**28
        with sw.Context(threads=1, offload_cpu_size=budget) as context:
            table = sw.Table(dim, context=context)
            for first in range(0, ids.size, BATCH):
                table.put(ids[first : first + BATCH], array[first : first + BATCH])
            for distribution, batch in self._cases(dim):
                self._measure(lookups(table, array, batch), array, distribution, batch)
            assert (len(table), table.stats()["disk_rows"]) == (ids.size, 0)

    def _draw(self, distribution: str) -> Integers:
        batches = self._options.scaled(KEYS_IN_TURN // BATCH)
        return np.concatenate([self._draws.take(distribution, BATCH) for _ in range(batches)])

    def _cases(self, dim: int) -> Sequence[tuple[str, int]]:
        if self._options.headline or dim not in VARIED_DIMS:
            return [(distribution, BATCH) for distribution in DISTRIBUTIONS]
        small = [(distribution, size) for size in SMALL_BATCHES for distribution in DISTRIBUTIONS]
        return [*((distribution, BATCH) for distribution in self._drawn), *small]

    def _measure(
        self, field: dict[str, Lookup], array: Floats, distribution: str, batch: int
    ) -> None:
        drawn = [rows.reshape(-1, batch)[:MOST_CALLS_IN_TURN] for rows in self._drawn[distribution]]
        turns = [list(zip(rows, self._draws.ids[rows], strict=True)) for rows in drawn]
        contenders = {name: over_turn(lookup) for name, lookup in field.items()}
        # The sweep keeps one contender from finding in the CPU's caches what another fetched.
        seconds = race(contenders, iter(turns).__next__, self._options.repeats, self._swept.max)
        for number, (name, lookup) in enumerate(field.items()):
            # Other keys for each, since two share their output.
            rows, keys = turns[number % 2][-1]
            assert np.array_equal(lookup(rows, keys), array[rows]), f"{name} gave wrong rows"
        rates = {name: [drawn[0].size / s / 1e6 for s in taken] for name, taken in seconds.items()}
        self._add(rates, f"dim {array.shape[1]}, {distribution}", distribution, batch)

    def _add(self, rates: dict[str, list[float]], case: str, distribution: str, batch: int) -> None:
        title = "Lookup from Python: M keys/s"
        if batch != BATCH:
            title, case = "Small batches from Python: M keys/s", f"{case}, {batch:,} keys"
        for name, samples in rates.items():
            self._report.add((title, case, name), samples)
        target = 1 if batch == BATCH and distribution in DISTRIBUTIONS else None
        ours, theirs = (
            max(rates[new], rates[out], key=statistics.median)
            for new, out in ((OURS_NEW, OURS_OUT), (THEIRS_NEW, THEIRS_OUT))
        )
        self._report.add_ratio((title, case, "best over best"), ours, theirs, at_least=target)


def run(options: Options, report: Report) -> None:
    workload = Workload(options, report)
    for dim in HEADLINE_DIMS if options.headline else sorted(HEADLINE_DIMS + FURTHER_DIMS):
        workload.run(dim)
