"""docs/pytorch.md and docs/from-torchrec.md, and the package's surface."""

import numpy as np
import pytest
import torch
from tests.python.manual import blocks

import stepwell as sw
import stepwell.torch as swt


def test_the_manuals_code_runs_in_order_and_trains(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in blocks("pytorch.md"):
        exec(block, names)
    assert names["resumed"][0].table.clock == 8 + 4


def test_torchrecs_weights_move_and_the_recipes_run_without_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    users, goods = torch.randn(30, 8), torch.randn(50, 16)
    state = {"embedding_bags.users.weight": users, "embedding_bags.goods.weight": goods}
    torch.save(state, "trained.pt")
    names = {}
    for block in blocks("from-torchrec.md"):
        if "torchrec" not in block:
            exec(block, names)
    bags = torch.tensor([[1, 2], [29, 4]])
    pooled = names["new"](dict.fromkeys(["user", "clicked", "bought"], bags))
    torch.testing.assert_close(pooled["user"], users[bags].sum(1))
    torch.testing.assert_close(pooled["bought"], goods[bags].mean(1))
    narrow = sw.load("goods-0.safetensors")
    errors = narrow["codes"] * narrow["scales"] - goods.numpy()[narrow["keys"]]
    assert errors.shape == goods.shape
    assert (np.abs(errors) <= 0.501 * narrow["scales"]).all()


def test_a_collection_that_moves_from_torchrec_learns_as_it_would_there(tmp_path, monkeypatch):
    rowwise = pytest.importorskip("torchrec.optim.rowwise_adagrad")
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in blocks("from-torchrec.md"):
        exec(block, names)
    old, new, batch = names["old"], names["new"], names["batch"]
    old(batch).values().square().sum().backward()
    rowwise.RowWiseAdagrad(old.parameters(), lr=0.05, eps=1e-8).step()
    for given in batch, batch.to_dict():
        torch.testing.assert_close(new(given), old(batch).to_dict())


def test_only_the_listed_names_are_public_and_each_shows_the_package_as_its_module():
    public = {name: value for name, value in vars(swt).items() if not name.startswith("_")}
    assert sorted(public) == sorted(swt.__all__)
    assert {value.__module__ for value in public.values()} == {"stepwell.torch"}
