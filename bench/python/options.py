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

    def shortened(self, full: int, least: int = 1) -> int:
        """Scaled, and halved for the headline, which has to be quick."""
        return self.scaled(full // 2 if self.headline else full, least)
