"""The modules among the rest of PyTorch: autograd's corners, autocast and the compiler."""

import pytest
import torch
from tests.python.torch.support import (
    assert_alike,
    assert_same_models,
    assert_same_step,
    integers,
    model_twins,
    random,
    twins,
    weighted_sum,
)
from torch import nn, tensor
from torch.utils.checkpoint import checkpoint

import stepwell as sw
import stepwell.torch as swt

KEYS = tensor([[1, 2], [2, 7], [0, 2], [9, 1]])

both_kinds = pytest.mark.parametrize("kind", ["Embedding", "EmbeddingBag"])


@both_kinds
def test_a_module_used_twice_makes_one_update(kind):
    ours, theirs = twins(kind)
    assert_alike(ours, theirs, lambda module: module(KEYS) * module(KEYS.flip(0)))
    assert ours.table.clock == 1


@both_kinds
def test_a_retained_graph_gives_its_gradients_again(kind):
    pair = twins(kind)
    for module in pair:
        loss = weighted_sum(module(KEYS))
        loss.backward(retain_graph=True)
        (3 * loss).backward()
    assert_same_step(*pair)


def test_buffers_may_be_filled_again_before_the_step():
    ours, theirs = twins("EmbeddingBag", mode="sum")
    buffers = KEYS.flatten().clone(), tensor([0, 3]), random(8)
    gradient = random(2, 4)
    theirs(*buffers).backward(gradient)
    output = ours(*buffers)
    for buffer in buffers:
        buffer.zero_()
    output.backward(gradient)
    gradient.zero_()
    assert_same_step(ours, theirs)


def test_buffers_can_still_be_resized():
    inputs, gradient = (KEYS.flatten().clone(), tensor([0, 3]), random(8)), random(2, 4)
    twins("EmbeddingBag", mode="sum")[0](*inputs).backward(gradient)
    for buffer in (*inputs, gradient):
        assert len(buffer.resize_(100)) == 100


ODD_GRADIENTS = {
    "zeros without memory": torch.sgn,
    "negated lazily": lambda rows: (torch.complex(torch.ones_like(rows), rows).conj() * 1j).real,
    "sparse": lambda rows: rows.gather(0, tensor([[0, 1, 1, 3]]), sparse_grad=True),
}


@pytest.mark.parametrize("name", ODD_GRADIENTS)
def test_a_gradient_may_be_of_any_form_that_autograd_makes(name):
    ours, theirs = twins("EmbeddingBag", mode="sum")
    ODD_GRADIENTS[name](ours(KEYS)).square().sum().backward()
    rows = theirs(KEYS)
    (gradient,) = torch.autograd.grad(ODD_GRADIENTS[name](rows).square().sum(), rows)
    rows.backward(gradient.to_dense().clone())
    assert_same_step(ours, theirs)


@both_kinds
def test_the_output_may_be_changed_in_place(kind):
    assert_alike(*twins(kind), lambda module: module(KEYS).mul_(3).relu_())


@both_kinds
def test_an_unused_output_makes_no_update(kind):
    used, unused = twins(kind)[0], twins(kind, optimizer=sw.Adam())[0]
    optimizer = swt.SparseOptimizer(nn.ModuleList([used, unused]))
    unused(KEYS)
    used(KEYS).sum().backward()
    optimizer.step()
    assert (used.table.clock, unused.table.clock) == (1, 0)


@both_kinds
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_training_goes_on_after_a_pass_without_gradients(kind, mode):
    ours, theirs = twins(kind, padding_idx=2)
    with mode():
        output = ours(KEYS)
        torch.testing.assert_close(output, theirs(KEYS))
    assert not output.requires_grad
    assert_alike(ours, theirs, lambda module: module(KEYS))


def test_gradients_asked_of_other_inputs_leave_none_for_the_table():
    model, _ = model_twins(mode="sum")
    weights = random(4, 2).requires_grad_()
    pooled = model.embedding(KEYS, None, weights)
    loss = model.head(pooled).sum() + model(KEYS).sum()
    torch.autograd.grad(loss, [weights, pooled, *model.parameters()], retain_graph=True)
    loss.backward(inputs=list(model.parameters()))
    swt.SparseOptimizer(model).step()
    assert model.embedding.table.clock == 0


