"""Measures Stepwell beside its peers, checks the results, writes JSON and prints Markdown.

Exit status: 0, even if a target is missed; 1 for a wrong result or a failure; 2 for wrong usage.
"""

from __future__ import annotations

import argparse
import importlib.metadata
import os
import platform
import sys
import time
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path

import goals
import results
import tables
from options import Options
from results import Results, Run
from runners import NativeRunner, PythonRunner

Runners = Mapping[str, NativeRunner | PythonRunner]
HEADLINE_REPEATS = 3
PACKAGES = ("numpy", "torch", "fbgemm-gpu-cpu", "deepspeed", "transformers", "accelerate")


def make_parser(names: Sequence[str], build: Path) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--full", action="store_true", help="measure everything, not only the headline's figures")
    add("--workload", choices=names, action="append", help="run this one; keep the others' results")
    add("--results", type=Path, default=build / "bench-results.json", help="default: %(default)s")
    add("--repeats", type=int, help="timed turns for each contender: 3, or 5 with --full")
    add("--scale", type=float, default=Options.scale, help="targets are judged only at 1")
    return parser


def describe_python() -> str:
    installed = {
        found.name.replace("_", "-"): found for found in importlib.metadata.distributions()
    }
    versions = [f"{name} {installed[name].version}" for name in PACKAGES if name in installed]
    return ", ".join([platform.python_version(), *versions])


def measure(runners: Runners, options: Options, found: Results, path: Path) -> list[str]:
    """Saves after each workload, and returns the names of those that failed."""
    failed = []
    for name, runner in runners.items():
        print(f"== {name}", file=sys.stderr)
        start = time.monotonic()
        try:
            report = runner.run(name, options)
        except Exception:
            traceback.print_exc()
            failed.append(name)
            found.runs.pop(name, None)
        else:
            found.runs[name] = Run(options, round(time.monotonic() - start), report)
        results.save(found, path)
    return failed


def main() -> None:
    build = Path(os.environ.setdefault("STEPWELL_BUILD_DIR", os.path.abspath("build")))
    # Puts the peers' rows on huge pages, as Stepwell's are. PyTorch reads it when it is imported.
    os.environ["THP_MEM_ALLOC_ENABLE"] = "1"
    native = NativeRunner(build)
    both: tuple[NativeRunner, PythonRunner] = native, PythonRunner()
    runners = {name: runner for runner in both for name in runner.names()}
    parser = make_parser(list(runners), build)
    flags = parser.parse_args()
    if flags.repeats is None:
        flags.repeats = Options.repeats if flags.full else HEADLINE_REPEATS
    if flags.repeats < 1 or not 0 < flags.scale <= 1:
        parser.error("--repeats must be at least 1, and --scale in (0, 1]")
    names = flags.workload or [
        name for name in runners if flags.full or name in goals.HEADLINE_WORKLOADS
    ]

    found = Results({**native.describe_machine(), "Python": describe_python()})
    if flags.workload and flags.results.exists():
        earlier = results.load(flags.results)
        if earlier.machine.get("Machine") != found.machine.get("Machine"):
            parser.error(f"{flags.results} is from another machine; name a new file in --results")
        found.runs = earlier.runs

    options = Options(not flags.full, flags.repeats, flags.scale)
    failed = measure({name: runners[name] for name in names}, options, found, flags.results)
    detailed = names if flags.full or flags.workload else []
    sections = [tables.of_run(found.runs[name]) for name in detailed if name not in failed]
    if not flags.workload:
        judged = goals.HEADLINE | goals.DENSE if flags.full else goals.HEADLINE
        sections = [tables.facts(found.machine), *sections, tables.verdicts(judged, found)]
    print("", *sections, f"The samples are in {flags.results}.", sep="\n\n")
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
