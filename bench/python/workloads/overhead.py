"""What a Table's methods cost beyond their C calls."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable

import numpy as np
from keys import DISTRIBUTIONS, Draws
from options import Options
from race import threads_label
from report import Report

import stepwell as sw
from stepwell._arrays import float_pointer, int64_pointer
from stepwell._native import check, ffi, lib

ROWS, DIM, KEYS, BAG, CALLS = 4_000_000, 64, 4096, 10, 100


def medians(table: sw.Table, draws: Draws, distribution: str, calls: int) -> dict[str, list[float]]:
    """Microseconds for each method and for its bare call. They alternate, each on new keys."""
    handle, keys = table._open(), np.empty(KEYS, np.int64)
    offsets = np.arange(0, KEYS, BAG)
    gradients, rows = np.ones((KEYS, DIM), np.float32), np.empty((KEYS, DIM), np.float32)
    batch = (handle, int64_pointer(keys), KEYS)
    bags = (int64_pointer(offsets), offsets.size, lib.SW_POOL_SUM, ffi.NULL)
    out, terms = float_pointer(rows), float_pointer(gradients)
    pairs: dict[str, tuple[Callable[[], object], Callable[[], object]]] = {
        "get": (lambda: table.get(keys), lambda: check(lib.sw_table_get(*batch, True, out))),
        "pool": (
            lambda: table.pool(keys, offsets),
            lambda: check(lib.sw_table_pool(*batch, *bags, True, out)),
        ),
        "apply_gradients": (
            lambda: table.apply_gradients(keys, gradients),
            lambda: check(lib.sw_table_apply_gradients(*batch, terms, ffi.NULL)),
        ),
    }
    result = {}
    for name, pair in pairs.items():
        taken: list[list[float]] = [[], []]
        for number, fresh in enumerate(
            draws.ids[draws.take(distribution, 2 * calls * KEYS)].reshape(-1, KEYS)
        ):
            keys[:] = fresh
            start = time.perf_counter()
            pair[number % 2]()
            taken[number % 2].append(time.perf_counter() - start)
        result[name] = [statistics.median(seconds) * 1e6 for seconds in taken]
    pairs["get"][1]()
    np.testing.assert_array_equal(table.get(keys), rows)
    return result


def run(options: Options, report: Report) -> None:
    title = f"Python's cost over the C call, {KEYS:,} keys"
    rows = options.scaled(ROWS, KEYS)
    draws = Draws(rows)
    for threads in (1, 2):
        context = sw.Context(threads=threads, offload_cpu_size=rows * DIM * 16 + 2**28)
        with sw.Table(DIM, optimizer=sw.Adagrad(), context=context) as table:
            table.pool(draws.ids, [0])
            for distribution in DISTRIBUTIONS:
                column = f"{threads_label(threads)}, {distribution}"
                taken = medians(table, draws, distribution, CALLS * options.repeats)
                for name, (method, bare) in taken.items():
                    report.add((title, f"`{name}`: µs in C", column), [bare])
                    place = (title, f"`{name}`: % more from Python", column)
                    report.add(place, [100 * (method / bare - 1)], at_most=10)
