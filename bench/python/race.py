"""Timed turns."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from typing import TypeVar

T = TypeVar("T")


def race(
    contenders: Mapping[str, Callable[[T], object]],
    make_turn: Callable[[], T],
    repeats: int,
    before_each: Callable[[], object] = lambda: None,
) -> dict[str, list[float]]:
    """Each contender's seconds on the same turns, after one untimed. Who starts rotates."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    names = list(contenders)
    for repeat in range(repeats + 1):
        turn = make_turn()
        for name in names[repeat % len(names) :] + names[: repeat % len(names)]:
            before_each()
            start = time.perf_counter()
            contenders[name](turn)
            seconds[name].append(time.perf_counter() - start)
    return {name: taken[1:] for name, taken in seconds.items()}


def threads_label(threads: int) -> str:
    return "1 thread" if threads == 1 else f"{threads} threads"