@both_kinds
def test_a_gradient_penalty_trains_the_table(kind):
    def penalty(module):
        output = module(KEYS)
        return torch.autograd.grad(output.sin().sum(), output, create_graph=True)[0].square()

    assert_alike(*twins(kind), penalty)


def test_a_hook_on_the_output_changes_the_gradients():
    def clamped(module):
        output = module(KEYS)
        output.register_hook(lambda gradient: gradient.clamp(-0.1, 0.1))
        return output

    assert_alike(*twins("EmbeddingBag"), clamped)


def checkpointed(module, reentrant):
    scale = tensor(2.0, requires_grad=True)
    return checkpoint(lambda s: (module(KEYS) * s).sin(), scale, use_reentrant=reentrant)


@both_kinds
@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing_gives_the_same_step(kind, reentrant):
    assert_alike(*twins(kind), lambda m: checkpointed(m, reentrant) + checkpointed(m, reentrant))


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing_counts_each_occurrence_once(reentrant):
    module = swt.Embedding(4, permit_filter_value=2, optimizer=sw.SGD())
    checkpointed(module, reentrant).sum().backward()
    assert sorted(module.table.export_data()[0]) == [1, 2]


def train(model, forward, steps=3):
    optimizers = [torch.optim.SGD(model.parameters(), lr=1.0)]
    if hasattr(model.embedding, "table"):
        optimizers.append(swt.SparseOptimizer(model))
    for step in range(steps):
        forward(integers(10, 4 + step, 2, seed=step)).float().square().mean().backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()


@both_kinds
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_trains_as_pytorchs_modules_do(kind, dtype):
    pair = model_twins(kind)
    for model in pair:
        with torch.autocast("cpu", dtype):
            assert model.embedding(KEYS).dtype == torch.float32
            assert model(KEYS).dtype == dtype
        train(model, torch.autocast("cpu", dtype)(model.forward))
    assert_same_models(*pair)


@pytest.mark.parametrize("learned", [False, True])
def test_weights_that_autocast_made_are_taken(learned):
    ours, theirs = twins("EmbeddingBag", mode="sum")
    weights = random(4, 2).bfloat16().requires_grad_(learned)
    with torch.autocast("cpu"):
        assert_alike(
            ours, theirs, lambda m: m(KEYS, None, weights if m is ours else weights.float())
        )


@pytest.mark.parametrize(
    ("kind", "backend"), [("Embedding", "eager"), ("EmbeddingBag", "aot_eager")]
)
def test_a_compiled_model_trains_as_the_plain_one(kind, backend):
    torch.compiler.reset()
    graphs = []

    def compile_graph(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend(backend)(graph, inputs)

    ours, theirs = model_twins(kind)
    compiled = torch.compile(ours, backend=compile_graph)
    train(compiled, compiled, steps=5)
    train(theirs, theirs, steps=5)
    assert_same_models(ours, theirs)
    assert 1 <= len(graphs) <= 2  # One for the first batch size, and one for any.
    compiled.eval()(tensor([[77]]))
    assert 77 not in ours.embedding.table


def test_a_whole_training_step_may_be_compiled(tmp_path):
    ours, theirs = model_twins()
    sparse, dense = swt.SparseOptimizer(ours), torch.optim.SGD(ours.parameters(), lr=1.0)

    @torch.compile(backend="eager")
    def step(keys):
        ours.embedding.prefetch(keys)
        ours(keys).square().mean().backward()
        swt.clip_grad_norm_(ours, 1e9)
        sparse.step()
        dense.step()
        sparse.zero_grad()
        dense.zero_grad()
        swt.save(tmp_path, ours)

    for number in range(2):
        step(integers(10, 4 + number, 2, seed=number))
    train(theirs, theirs, steps=2)
    assert_same_models(ours, theirs)
