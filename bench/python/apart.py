"""A contender in a process of its own, so that its memory can be measured."""

from __future__ import annotations

import multiprocessing
import re
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

_objects: list[Any] = []


def _make(kind: Callable[..., object], *arguments: object) -> None:
    _objects.append(kind(*arguments))


def _call(method: str, *arguments: object) -> Any:
    return getattr(_objects[0], method)(*arguments)


def resident_mib(field: str = "VmHWM") -> float:
    """The peak, or with "VmRSS" the present size."""
    found = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    assert found is not None
    return int(found[1]) / 1024


class Apart:
    def __init__(self, kind: Callable[..., object], *arguments: object) -> None:
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._process.submit(_make, kind, *arguments).result()

    def call(self, method: str, *arguments: object) -> Any:
        return self._process.submit(_call, method, *arguments).result()

    def peak_mib(self) -> float:
        return self._process.submit(resident_mib).result()

    def close(self) -> None:
        self._process.shutdown()
