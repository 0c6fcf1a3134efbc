"""`stepwell train` beside Vowpal Wabbit and xLearn: rows a second, and AUC on held-out rows.

With STEPWELL_BENCH_SWEEP set, it instead tries every setting on the generated log of seed 0.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from keys import click_folder
from numpy.typing import NDArray
from options import Options
from report import Report

from workloads._click_logs import Log, generate, read
from workloads._trainers import FACTORIZED, LINEAR, Stepwell, Trainer, VowpalWabbit, XLearn

ROWS = 1_000_000
TUNING_SEED, MEASURED_SEED = 0, 1
PEERS: tuple[type[Trainer], ...] = (VowpalWabbit, XLearn)
# The headline has each peer only with the model that it is used for.
USUAL_MODELS = {VowpalWabbit.name: LINEAR, XLearn.name: FACTORIZED}
# A contender gets no further turn once it has run this long.
HEADLINE_SECONDS, FULL_SECONDS = 3, 9
# Each log's label, ignored columns and numeric columns.
REAL_LOGS = {
    "criteo_kaggle_10k.tsv": (1, (), range(2, 15)),
    "avazu_10k.csv": (2, (1,), ()),
    "amazon_access.csv": (1, (), ()),
    "adult.csv": (1, (), (2, 4, 6, 12, 13, 14)),
}
AUC, AUC_SCALE = "AUC x 10,000", 10_000
REAL_TABLE = f"Training on real logs: {AUC} on the last fifth, at the best setting"


def held_out_auc(log: Log, scores: NDArray[np.float64]) -> float:
    """How often a held-out click outscores a held-out row without one. A tie counts half."""
    clicked = log.labels[log.training_rows :] == 1
    others = np.sort(scores[~clicked])
    below = np.searchsorted(others, scores[clicked], "left")
    not_above = np.searchsorted(others, scores[clicked], "right")
    return float(AUC_SCALE * np.mean(below + not_above) / 2 / others.size)


@contextmanager
def prepare(kinds: Sequence[type[Trainer]], log: Log) -> Iterator[list[Trainer]]:
    with tempfile.TemporaryDirectory() as folder:
        yield [kind(Path(folder, kind.__name__), log) for kind in kinds]


@dataclass
class Contender:
    trainer: Trainer
    model: str
    seconds: list[float] = field(default_factory=list)
    auc: float = 0


def take_turns(contenders: Sequence[Contender], log: Log, options: Options) -> None:
    os.sync()
    limit = HEADLINE_SECONDS if options.headline else FULL_SECONDS
    for turn in range(options.repeats):
        for each in contenders:
            trainer = each.trainer
            if sum(each.seconds) < limit:
                seconds = trainer.train(trainer.settings[each.model][0])
                each.seconds.append(seconds - trainer.start_seconds())
            if turn == 0:
                each.auc = held_out_auc(log, trainer.predict())


def table_of(model: str) -> str:
    return f"Training on a generated log: {model}"


def report_model(contenders: Sequence[Contender], rows: int, report: Report) -> None:
    """Stepwell is the first."""
    ours = contenders[0]
    for each in contenders:
        table, name = table_of(each.model), each.trainer.name
        report.add_fact(f"{name}, {each.model}", each.trainer.settings[each.model][0])
        report.add((table, name, "K rows/s"), (rows / 1000 / taken for taken in each.seconds))
        report.add((table, name, AUC), [each.auc])
        if each is not ours:
            report.add_ratio(
                (table, name, "Stepwell's speed over it"), each.seconds, ours.seconds, at_least=1
            )
            report.add(
                (table, name, f"Stepwell's lead in {AUC}"), [ours.auc - each.auc], at_least=0
            )


def race_on_generated_log(kinds: Sequence[type[Trainer]], options: Options, report: Report) -> None:
    rows = options.shortened(ROWS, 20_000)
    log = generate(rows, rows // 10, MEASURED_SEED)
    report.add_fact("Generated log", f"{rows:,} rows of {len(log.columns)} cells and a label")
    with prepare(kinds, log) as trainers:
        for model in (LINEAR, FACTORIZED):
            contenders = [
                Contender(trainer, model)
                for trainer in trainers
                if not options.headline or USUAL_MODELS.get(trainer.name, model) == model
            ]
            take_turns(contenders, log, options)
            report_model(contenders, rows, report)


def sweep(kinds: Sequence[type[Trainer]], log: Log) -> Iterator[tuple[str, dict[str, float]]]:
    """Each trainer and model, with the AUC of each of its settings."""
    with prepare(kinds, log) as trainers:
        for model in (LINEAR, FACTORIZED):
            for trainer in trainers:
                found = {}
                for setting in trainer.settings[model]:
                    trainer.train(setting)
                    found[setting] = held_out_auc(log, trainer.predict())
                yield f"{trainer.name}, {model}", found


def compare_on_real_logs(kinds: Sequence[type[Trainer]], report: Report) -> None:
    folder = click_folder()
    for name, columns in REAL_LOGS.items():
        if folder and (folder / name).is_file():
            for row, found in sweep(kinds, read(folder / name, *columns)):
                report.add((REAL_TABLE, row, name), [max(found.values())])
        else:
            report.add_fact(name, "not measured: STEPWELL_TEST_DATA does not hold it")


def installed_peers(report: Report) -> Iterator[type[Trainer]]:
    for peer in PEERS:
        if found := peer.installed_version():
            report.add_fact(peer.name, found)
            yield peer
        else:
            place = table_of(USUAL_MODELS[peer.name]), peer.name, "Stepwell's speed over it"
            report.add_missing(place, f"the package {peer.package} is not installed")


def run(options: Options, report: Report) -> None:
    kinds: list[type[Trainer]] = [Stepwell, *installed_peers(report)]
    if os.environ.get("STEPWELL_BENCH_SWEEP"):
        rows = options.scaled(ROWS, 20_000)
        for table, found in sweep(kinds, generate(rows, rows // 10, TUNING_SEED)):
            for setting, auc in found.items():
                report.add((table, setting, AUC), [auc])
        return
    race_on_generated_log(kinds, options, report)
    if not options.headline:
        compare_on_real_logs(kinds, report)
