"""An offloaded parameter does what an ordinary one does, or raises an error that says why not."""

import copy
import inspect
import io
import pickle

import numpy as np
import pytest
import torch
from tests.python.offload.support import (
    adamw,
    assert_like_plain,
    assert_same_bits,
    context,
    llama,
    loss_of,
    mlp,
    tokens,
    train,
    weights,
)
from torch import nn

import stepwell.torch as swt


def holding(*tensors):
    return nn.ParameterList(nn.Parameter(t, t.dtype == torch.float32) for t in tensors)


def offloaded(tensor, **settings):
    return swt.offload(holding(tensor), context=context(offload_param="disk", **settings))[0]


def saved_and_loaded(value):
    file = io.BytesIO()
    torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=isinstance(value, dict))


@pytest.mark.parametrize(
    "dtype", ["bfloat16", "float16", "float8_e4m3fn", "float64", "complex64", "bool", "int64"]
)
def test_every_type_and_layout_keeps_its_shape_and_bits(dtype):
    values = (torch.randn(33, 65) * 4).to(getattr(torch, dtype))
    for given in (values, values.T, values[3, 4], values[:0], values[1::2, 5:]):
        back = offloaded(given).detach().clone()
        assert (back.dtype, back.shape) == (given.dtype, given.shape)
        assert back.tolist() == given.tolist()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_every_bit_pattern_is_kept_with_nans_and_negative_zero(dtype):
    patterns = torch.arange(-(2**15), 2**15, dtype=torch.int16)
    back = offloaded(patterns.view(dtype)).detach().clone()
    assert torch.equal(back.view(torch.int16), patterns)


def test_the_memory_that_a_parameter_came_from_stays_intact():
    array, base = np.arange(6, dtype=np.float32), torch.arange(10.0)
    model = swt.offload(holding(torch.from_numpy(array), base[2:5]), context=context())
    with torch.no_grad():
        for parameter in model:
            parameter.add_(1)
    assert [p.tolist() for p in model] == [[1, 2, 3, 4, 5, 6], [3, 4, 5]]
    assert (array.tolist(), base.tolist()) == (list(range(6)), list(range(10)))


READS = {
    "transposed": lambda p: p.T[3:, ::2] * 2,
    "indexed": lambda p: p[[1, 5], -1],
    "masked": lambda p: p[p > 0],
    "iterated": lambda p: [row.sum() for row in p],
    "split": lambda p: [part + 0 for part in p.chunk(3, 1)],
    "joined": lambda p: torch.cat([p, p.flip(0)]),
    "reshaped": lambda p: p.T.reshape(-1)[5:9].clone(),
    "expanded": lambda p: p[:1].expand(3, -1).contiguous(),
    "bits": lambda p: p.detach().view(torch.int16).clone(),
    "number": lambda p: (p[2, 3].item(), float(p.detach()[0, 0]), len(f"{p[1, 1]:.2f}")),
    "list": lambda p: p.tolist(),
    "array": lambda p: (p.detach().numpy().copy(), np.array(p.detach().cpu().numpy())),
    "asarray": lambda p: np.asarray(p.detach()).copy(),
    "constructed": lambda p: torch.tensor(p.detach().numpy().copy()) + torch.as_tensor(p),
    "converted": lambda p: (p.double(), p.half(), p.to(torch.float32, copy=True)),
    "like": lambda p: (torch.zeros_like(p), p.new_ones(2), torch.full_like(p.T, 3)),
    "sparse": lambda p: p.detach().to_sparse().to_dense(),
    "decomposed": lambda p: (*torch.linalg.qr(p), *p.sort(1), torch.einsum("ij,kj", p, p)),
    "pinned": lambda p: p.is_pinned(),
    "stripped": lambda p: p.as_subclass(torch.Tensor) + 1,
    "copied": lambda p: torch.empty(8, 12).copy_(p),
    "pickled": lambda p: pickle.loads(pickle.dumps(p)),
    "mapped": lambda p: torch.func.vmap(lambda row: p @ row)(torch.ones(3, 12)),
}


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_reading_gives_an_ordinary_parameters_result(read, mode):
    if read is READS["stripped"] and torch.__version__ < "2.13":
        pytest.skip("older versions may refuse as_subclass, as 2.8 does")
    values = torch.randn(8, 12)
    ours, theirs = offloaded(values.clone()), nn.Parameter(values)
    with mode():
        assert_same_bits(read(ours), read(theirs))


