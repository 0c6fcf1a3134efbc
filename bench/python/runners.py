"""Finds the workloads of both languages, and runs each in a process of its own."""

from __future__ import annotations

import importlib
import json
import multiprocessing
import pkgutil
import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import workloads
from options import Options
from report import Report
from results import decode_report


class NativeRunner:
    """Those of `stepwell-bench`."""

    def __init__(self, build: Path) -> None:
        self._program = build / "bench" / "stepwell-bench"

    def names(self) -> list[str]:
        if not self._program.exists():
            return []
        return subprocess.check_output([self._program, "--list"], text=True).split()

    def describe_machine(self) -> dict[str, str]:
        return self._report("--describe").facts if self._program.exists() else {}

    def run(self, name: str, options: Options) -> Report:
        flags = [f"--workload={name}", f"--repeats={options.repeats}", f"--scale={options.scale}"]
        return self._report(*flags, *(["--headline"] if options.headline else []))

    def _report(self, *flags: str) -> Report:
        with tempfile.NamedTemporaryFile() as output:
            subprocess.run([self._program, *flags, f"--json={output.name}"], check=True)
            return decode_report(json.loads(Path(output.name).read_bytes()))


class PythonRunner:
    """The modules of the package `workloads`."""

    def names(self) -> list[str]:
        modules = pkgutil.iter_modules(workloads.__path__)
        return [module.name for module in modules if not module.name.startswith("_")]

    def run(self, name: str, options: Options) -> Report:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            return process.submit(_run_module, name, options).result()


def _run_module(name: str, options: Options) -> Report:
    report = Report()
    importlib.import_module(f"workloads.{name}").run(options, report)
    return report
