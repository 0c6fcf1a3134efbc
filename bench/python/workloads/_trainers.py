"""The programs that train on click logs, each with its own format and its own settings."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from workloads._click_logs import Log, write_numbered, write_raw

LINEAR, FACTORIZED = "logistic regression", "factorization machine"
CORES = sorted(os.sched_getaffinity(0))[:2]


class Trainer(ABC):
    """Works in an empty folder, on the files `log.train`, `log.test`, `model` and `scores`."""

    name: ClassVar[str]
    package: ClassVar[str] = ""  # On PyPI, for a peer.
    # What is tried for each model. The first is timed; a sweep on the log of seed 0 chose it.
    settings: ClassVar[Mapping[str, Sequence[str]]]

    def __init__(self, folder: Path, log: Log) -> None:
        folder.mkdir()
        self._folder = folder
        self._log = log
        self._write(folder / "log")

    @classmethod
    def installed_version(cls) -> str | None:
        try:
            return version(cls.package)
        except PackageNotFoundError:
            return None

    def train(self, setting: str) -> float:
        """The seconds that a process takes to read the log once, train and save the model."""
        shutil.rmtree(self._folder / "model", ignore_errors=True)
        seconds = self._time(self._training(setting))
        # xLearn leaves a parsed copy of the log, which its next run would read instead.
        (self._folder / "log.train.bin").unlink(missing_ok=True)
        return seconds

    def start_seconds(self) -> float:
        """How much of that is only Python, from which a peer's package is started."""
        if not self.package:
            return 0
        return min(self._time([sys.executable, "-c", f"import {self.package}"]) for _ in range(2))

    def predict(self) -> NDArray[np.float64]:
        """A score for each held-out row, from the model that was saved last."""
        self._predict()
        scores = np.loadtxt(self._folder / "scores")
        assert scores.shape == (self._log.labels.size - self._log.training_rows,), self.name
        return scores

    def _time(self, command: Sequence[str], output: str = "output") -> float:
        pinned = ["taskset", "--cpu-list", ",".join(map(str, CORES)), *command]
        # xLearn aborts without a user's name.
        environment = {"USER": "bench", **os.environ}
        with (self._folder / output).open("wb") as file:
            start = time.perf_counter()
            ended = subprocess.run(
                pinned,
                cwd=self._folder,
                env=environment,
                stdout=file,
                stderr=subprocess.PIPE,
                check=False,
            )
            seconds = time.perf_counter() - start
        if ended.returncode != 0:
            raise RuntimeError(f"{self.name} failed: {ended.stderr.decode()}")
        return seconds

    @abstractmethod
    def _write(self, stem: Path) -> None: ...

    @abstractmethod
    def _training(self, setting: str) -> list[str]: ...

    @abstractmethod
    def _predict(self) -> None: ...


class Stepwell(Trainer):
    name = "Stepwell"
    settings: ClassVar = {
        LINEAR: [
            "--dim 0 --lr 0.025 --batch 1024",
            *(f"--dim 0 --lr {lr}" for lr in (0.015, 0.025, 0.05, 0.1, 0.2)),
        ],
        FACTORIZED: [
            *(f"--lr {lr}" for lr in (0.02, 0.015, 0.03, 0.05, 0.1)),
            "--lr 0.02 --batch 512",
        ],
    }

    def _write(self, stem: Path) -> None:
        write_raw(self._log, stem)
        self._program = str(Path(os.environ["STEPWELL_BUILD_DIR"], "stepwell").resolve())

    def _training(self, setting: str) -> list[str]:
        numeric = [str(i) for i, column in enumerate(self._log.columns, 2) if column.numeric]
        flags = ["--numeric", ",".join(numeric)] if numeric else []
        return [self._program, "train", "log.train", "--save", "model", *flags, *setting.split()]

    def _predict(self) -> None:
        self._time([self._program, "predict", "model", "log.test"], "scores")


class VowpalWabbit(Trainer):
    """Its nearest to a factorization machine is `--rank`. `--lrq` visits each pair of features."""

    name = "Vowpal Wabbit"
    package = "vowpalwabbit"
    settings: ClassVar = {
        LINEAR: [
            *(
                f"--ftrl --ftrl_alpha {alpha} --ftrl_beta {beta}"
                for alpha, beta in ((0.08, 1.2), (0.1, 2), (0.05, 1), (0.1, 5), (0.3, 1))
            ),
            *(f"-l {lr}" for lr in (0.2, 0.5, 2)),
            *(f"--adaptive -l {lr}" for lr in (0.05, 0.1)),
        ],
        FACTORIZED: [
            *(f"--rank 8 -q ff -l {lr} --power_t 0" for lr in (0.003, 0.001, 0.01, 0.03)),
            *(f"--rank 8 -q ff -l {lr}" for lr in (0.1, 0.5)),
        ],
    }
    _PROGRAM = (sys.executable, "-m", package, "--quiet")

    def _write(self, stem: Path) -> None:
        # It takes a name that is a number as the feature's place, so none are hashed or collide.
        self._bits = write_numbered(self._log, stem, ("-1 |f", "1 |f"), "").bit_length()

    def _training(self, setting: str) -> list[str]:
        flags = f"-d log.train -f model --loss_function logistic -b {self._bits} {setting}"
        return [*self._PROGRAM, *flags.split()]

    def _predict(self) -> None:
        self._time([*self._PROGRAM, "--testonly", "-d", "log.test", "-i", "model", "-p", "scores"])


XLEARN_TRAINING = """
import sys, xlearn
threads, *words = sys.argv[1:]
model = xlearn.create_fm() if "fm" in words else xlearn.create_linear()
if "norm" not in words:
    model.disableNorm()
model.setQuiet()
model.setTrain("log.train")
chosen = {name: float(value) for name, value in (w.split("=") for w in words if "=" in w)}
model.fit(dict(task="binary", k=8, epoch=1, nthread=int(threads), log="xlearn", **chosen), "model")
"""
XLEARN_PREDICTION = """
import sys, xlearn
model = xlearn.create_linear()
if "norm" not in sys.argv:
    model.disableNorm()
model._set_Param(dict(log="xlearn"))
model.setTest("log.test")
model.predict("model", "scores")
"""


class XLearn(Trainer):
    name = "xLearn"
    package = "xlearn"
    settings: ClassVar = {
        LINEAR: [
            *("lr=0.07 lambda=0", "lr=0.08 lambda=0.002"),
            *(f"lr={lr}" for lr in (0.03, 0.05, 0.08, 0.12, 0.2, 0.5)),
        ],
        FACTORIZED: [
            *(f"fm lr={lr} init=0.1" for lr in (0.03, 0.02, 0.05)),
            *(f"fm lr={lr} init=0.03" for lr in (0.03, 0.05, 0.08, 0.15)),
            *("fm lr=0.05 init=0.03 lambda=0.002", "fm norm", "fm norm lr=0.4 init=0.2 lambda=0"),
        ],
    }

    def _write(self, stem: Path) -> None:
        write_numbered(self._log, stem, ("0", "1"), ":1")

    def _training(self, setting: str) -> list[str]:
        self._words = setting.split()
        return [sys.executable, "-c", XLEARN_TRAINING, str(len(CORES)), *self._words]

    def _predict(self) -> None:
        self._time([sys.executable, "-c", XLEARN_PREDICTION, *self._words])
