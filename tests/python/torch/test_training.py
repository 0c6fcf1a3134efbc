"""Whole runs, against PyTorch's optimizers and across budgets."""

import gc

import pytest
import torch
from tests.python.core.support import in_soak
from tests.python.torch.support import (
    ROOMY,
    TINY,
    Model,
    assert_same_models,
    context,
    integers,
    model_twins,
    random,
    rows,
)

import stepwell as sw
import stepwell.torch as swt

COUNT, DIM = 6000, 64

# With a tiny eps, rounding in a gradient near zero would decide a whole step.
OPTIMIZERS = {
    "sgd": (sw.SGD, torch.optim.SGD, {"lr": 0.5}),
    "adagrad": (sw.Adagrad, torch.optim.Adagrad, {"lr": 0.1, "lr_decay": 0.01, "eps": 1e-4}),
    "adam": (sw.Adam, torch.optim.SparseAdam, {"lr": 0.02, "eps": 1e-4}),
}


def inputs(kind, seed):
    """Half the keys are from a few, so that they repeat within and between passes."""
    keys = torch.cat([integers(COUNT, 100, seed=seed), integers(30, 100, seed=seed)])
    if kind == "Embedding":
        return (keys.reshape(50, 4),)
    starts = integers(201, 40, seed=seed).sort().values
    return keys, starts - starts[0]


def twenty_steps(model, optimizers, kind, passes, clip):
    norms = []
    for step in range(20):
        for number in range(passes):
            output = model(*inputs(kind, step * passes + number))
            (output - random(*output.shape, seed=step)).square().mean().backward()
        norms.append(clip(model))
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    return torch.stack(norms)


def clip_as_dense(model, max_norm):
    """PyTorch cannot take a sparse gradient's norm."""
    weight = model.embedding.weight
    weight.grad = weight.grad.coalesce()
    gradients = [weight.grad.values(), *(p.grad for p in model.head.parameters())]
    norm = torch.stack([gradient.norm() for gradient in gradients]).norm()
    for gradient in gradients:
        gradient.mul_((max_norm / (norm + 1e-6)).clamp(max=1))
    return norm


@pytest.mark.parametrize(
    ("kind", "name", "passes"),
    [
        *((kind, name, 1) for kind in ("Embedding", "EmbeddingBag") for name in OPTIMIZERS),
        ("Embedding", "sgd", 3),
        ("EmbeddingBag", "adam", 3),
        in_soak("Embedding", "adagrad", 3),
        in_soak("Embedding", "adam", 3),
        in_soak("EmbeddingBag", "sgd", 3),
        in_soak("EmbeddingBag", "adagrad", 3),
    ],
)
def test_twenty_steps_match_pytorch_and_have_the_same_bits_at_any_budget(kind, name, passes):
    max_norm = 0.5 if passes > 1 else 1e9
    our_kind, their_kind, settings = OPTIMIZERS[name]
    _, theirs = model_twins(kind, count=COUNT, dim=DIM)
    theirs.embedding.sparse = True
    optimizers = [
        their_kind(list(theirs.embedding.parameters()), **settings),
        torch.optim.SGD(theirs.head.parameters(), lr=0.01),
    ]
    expected = twenty_steps(theirs, optimizers, kind, passes, lambda m: clip_as_dense(m, max_norm))
    assert (expected > max_norm).all() == (passes > 1)
    results = []
    for budget in ROOMY, TINY:
        ours, _ = model_twins(
            kind, count=COUNT, dim=DIM, optimizer=our_kind(**settings), context=context(budget)
        )
        table = ours.embedding.table
        optimizers = [swt.SparseOptimizer(ours), torch.optim.SGD(ours.parameters(), lr=0.01)]
        # The plain run must not clip at all, which would send its gradients another way.
        norms = twenty_steps(
            ours,
            optimizers,
            kind,
            passes,
            (lambda m: swt.clip_grad_norm_(m, max_norm)) if passes > 1 else lambda _: torch.ones(1),
        )
        assert (table.stats()["misses"] > 500) == (budget == TINY)
        assert table.clock == 20
        if passes > 1:
            torch.testing.assert_close(norms, expected, rtol=1e-4, atol=0)
        assert_same_models(ours, theirs, rtol=1e-4, atol=2e-5)
        results.append((table.digest(), norms.tolist(), ours.head.weight.tolist()))
    assert results[0] == results[1]


@pytest.mark.parametrize(
    ("value_dtype", "clipped"),
    [("float32", True), ("bfloat16", False), in_soak("float32", False), in_soak("bfloat16", True)],
)
def test_gradients_larger_than_the_budget_give_the_same_bits_within_it(value_dtype, clipped):
    results = []
    for budget in ROOMY, TINY:
        own = context(budget)
        module = swt.Embedding(
            128, optimizer=sw.RowWiseAdagrad(0.1), value_dtype=value_dtype, seed=1, context=own
        )
        optimizer = swt.SparseOptimizer(module)
        for step in range(2):
            output = module(integers(6000, 8192, seed=step))
            assert output.nbytes == 4 * 2**20
            output.backward(random(*output.shape, seed=step))
            norm = float(swt.clip_grad_norm_(module, 1.0)) if clipped else None
            optimizer.step()
        results.append((module.table.digest(), norm))
        stats = own.stats()
        assert stats["host_peak_bytes"] <= stats["host_budget_bytes"]
        assert (stats["bytes_written"] > 2**21) == (budget == TINY)
    assert results[0] == results[1]


