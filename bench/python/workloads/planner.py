"""Bytes read in a step that repeats, beside the least that a cache of the same size could read."""

from __future__ import annotations

import heapq
from collections.abc import Sequence

import numpy as np
from options import Options
from report import Report

import stepwell as sw

MIB = 2**20
TENSORS, MEAN_MIB = 128, 7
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


def run(options: Options, report: Report) -> None:
    random = np.random.default_rng(0)
    mean = options.scaled(MEAN_MIB)
    sizes = random.integers(1, 2 * mean, TENSORS, endpoint=True).tolist()
    budget = sum(sizes) // 4
    orders = {
        "a cycle": [*range(TENSORS)],
        "forward and back": [*range(TENSORS), *reversed(range(TENSORS))],
        "random, with repeats": random.integers(TENSORS, size=2 * TENSORS).tolist(),
    }
    title = f"The planner, {sum(sizes)} MiB of tensors under a quarter of that: MiB read a step"
    for column, order in orders.items():
        pages = [(number, page) for number in order for page in range(sizes[number])]
        least = least_reads(pages, budget, options.repeats)
        planned, unplanned = (
            bytes_read(sizes, order, budget * MIB, options.repeats, plans) / MIB
            for plans in (True, False)
        )
        report.add((title, "Stepwell", column), [planned])
        report.add((title, "Stepwell, `auto_offload=False`", column), [unplanned])
        report.add((title, "The offline optimum", column), [least])
        report.add((title, "Stepwell over the optimum", column), [planned / least], at_most=1.1)
