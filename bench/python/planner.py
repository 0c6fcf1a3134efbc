"""Bytes read in a step that repeats, beside the least that a cache of the same size could read."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from race import print_table, verdict

import stepwell as sw

MIB = 2**20
TENSORS, BYTES_A_ROW = 128, 256
WARMING_STEPS = 2


def least_reads(step: Sequence[tuple[int, int]], capacity: int, steps: int) -> float:
    """Misses a step when the page that is needed latest leaves, which is the offline optimum."""
    trace = list(step) * (WARMING_STEPS + steps + 1)
    next_uses = [0] * len(trace)
    seen: dict[tuple[int, int], int] = {}
    for position in reversed(range(len(trace))):
        next_uses[position] = seen.get(trace[position], len(trace))
        seen[trace[position]] = position
    cached: dict[tuple[int, int], int] = {}
    latest: list[tuple[int, tuple[int, int]]] = []
    misses = 0
    for position, page in enumerate(trace[: -len(step)]):
        misses += page not in cached and position >= WARMING_STEPS * len(step)
        while page not in cached and len(cached) >= capacity:
            use, victim = heapq.heappop(latest)
            if cached.get(victim) == -use:
                del cached[victim]
        cached[page] = next_uses[position]
        heapq.heappush(latest, (-next_uses[position], page))
    return misses / steps


def bytes_read(
    sizes: Sequence[int], order: Sequence[int], budget: int, steps: int, plans: bool
) -> float:
    with sw.Context(offload_cpu_size=budget, auto_offload=plans) as context:
        tensors = [
            sw.Tensor(np.full(size * MIB, number, np.uint8), context=context)
            for number, size in enumerate(sizes)
        ]
        context.step()
        totals = []
        for _ in range(WARMING_STEPS + steps):
            for number in order:
                with tensors[number].acquire() as view:
                    assert (view[::4096] == number).all()
            context.step()
            totals.append(context.stats()["bytes_read"])
        return float(totals[-1] - totals[WARMING_STEPS - 1]) / steps


def run(rows: int, repeats: int) -> None:
    random = np.random.default_rng(0)
    mean = max(1, rows * BYTES_A_ROW // TENSORS // MIB)
    sizes = random.integers(1, 2 * mean, TENSORS, endpoint=True).tolist()
    budget = sum(sizes) // 4
    orders = {
        "a cycle": [*range(TENSORS)],
        "forward and back": [*range(TENSORS), *reversed(range(TENSORS))],
        "random, with repeats": random.integers(TENSORS, size=2 * TENSORS).tolist(),
    }
    cells: dict[str, list[str]] = defaultdict(list)
    for order in orders.values():
        pages = [(number, page) for number in order for page in range(sizes[number])]
        least = least_reads(pages, budget, repeats)
        planned, unplanned = (
            bytes_read(sizes, order, budget * MIB, repeats, plans) / MIB for plans in (True, False)
        )
        cells["Stepwell"].append(f"{planned:.0f}")
        cells["Stepwell, `auto_offload=False`"].append(f"{unplanned:.0f}")
        cells["The offline optimum"].append(f"{least:.0f}")
        cells["Stepwell over the optimum (target: at most 1.1)"].append(
            verdict(planned / least, planned <= 1.1 * least)
        )
    title = f"The planner, {sum(sizes)} MiB of tensors under a quarter of that: MiB read a step"
    print_table(title, list(orders), cells)
