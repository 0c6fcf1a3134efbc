"""Measures the package beside its peers, checks the results, and prints Markdown."""

from __future__ import annotations

import argparse
import importlib
import os
from importlib.metadata import version

WORKLOADS = (
    *("step", "overhead", "recommender"),
    *("swap_io", "adamw", "planner", "fine_tuning", "inference"),
)
PACKAGES = ("torch", "fbgemm-gpu-cpu", "deepspeed", "transformers", "accelerate", "numpy")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", choices=WORKLOADS, action="append", help="default: all")
    parser.add_argument("--rows", type=int, default=4_000_000, help="in all tables together")
    parser.add_argument("--repeats", type=int, default=5, help="timed turns for each contender")
    options = parser.parse_args()
    # Puts the peers' rows on huge pages, as Stepwell's are. PyTorch reads it when it is imported.
    os.environ["THP_MEM_ALLOC_ENABLE"] = "1"
    packages = ", ".join(f"{name} {version(name)}" for name in PACKAGES)
    print(f"### Python\n\n- {packages}\n- {options.rows:,} rows; {options.repeats} repeats\n")
    for name in options.workload or WORKLOADS:
        importlib.import_module(name).run(options.rows, options.repeats)


if __name__ == "__main__":
    main()
