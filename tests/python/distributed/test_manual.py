"""docs/distributed.md."""

import os
from unittest import mock

from tests.python.manual import blocks

import stepwell as sw


def run_example(folder):
    before, names = os.getcwd(), {}
    os.chdir(folder)
    with mock.patch("torch.distributed.init_process_group"):  # The team has its group.
        exec("\n".join(blocks("distributed.md")), names)
    os.chdir(before)
    return len(names["bags"].table)


def test_the_example_trains_one_table_on_both_ranks_data_and_saves_it(team, tmp_path):
    shares = team(2).run(run_example, tmp_path)
    saved = sw.load(tmp_path / "run")["0.table"]
    assert (len(saved), saved.clock) == (sum(shares), 8)
    assert sum(shares) == 2 * 8 * 32 * 5
