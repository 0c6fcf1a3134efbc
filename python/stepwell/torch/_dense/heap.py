"""Giving the system back the memory of tensors whose bytes have moved into a context.

glibc keeps freed blocks of up to 32 MiB, and small allocations between them stop it from using
them again for PyTorch's aligned ones. Left alone, the process grows as if nothing were offloaded.
"""

from __future__ import annotations

import ctypes
import mmap

from stepwell._context import Context

_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)

# Pages that are given back are slow to get again, so this share of the host budget may gather.
_SLACK_DIVISOR = 4
_LEAST_SLACK, _MOST_SLACK = 2 << 20, 256 << 20


def _resident_bytes() -> int:
    try:
        with open("/proc/self/statm", "rb", buffering=0) as numbers:
            return int(numbers.read(256).split()[1]) * mmap.PAGESIZE
    except OSError:
        return 0


def trim() -> None:
    if _malloc_trim is not None:
        _malloc_trim(ctypes.c_size_t(0))


class _Watch:
    def __init__(self) -> None:
        self._bytes_until_look = 0
        # The least that the process has had outside the budget since the last trim.
        self._level = 0

    def note_moved(self, size: int, context: Context) -> None:
        self._bytes_until_look -= size
        if self._bytes_until_look > 0:
            return
        stats = context.stats()
        slack = min(max(stats["host_budget_bytes"] // _SLACK_DIVISOR, _LEAST_SLACK), _MOST_SLACK)
        self._bytes_until_look = slack // 4
        outside = _resident_bytes() - stats["host_bytes"]
        if outside > self._level + slack:
            trim()
            self._level = _resident_bytes() - stats["host_bytes"]
        else:
            self._level = min(self._level, outside)


note_moved = _Watch().note_moved
