"""Budgets, misses and traffic on paper, by the library's own estimate. Nothing here is timed."""

from __future__ import annotations

import numpy as np
from keys import DISTRIBUTIONS, UNIFORM
from options import Options
from report import Report

import stepwell as sw

MIB, GIB = 2**20, 2**30
ROWS: dict[str, tuple[int, sw.Optimizer]] = {
    "dim 16, Adagrad": (16, sw.Adagrad()),
    "dim 64, row-wise Adagrad": (64, sw.RowWiseAdagrad()),
    "dim 64, Adagrad": (64, sw.Adagrad()),
    "dim 128, Adam": (128, sw.Adam()),
}
CLUSTER_KEYS, MACHINES, KEYS_IN_STEP = 10**10, 16, 4096 * 26
KEY_BYTES = 8


def distinct_keys(distribution: str, keys: int, draws: int, cached_share: float = 0) -> float:
    """How many a batch is expected to have, other than the most popular, which are cached."""
    cached = int(keys * cached_share)
    # Ranks within a thousandth of each other are taken to be equally popular.
    edges = np.unique([0, cached, *np.geomspace(1, keys, 30_000).round()])
    sizes, ranks = np.diff(edges), (edges[:-1] + edges[1:] + 1) / 2
    weights = np.ones_like(ranks) if distribution == UNIFORM else ranks**-1.05
    drawn = -np.expm1(draws * np.log1p(-weights / (weights @ sizes)))
    return float((drawn * sizes)[edges[:-1] >= cached].sum())


def add_budgets(title: str, keys: int, report: Report) -> None:
    for column, (dim, optimizer) in ROWS.items():
        needs = sw.estimate(keys, dim, optimizer=optimizer)
        for row, field in {
            "Rows, optimizer state and index": "total_bytes",
            "The least host budget": "least_host_bytes",
            "The least disk budget beside it": "least_disk_bytes",
            "A host budget that keeps every row in memory": "memory_only_bytes",
        }.items():
            report.add((title, row, column), [needs[field] / GIB])


def add_misses(report: Report) -> None:
    keys, batch = 10**8, 8192
    title = f"Rows read for 100 keys, in batches of {batch:,}, by the share of rows cached"
    for distribution in DISTRIBUTIONS:
        for share in (0, 0.001, 0.01, 0.1, 0.5):
            reads = distinct_keys(distribution, keys, batch, share)
            report.add((title, distribution, f"{100 * share:g}%"), [100 * reads / batch])


def add_traffic(report: Report) -> None:
    title = f"A step of {KEYS_IN_STEP:,} keys on each machine"
    for distribution in DISTRIBUTIONS:
        distinct = distinct_keys(distribution, CLUSTER_KEYS, KEYS_IN_STEP)
        report.add((title, "Distinct keys that a machine asks for", distribution), [distinct])
        for dim in (16, 64, 128):
            # A key and its row in the forward pass; the key and its gradient in the backward pass.
            sent = distinct * (1 - 1 / MACHINES) * 2 * (KEY_BYTES + 4 * dim)
            row = f"MiB that it sends, and as many that it receives, at dim {dim}"
            report.add((title, row, distribution), [sent / MIB])
        reads = distinct_keys(distribution, CLUSTER_KEYS, MACHINES * KEYS_IN_STEP, 0.1) / MACHINES
        report.add((title, "Rows that it reads, with a tenth cached", distribution), [reads])


def run(_options: Options, report: Report) -> None:
    add_budgets("One table of 100 million keys: GiB", 10**8, report)
    add_misses(report)
    keys = CLUSTER_KEYS // MACHINES
    add_budgets(f"Each machine's {keys // 10**6} million keys: GiB", keys, report)
    add_traffic(report)
