"""Prefetching, and DataLoader's forked workers."""

import time

import pytest
import torch
from tests.python.core.support import in_soak
from tests.python.torch.support import ROOMY, TINY, context, integers, twins
from torch.utils.data import DataLoader

import stepwell as sw
import stepwell.torch as swt

COUNT = 20_000


def on_disk(budget=TINY):
    return twins("EmbeddingBag", COUNT, 64, sw.Adagrad(0.1), context(budget))[0]


def train(module, batches):
    optimizer = swt.SparseOptimizer(module)
    for keys in batches:
        module(keys).square().sum().backward()
        optimizer.step()


def test_prefetching_changes_no_result_over_several_epochs():
    loader = DataLoader(integers(COUNT, 200, 4) // torch.tensor([1, 1, 50, 50]), batch_size=25)
    plain, ahead = on_disk(ROOMY), on_disk()
    batches = swt.prefetch(loader, lambda keys: {ahead: keys})
    assert len(batches) == 8
    for _ in range(2):
        train(plain, loader)
        train(ahead, batches)
    assert ahead.table.clock == 16
    assert ahead.table.digest() == plain.table.digest()


@pytest.mark.parametrize("collected", [False, True])
def test_the_next_batchs_rows_arrive_while_this_one_is_in_use(collected):
    module = on_disk("4MB")
    table = module.table
    table.get(range(COUNT, COUNT + 10_000))  # These push the first rows out.
    loader = [
        torch.zeros(0, 1, dtype=torch.int64),
        torch.arange(COUNT // 2, COUNT // 2 + 50)[:, None],
    ]
    if collected:
        module = swt.EmbeddingBagCollection({"a": module})
        loader = [{"a": keys} for keys in loader]
    batches = iter(swt.prefetch(loader, lambda batch: {module: batch}))
    before = table.stats()
    next(batches)
    deadline = time.monotonic() + 20
    while table.stats()["prefetched"] < 50 and time.monotonic() < deadline:
        time.sleep(0.001)
    module(next(batches))
    assert (table.stats()["prefetched"], table.stats()["misses"]) == (50, before["misses"])


@pytest.mark.parametrize("count", [0, 1, 3])
def test_prefetching_gives_every_batch_and_inserts_nothing(count):
    module = swt.Embedding(4)
    batches = swt.prefetch((n for n in range(count)), lambda n: {module: [7] * n})
    assert list(batches) == list(range(count))
    assert len(module.table) == 0


def test_a_failing_loader_has_its_earlier_batches_given_first():
    def loader():
        yield from (1, 2)
        raise OSError("no third")

    given = []
    with pytest.raises(OSError, match="no third"):
        given.extend(swt.prefetch(loader(), lambda _: {}))
    assert given == [1, 2]


class Samples(torch.utils.data.Dataset):
    """A worker's copy holds the module, and tells what it hears when it uses it."""

    def __init__(self, module):
        self.module = module

    def __len__(self):
        return 4

    def __getitem__(self, number):
        keys = integers(COUNT, 50, 4, seed=number)
        try:
            with torch.no_grad():
                self.module(keys)
        except RuntimeError as error:
            if number == 3:
                self.module.table.close()
            return keys, str(error)
        return keys, "no error"


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning", "ignore:This DataLoader will")
@pytest.mark.parametrize("epochs", [2, in_soak(50)])
def test_forked_workers_do_no_harm_while_reads_are_in_flight(epochs):
    plain, module = on_disk(ROOMY), on_disk()
    loader = DataLoader(Samples(module), None, num_workers=4, multiprocessing_context="fork")
    for epoch in range(epochs):
        module.prefetch(integers(COUNT, 2000, seed=epoch))
        for keys, heard in swt.prefetch(loader, lambda batch: {module: batch[0]}):
            assert "fork" in heard
            train(module, [keys])
            train(plain, [keys])
    assert module.table.digest() == plain.table.digest()