WRITES = {
    "initialized": lambda p: nn.init.orthogonal_(nn.init.trunc_normal_(p)),
    "zeroed": lambda p: (p.zero_(), p[2].fill_(1)),
    "assigned": lambda p: p.__setitem__((slice(1, 3), [0, 4]), torch.ones(2)),
    "through_data": lambda p: p.data.T[2].mul_(2.0),
    "new_data": lambda p: setattr(p, "data", torch.ones(3, 5).T),
    "own_data": lambda p: setattr(p, "data", p.data[2:].T),
    "set": lambda p: p.set_(torch.ones(3, 5)),
    "from_itself": lambda p: (p[0].copy_(p[1]), p.add_(p)),
    "broadcast": lambda p: p.copy_(torch.arange(12)),
    "out": lambda p: torch.mm(torch.ones(8, 2), torch.ones(2, 12), out=p.data),
    "drawn": lambda p: torch.randn(8, 12, out=p.data),
    "from_vector": lambda p: nn.utils.vector_to_parameters(torch.arange(96.0), [p]),
    "renormed": lambda p: nn.functional.embedding(torch.tensor([1, 2]), p, max_norm=0.5),
    "transposed": lambda p: p.t_(),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_writing_reaches_the_disk(write):
    values = torch.randn(8, 12)
    parameters = offloaded(values.clone()), nn.Parameter(values)
    for parameter in parameters:
        torch.manual_seed(1)
        with torch.no_grad():
            write(parameter)
    assert_same_bits(*(parameter.clone() for parameter in parameters))


def test_running_statistics_may_be_offloaded_parameters():
    def run(model, _):
        for seed in range(3):
            loss_of(model, seed)  # They go to disk, and come back unchanged.
            means, variances = model[1].bias.data, model[3].bias.data
            nn.functional.batch_norm(torch.randn(8, 256), means, variances, training=True)

    assert_like_plain(lambda: mlp(layers=6), run, rtol=0, atol=0)


def test_an_older_pytorch_is_refused_with_the_version_needed(monkeypatch):
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.7.1+cpu"))
    model = mlp(layers=1)
    for call in (lambda: swt.offload(model), lambda: swt.AdamW(model.parameters())):
        with pytest.raises(RuntimeError, match=r"PyTorch 2\.8 or later, not 2\.7\.1"):
            call()


def lend_data(parameter):
    other = nn.Parameter(torch.zeros(8, 12))
    other.data = parameter.data
    return other + 1, other @ other.T


ADDRESSES = {
    "data_ptr": lambda p: p.data_ptr(),
    "dlpack": lambda p: torch.from_dlpack(p.detach()),
    "capsule": lambda p: torch.from_dlpack(torch.utils.dlpack.to_dlpack(p.detach())).sum(),
    "shared": lambda p: p.share_memory_(),
    "storage_address": lambda p: p.untyped_storage().data_ptr(),
    "storage_item": lambda p: p.untyped_storage()[0],
    "storage_copy": lambda p: p.untyped_storage().clone(),
    "storage_fill": lambda p: p.untyped_storage().fill_(0),
    "storage_shared": lambda p: p.untyped_storage().share_memory_(),
    "storage_emptied": lambda p: p.untyped_storage().resize_(0),
    "storage_set": lambda p: torch.empty(0).set_(p.untyped_storage()).sum(),
    "set": lambda p: torch.empty(0).set_(p.detach()),
    "resized": lambda p: p.detach().resize_(1000),
    "resized_out": lambda p: torch.mul(p.detach()[:2], 1, out=p.detach()[:]),
    "lent": lend_data,
}


@pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")
@pytest.mark.parametrize("use", ADDRESSES)
@pytest.mark.parametrize("build", ["for a GPU", "for the CPU"])
def test_what_needs_an_address_raises_and_harms_nothing(use, build, monkeypatch):
    guard, message = "_set_storage_data_ptr_access_error_msg", "offloaded tensor"
    if build == "for the CPU":
        monkeypatch.delattr(torch._C, guard, raising=False)
        message += "|data pointer|invalid python storage|not allocated"
        if use in ("storage_shared", "storage_set", "lent"):
            pytest.skip("such a build cannot refuse an address to be read")
    elif not hasattr(torch._C, guard):
        pytest.skip("this build of PyTorch is for the CPU")
    values = torch.randn(8, 12)
    parameter = offloaded(values.clone())
    with pytest.raises(RuntimeError, match=message):
        ADDRESSES[use](parameter)
    assert_same_bits(parameter.clone(), values)


def test_dlpack_is_refused_as_its_protocol_asks():
    with pytest.raises(BufferError, match="no address"):
        np.from_dlpack(offloaded(torch.ones(3)).detach())


def test_a_numpy_array_is_read_only_since_a_change_would_be_lost():
    with pytest.raises(ValueError, match="read-only"):
        offloaded(torch.ones(3)).detach().numpy()[0] = 2


def test_printing_shows_the_values():
    model = mlp()
    shown, first = repr(model), repr(model[1].bias.detach())
    swt.offload(model, context=context())
    assert repr(model) == shown
    assert repr(model[1].bias.detach()) == f"Offloaded containing:\n{first}"
    assert "requires_grad=True" in str(model[1].bias)
    assert first in str(model.state_dict())


def test_the_signature_of_forward_stays():
    model = llama()
    before = inspect.signature(model.forward)
    assert inspect.signature(swt.offload(model, context=context()).forward) == before


@pytest.mark.parametrize(
    "convert",
    [lambda m: m.half(), lambda m: m.to(torch.bfloat16), lambda m: m.double(), lambda m: m.cpu()],
)
def test_a_converted_model_stays_offloaded_and_trains(convert):
    ours, theirs, budgets = llama(), llama(), context("2MB")
    swt.offload(ours, context=budgets)
    for model in (ours, theirs):
        loss_of(model).backward()
        train(convert(model), torch.optim.SGD(model.parameters(), lr=0.1), 1)
        loss_of(model).backward()
    assert_same_bits(weights(ours), weights(theirs))
    assert budgets.stats()["tensor_bytes"] == 2 * sum(p.nbytes for p in theirs.parameters())


def test_state_dicts_pass_between_offloaded_and_plain_models():
    source, plain = swt.offload(llama(), context=context()), llama()
    train(source, adamw(source.parameters()), 1)
    plain.load_state_dict(source.state_dict())
    for state in (plain.state_dict(), source.state_dict(), saved_and_loaded(source.state_dict())):
        budgets = context()
        target = swt.offload(llama(), context=budgets)
        before = budgets.stats()["tensor_bytes"]
        target.load_state_dict(state)
        assert budgets.stats()["tensor_bytes"] == before
        assert_same_bits(weights(target), weights(source))
    assert loss_of(plain) == loss_of(source) != loss_of(llama())


def test_a_deep_copy_is_offloaded_and_trains_apart():
    budgets = context()
    model = swt.offload(llama(), context=budgets)
    size, twin = budgets.stats()["tensor_bytes"], copy.deepcopy(model)
    assert twin.lm_head.weight is twin.model.embed_tokens.weight
    loss_of(twin).backward()
    assert budgets.stats()["tensor_bytes"] == 3 * size
    twin.zero_grad()
    losses = train(twin, adamw(twin.parameters()), 2)
    assert_same_bits(weights(model), weights(llama()))
    assert losses == train(model, adamw(model.parameters()), 2)


def test_copies_share_what_those_of_ordinary_tensors_do():
    def run(model):
        model[1].weight = model[0].weight
        state = model.state_dict()
        deep = copy.deepcopy(state)
        deep["0.weight"].add_(1)
        copy.copy(state["1.bias"]).add_(2)
        return {name: (state[name].clone(), deep[name].clone()) for name in state}

    assert_same_bits(run(swt.offload(mlp(layers=0), context=context())), run(mlp(layers=0)))


@pytest.mark.skipif(not hasattr(torch.Tensor, "grad_dtype"), reason="PyTorch lacks grad_dtype")
def test_a_parameter_keeps_the_type_that_it_asks_of_its_gradient():
    def gradients(prepare):
        model = mlp(layers=0).bfloat16()
        for parameter in model.parameters():
            parameter.grad_dtype = torch.float32
        loss_of(model, 0).backward()
        loss_of(prepare(model), 1).backward()
        return [parameter.grad.clone() for parameter in model.parameters()]

    assert_same_bits(gradients(lambda m: swt.offload(m, context=context())), gradients(lambda m: m))


def test_offloading_again_takes_the_gradients_of_parameters_that_pytorch_has_swapped():
    budgets = context()
    model = swt.offload(mlp(layers=0), context=budgets)
    size = budgets.stats()["tensor_bytes"]
    torch.__future__.set_swap_module_params_on_conversion(True)
    try:
        model.load_state_dict(mlp(layers=0).state_dict())
    finally:
        torch.__future__.set_swap_module_params_on_conversion(False)
    loss_of(swt.offload(model)).backward()
    assert budgets.stats()["tensor_bytes"] == 2 * size


@pytest.mark.parametrize("trip", [saved_and_loaded, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_pickled_model_comes_back_plain(trip):
    model = swt.offload(llama(), context=context())
    back = trip(model)
    assert {type(parameter) for parameter in back.parameters()} == {nn.Parameter}
    assert back.lm_head.weight is back.model.embed_tokens.weight
    assert b"stepwell" not in pickle.dumps(back)
    assert loss_of(back) == loss_of(model)


def test_functional_calls_and_transforms_work():
    def run(model, _):
        def loss(parameters):
            return torch.func.functional_call(model, parameters, tokens()).square().mean()

        return torch.func.grad(loss)({n: p.detach() for n, p in model.named_parameters()})

    assert_like_plain(mlp, run)


def test_parametrizations_may_be_added_and_removed():
    def run(model, make):
        nn.utils.parametrizations.spectral_norm(model[1])
        nn.utils.parametrizations.weight_norm(model[3])
        losses = train(model, make(model.parameters()), 2)
        nn.utils.parametrize.remove_parametrizations(model[1], "weight")
        return losses

    assert_like_plain(mlp, run)


def test_offloading_again_takes_assigned_parameters_and_their_gradients():
    budgets = context()
    model = swt.offload(mlp(), context=budgets)
    size = budgets.stats()["tensor_bytes"]
    model.load_state_dict(model.state_dict() | {"1.bias": torch.ones(256)}, assign=True)
    loss_of(swt.offload(model)).backward()
    assert budgets.stats()["tensor_bytes"] == 2 * size


def test_a_model_trains_on_after_its_context_is_closed():
    with context() as budgets:
        model = swt.offload(mlp(), context=budgets)
        optimizer = adamw(model.parameters(), context=budgets)
    twin = swt.offload(mlp(), context=context())
    assert train(model, optimizer) == train(twin, adamw(twin.parameters()))
    assert loss_of(copy.deepcopy(model).double()).item() == pytest.approx(loss_of(twin).item())
    with pytest.raises(ValueError, match="closed"):
        swt.offload(mlp(), context=budgets)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_worker_gets_an_error_and_the_parent_trains_on():
    model, twin = (swt.offload(mlp(), context=context()) for _ in range(2))
    optimizer = adamw(model.parameters())
    pending = loss_of(model)

    def touch(items):
        uses = (lambda: model(tokens()), pending.backward, model[1].bias.data.zero_, lambda: 0)
        try:
            return str(uses[items[0]]())
        except RuntimeError as error:
            return f"{error} {model[1].bias}"

    loader = torch.utils.data.DataLoader(
        range(4), num_workers=2, collate_fn=touch, multiprocessing_context="fork"
    )
    *errors, harmless = loader
    assert harmless == "0"
    assert all(error.count("fork") >= 2 for error in errors)
    assert train(model, optimizer) == train(twin, adamw(twin.parameters()))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_scripting_an_offloaded_model_is_refused_by_name():
    with pytest.raises(AttributeError, match="TorchScript"):
        torch.jit.script(swt.offload(nn.Linear(2, 2), context=context()))


def two_on_one_memory():
    base = torch.ones(8)
    return holding(base[:5], base[3:])


def with_a_graph():
    model = nn.Linear(2, 2)
    model.view = model.weight.T
    return model


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: nn.Linear(2, 2, device="meta"), r"'1\.weight' is on the meta device"),
        (lambda: nn.LazyLinear(2), r"'1\.weight' is a UninitializedParameter"),
        (lambda: holding(torch.eye(2).to_sparse()), r"'1\.0' is sparse"),
        (lambda: torch.jit.script(nn.Linear(2, 2)), "'1' is TorchScript"),
        (two_on_one_memory, r"'1\.0' and '1\.1' share memory"),
        (with_a_graph, r"'1\.weight' is held by a view"),
    ],
)
def test_what_cannot_be_offloaded_is_named_and_nothing_changes(build, message):
    model, budgets = nn.Sequential(nn.Linear(2, 2), build()), context()
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        swt.offload(model, context=budgets)
    assert type(model[0].weight) is nn.Parameter
    assert budgets.stats()["tensor_bytes"] == 0