def test_waiting_gradients_are_charged_to_the_budget():
    own = context()
    module = swt.Embedding(256, optimizer=sw.SGD(0.1), context=own)
    output = module(torch.zeros(8192, dtype=torch.int64))
    before = own.stats()["host_bytes"]
    output.sum().backward()
    assert own.stats()["host_bytes"] - before >= output.nbytes


def test_accumulating_for_many_steps_leaves_no_memory_behind():
    own = context()
    module = swt.Embedding(16, optimizer=sw.SGD(0.1), context=own)
    optimizer, used = swt.SparseOptimizer(module), []
    for _ in range(30):
        for _ in range(2):
            module(torch.arange(500)).sum().backward()
        optimizer.step()
        used.append(own.stats()["host_bytes"])
    assert used[-1] == used[5]


def test_rows_wait_for_the_step_and_then_match_one_big_batch():
    keys = integers(10, 4, 8, 3)
    split, whole = (model_twins(optimizer=sw.Adagrad(0.1))[0] for _ in range(2))
    optimizer, before = swt.SparseOptimizer(split), split.embedding.table.digest()
    for micro_batch in keys:
        split(micro_batch).square().sum().backward()
        assert split.embedding.table.digest() == before
    optimizer.step()
    whole(keys.flatten(0, 1)).square().sum().backward()
    swt.SparseOptimizer(whole).step()
    assert split.embedding.table.digest() != before
    torch.testing.assert_close(rows(split.embedding, 10), rows(whole.embedding, 10))


def test_one_batch_of_eight_times_the_budget_trains_and_is_all_in_the_increment():
    keys, digests = torch.arange(8192) * 7919, []
    for budget in ROOMY, TINY:
        model = Model(swt.EmbeddingBag(256, optimizer=sw.SGD(0.1), seed=1, context=context(budget)))
        table = model.embedding.table
        table.export_data()
        model(keys.reshape(-1, 8)).sum().backward()
        swt.SparseOptimizer(model).step()
        changed, values, statuses = table.export_data(incremental=True)
        assert values.nbytes == 8 * 2**20
        assert sorted(changed) == keys.tolist()
        assert (statuses == 1).all()
        digests.append(table.digest())
    assert digests[0] == digests[1]


def test_a_new_key_repeated_in_a_batch_gets_one_row_and_one_update():
    optimizer = sw.Adagrad(lr=1.0, initial_accumulator_value=3e8)
    module = swt.Embedding(3, optimizer=optimizer)
    output = module(torch.full((10_000,), 5))
    assert (output == output[0]).all()
    output.sum().backward()
    swt.SparseOptimizer(module).step()
    assert len(module.table) == 1
    step = 10_000 / (3e8 + 10_000**2) ** 0.5
    torch.testing.assert_close(module(torch.tensor(5)), output[0] - step)


def test_a_spent_budget_names_the_remedy_and_training_goes_on_with_known_keys():
    module = swt.Embedding(5, optimizer=sw.SGD(1.0), context=context(TINY))
    optimizer, known = swt.SparseOptimizer(module), torch.arange(10)
    with pytest.raises(sw.BudgetError, match="offload_cpu_size to at least"):
        for first in range(0, 10**6, 4000):
            module(torch.arange(first, first + 4000)).sum().backward()
            optimizer.step()
    before = module(known)
    before.sum().backward()
    optimizer.step()
    torch.testing.assert_close(module(known), before - 1)
    assert module.table.context.stats()["host_peak_bytes"] <= 2**20


def test_a_dropped_model_gives_its_budget_back():
    own = context()
    model = Model(swt.Embedding(256, optimizer=sw.SGD(0.1), context=own))
    optimizer = swt.SparseOptimizer(model)
    for _ in range(2):
        model(torch.arange(8192)).sum().backward()
    used = own.stats()["host_bytes"]
    del model, optimizer
    gc.collect()
    assert used - own.stats()["host_bytes"] >= 2 * 8 * 2**20


def test_weighted_bags_of_tables_that_share_a_budget_have_the_same_bits_at_any():
    """At the tiny budget, one table's gradients wait as they are and the others' are summed."""
    results = []
    for budget in ROOMY, TINY:
        tables = {"a": 64, "b": {"embedding_dim": 64, "mode": "mean"}, "c": 33}
        options = {"permit_filter_value": 2, "evict_filter_value": 3, "padding_idx": 0, "seed": 1}
        many = swt.EmbeddingBagCollection(
            tables, optimizer=sw.FTRL(0.1), context=context(budget), **options
        )
        optimizer = swt.SparseOptimizer(many)
        for step in range(6):
            bags = integers(3000, 500, 3, seed=step), None, random(500, 3, seed=step)
            torch.cat(list(many(dict.fromkeys(tables, bags)).values()), 1).cos().sum().backward()
            optimizer.step()
        results.append([many[name].table.digest() for name in tables])
        assert (many["a"].table.stats()["misses"] > 0) == (budget == TINY)
    assert results[0] == results[1]
