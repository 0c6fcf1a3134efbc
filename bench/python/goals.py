"""The lines of the tables of verdicts, and the figures that each is judged by."""

from __future__ import annotations

import re
from dataclasses import dataclass

from report import Figure
from results import Results


@dataclass(frozen=True)
class Claim:
    """Covers the figures that have a target and whose "table / row / column" matches `pattern`."""

    label: str
    workload: str
    pattern: str = ""

    def figures(self, results: Results) -> list[Figure]:
        run = results.runs.get(self.workload)
        return [
            figure
            for figure in (run.report.figures if run else [])
            if (figure.target or figure.why_missing)
            and re.search(self.pattern, " / ".join(figure.place))
        ]


Goals = dict[str, list[Claim]]

HEADLINE: Goals = {
    "Lookup, one thread": [
        Claim("speed over a bare gather, dim 16", "lookup", "best gather / dim 16"),
        Claim("speed over a bare gather, dim 64", "lookup", "best gather / dim 64"),
        Claim("speed over two-pass abseil", "lookup", "two passes"),
    ],
    "Lookup from Python": [Claim("speed over `numpy.take`", "python_lookup")],
    "Insert while growing": [
        Claim("speed over abseil's plain loop", "insert", "over absl"),
        Claim("slowest batch over the median", "insert", "slowest"),
    ],
    "PyTorch training step": [
        Claim("speed over `nn.EmbeddingBag`", "step", "EmbeddingBag"),
        Claim("speed over FBGEMM", "step", "FBGEMM"),
    ],
    "Two threads": [
        Claim("lookup's speed over one thread", "lookup", "Two threads"),
        Claim("Adagrad's speed over one thread", "adagrad", "Two threads"),
    ],
    "A tenth in memory": [
        Claim("speed over the disk's ceiling", "disk", "ceiling"),
        Claim("speed over RocksDB, uniform", "disk", "RocksDB's best / uniform"),
        Claim("speed over RocksDB, Zipf", "disk", "RocksDB's best / Zipf"),
        Claim("peak resident MiB", "disk", "peak resident"),
    ],
    "Log cleaned five times": [
        Claim("time over that at the start", "cleaning", "Time"),
        Claim("space over the live bytes", "cleaning", "space"),
    ],
    "Prefetch": [Claim("% of the wait hidden", "prefetch")],
    "Serving": [
        Claim("speed over LMDB or RocksDB, median", "serving", "median"),
        Claim("the same, 99th percentile", "serving", "99"),
    ],
    "`stepwell train`": [
        Claim("speed over Vowpal Wabbit", "train", "Vowpal.*speed"),
        Claim("speed over xLearn", "train", "xLearn.*speed"),
        Claim("lead in AUC, times 10,000", "train", "lead in AUC"),
    ],
    "Scale": [
        Claim("time a key, at ten times the keys", "scale", "Ten times"),
        Claim("time a key, in 200 tables", "scale", "200 tables"),
    ],
}
DENSE: Goals = {
    "Checkpoints": [
        Claim("a full save's transfer rate over fio's", "checkpoint", "over fio's / Full"),
        Claim("a load's transfer rate over fio's", "checkpoint", "over fio's / Load"),
        Claim("an increment of 1%, in % of a full save's time", "checkpoint", "its time"),
    ],
    "Swap I/O": [
        Claim("speed over fio", "swap_io", "over fio"),
        Claim("speed over DeepSpeed", "swap_io", "over DeepSpeed"),
    ],
    "AdamW": [
        Claim("in memory, speed over PyTorch and DeepSpeed", "adamw", "in memory"),
        Claim("state on disk, transfer rate over fio's", "adamw", "on disk"),
    ],
    "The planner": [Claim("bytes read over the optimum", "planner")],
    "Fine-tuning": [Claim("time over PyTorch's, under a quarter budget", "fine_tuning")],
    "A forward pass": [Claim("speed over accelerate's disk offload", "inference")],
}
# Ratios of speed to what a user would otherwise pick, for the README's chart.
PEERS: Goals = {
    "PyTorch training step": [
        Claim("`nn.EmbeddingBag`", "step", "EmbeddingBag"),
        Claim("FBGEMM on the CPU", "step", "FBGEMM"),
    ],
    "Lookup in memory": [
        Claim("abseil's map, in two passes", "lookup", "two passes"),
        Claim("`numpy.take`, with no index", "python_lookup"),
    ],
    "Training, a tenth in memory": [Claim("RocksDB", "disk", "RocksDB's best")],
    "Serving, median latency": [Claim("LMDB or RocksDB", "serving", "median")],
    "`stepwell train`": [
        Claim("Vowpal Wabbit", "train", "Vowpal.*speed"),
        Claim("xLearn", "train", "xLearn.*speed"),
    ],
    "Swap I/O": [Claim("DeepSpeed", "swap_io", "over DeepSpeed")],
    "AdamW in memory": [Claim("PyTorch and DeepSpeed", "adamw", "in memory")],
    "Forward pass from disk": [Claim("accelerate", "inference")],
}
HEADLINE_WORKLOADS = {claim.workload for claims in HEADLINE.values() for claim in claims}
