"""examples/dlrm.py, alone and under torchrun."""

import contextlib
import io
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from examples import dlrm
from tests.python.core.support import in_soak
from tests.python.distributed.team import Team, rank, ranks
from torch import nn

import stepwell as sw

# 4,865 rows train, so the last batch has one row, and the second rank none of it.
GENERATED = ["--rows", "6082"]


def aucs(output):
    return [
        float(score) for score in re.findall(r"^epoch \d+: test AUC (.*)$", output, re.MULTILINE)
    ]


@pytest.fixture
def run(capsys):
    """On one thread: PyTorch's others spin, which makes small steps crawl on a busy machine."""

    def run(*arguments):
        dlrm.run(dlrm.read_arguments(list(map(str, arguments))))
        return aucs(capsys.readouterr().out)

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield run
    torch.set_num_threads(threads)


def table_in(path):
    return sw.load(path)["embeddings.tables.ids.table"]


def test_auc_is_the_share_of_pairs_in_order():
    scores, labels = torch.tensor([0.1, 0.4, 0.4, 0.3, 0.8]), torch.tensor([0, 0, 1, 1, 1])
    assert dlrm.auc(scores, labels) == (1.5 + 1 + 2) / 6


def test_a_log_of_another_layout_is_refused_by_line():
    with pytest.raises(ValueError, match="line 3 is not a label and 39 cells"):
        dlrm.parse([*dlrm.generate(1), "", "1,2,3"])


def test_it_learns_and_resumes_bit_for_bit(run, tmp_path):
    unbroken = run(*GENERATED, "--epochs", 2, "--save", tmp_path / "unbroken")
    assert unbroken[0] > 0.72
    first = run(*GENERATED, "--save", tmp_path / "broken")
    second = run(*GENERATED, "--epochs", 2, "--save", tmp_path / "broken", "--resume")
    assert first + second == unbroken
    assert table_in(tmp_path / "broken").digest() == table_in(tmp_path / "unbroken").digest()


def under_torchrun(arguments):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    launched = subprocess.run(
        [*launcher, *loopback, dlrm.__file__, *arguments],
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    assert launched.returncode == 0, launched.stderr
    assert "RuntimeWarning" not in launched.stderr
    return launched.stdout


def run_as_rank(arguments):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        dlrm.run(dlrm.read_arguments(arguments), rank(), ranks())
    return printed.getvalue()


def in_a_team(arguments):
    with contextlib.closing(Team(2)) as team:
        return "".join(team.run(run_as_rank, arguments))


@pytest.mark.parametrize("launch", [in_a_team, in_soak(under_torchrun)])
def test_two_ranks_learn_what_one_process_does(run, tmp_path, launch):
    printed = launch([*GENERATED, "--save", str(tmp_path / "two")])
    alone = run(*GENERATED, "--save", tmp_path / "one")
    assert aucs(printed) == pytest.approx(alone, abs=0.003)
    assert sw.load(tmp_path / "two", names=[]).metadata["ranks"] == 2
    keys = [np.sort(table_in(tmp_path / name).export_data()[0]) for name in ("one", "two")]
    np.testing.assert_array_equal(*keys)


class Vocabulary(nn.Module):
    """nn.EmbeddingBag, with a row for each of the log's keys that starts as the table's does."""

    def __init__(self, keys, table):
        super().__init__()
        self.keys = keys.unique()
        first = torch.from_numpy(table.get(self.keys.numpy(), insert=False))
        self.bag = nn.EmbeddingBag.from_pretrained(first, freeze=False, mode="sum")

    def forward(self, features):
        keys = torch.cat(list(features.values()))
        rows = self.bag(torch.searchsorted(self.keys, keys)[:, None])
        return dict(zip(features, rows.chunk(len(features)), strict=True))


def test_on_criteo_it_reaches_the_auc_of_an_exact_vocabulary(run):
    path = Path(os.environ.get("STEPWELL_TEST_DATA", ""), "clicks/criteo_kaggle_10k.tsv")
    if not path.exists():
        pytest.skip("STEPWELL_TEST_DATA has no clicks/criteo_kaggle_10k.tsv")
    lines, options = path.read_text().splitlines(), dlrm.read_arguments([])
    log = dlrm.parse(lines)
    cells = {pair for line in lines for pair in enumerate(line.split("\t")[14:])}
    assert len(log.keys.unique()) == len(cells)

    def reference(learns):
        model = dlrm.make_model(options.dim, options.lr)
        model.embeddings = Vocabulary(log.keys, model.embeddings["ids"].table).requires_grad_(
            learns
        )
        batches = [log[:8000][at : at + options.batch] for at in range(0, 8000, options.batch)]
        optimizer = torch.optim.Adagrad(model.parameters(), options.lr)
        dlrm.train_epoch(model, [optimizer], batches, options.batch)
        return dlrm.evaluate(model, log[8000:])

    (score,), exact, frozen = run(path), reference(True), reference(False)
    print(f"AUC {score:.4f}; on nn.EmbeddingBag {exact:.4f}; with its rows frozen {frozen:.4f}")
    assert score == pytest.approx(exact, abs=0.003)
    # One-hot logistic regression reaches 0.7436 on the same split.
    assert score > max(0.7436 - 0.015, frozen + 0.02)
