"""What the command line asks of a workload."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    headline: bool = False  # Only what the headline table needs.
    repeats: int = 5
    scale: float = 1

    def scaled(self, full: int, least: int = 1) -> int:
        return max(least, int(full * self.scale))
