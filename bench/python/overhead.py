"""What a Table's methods cost beyond their C calls."""

from __future__ import annotations

import statistics
import time
from collections import defaultdict
from collections.abc import Callable

import numpy as np
from race import DISTRIBUTIONS, Draws, print_table, verdict

import stepwell as sw
from stepwell._arrays import float_pointer, int64_pointer
from stepwell._native import check, ffi, lib

DIM, KEYS, BAG, CALLS = 64, 4096, 10, 200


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


def run(rows: int, repeats: int) -> None:
    draws = Draws(rows)
    cells: dict[str, list[str]] = defaultdict(list)
    for threads in (1, 2):
        context = sw.Context(threads=threads, offload_cpu_size=rows * DIM * 16 + 2**28)
        with sw.Table(DIM, optimizer=sw.Adagrad(), context=context) as table:
            table.pool(draws.ids, [0])
            for distribution in DISTRIBUTIONS:
                for name, (method, bare) in medians(
                    table, draws, distribution, CALLS * repeats
                ).items():
                    more = 100 * (method / bare - 1)
                    cells[f"`{name}`: µs in C"].append(f"{bare:.0f}")
                    cells[f"`{name}`: % more from Python (target: under 10)"].append(
                        verdict(more, more < 10)
                    )
    columns = [f"{n}, {d}" for n in ("1 thread", "2 threads") for d in DISTRIBUTIONS]
    print_table("Python's cost over the C call, 4,096 keys", columns, cells)
