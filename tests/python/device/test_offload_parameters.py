"""Where an offloaded model is, and that its parameters on a device do what ordinary ones do."""

import copy
import io

import pytest
import torch
from tests.python.device.offloading import (
    ROOMY,
    assert_within_budgets,
    gradients,
    loss_of,
    tight,
    train,
    weights,
)
from tests.python.device.support import context, delay, runtime
from tests.python.offload.support import adamw, assert_same_bits, llama, mlp
from torch import nn

import stepwell as sw
import stepwell.torch as swt


def devices_of(model):
    return {each.device for each in (*model.parameters(), *model.buffers())}


def size_of(model):
    return sum(parameter.nbytes for parameter in model.parameters())


@pytest.mark.parametrize("start", ["cpu", "device", "meta"])
def test_a_model_computes_on_the_contexts_device_wherever_it_was(device, start, tmp_path):
    expected, budgets = loss_of(llama().to(device)).item(), tight(device)
    before, options = runtime(device).memory_allocated(device), {}
    model = llama().to(device) if start == "device" else llama()
    if start == "meta":
        swt.save_weights(tmp_path, model.double())
        with torch.device("meta"):
            model, options = type(model)(model.config), {"weights": tmp_path}
    parameters = list(model.parameters())
    swt.offload(model, context=budgets, **options)
    assert devices_of(model) == {device}
    assert all(a is b for a, b in zip(model.parameters(), parameters, strict=True))
    assert runtime(device).memory_allocated(device) - before < size_of(model) / 100
    assert budgets.stats()["tensor_bytes"] == size_of(model)
    assert loss_of(model).item() == expected


def test_gradients_from_before_go_with_their_parameters(device):
    model, budgets = mlp(), tight(device)
    loss_of(model).backward()
    expected = gradients(model)
    swt.offload(model, context=budgets)
    assert {parameter.grad.device for parameter in model.parameters()} == {device}
    assert budgets.stats()["tensor_bytes"] == 2 * size_of(model)
    assert_same_bits(gradients(model), expected)


def test_a_model_that_is_moved_or_converted_stays_offloaded(device):
    def run(model):
        optimizer, seen = torch.optim.SGD(model.parameters(), lr=0.1, foreach=False), []
        for goal in (device, torch.bfloat16, "cpu", device):
            loss_of(model).backward()
            seen += train(model.to(goal), optimizer, 1)
        return seen, weights(model)

    budgets = tight(device, offload_cpu_size="2MB")
    model = swt.offload(mlp(layers=1), context=budgets)
    assert_same_bits(run(model), run(mlp(layers=1).to(device)))
    assert budgets.stats()["tensor_bytes"] == size_of(model)
    assert devices_of(model.cpu()) == {torch.device("cpu")}
    assert devices_of(swt.offload(model)) == {device}


def test_a_context_of_another_device_or_none_is_refused_with_the_remedy(device):
    model, hosted = nn.Linear(2, 2).to(device), sw.Context(threads=1)
    with pytest.raises(ValueError, match=r"'weight' is on .*has none; .*device=\"cuda:0\""):
        swt.offload(model, context=hosted)
    assert type(model.weight) is nn.Parameter
    model = swt.offload(nn.Linear(2, 2), context=hosted)
    with pytest.raises(ValueError, match='device="cuda:0"'):
        model.to(device)
    assert model.weight.is_cpu
    if runtime(device).device_count() > 1:
        model = nn.Linear(2, 2).to(torch.device(device.type, 1))
        with pytest.raises(ValueError, match=r'has the device cuda:0; .*device="cuda:1"'):
            swt.offload(model, context=tight(device))


def test_a_buffer_without_values_is_refused_before_anything_changes(device):
    model = nn.Linear(2, 2)
    model.register_buffer("empty", torch.ones(2, device="meta"))
    with pytest.raises(TypeError, match="'empty' is on the meta device"):
        swt.offload(model, context=tight(device))
    assert type(model.weight) is nn.Parameter


def test_parameters_that_share_the_devices_memory_are_refused(device):
    base = torch.ones(8, device=device)
    with pytest.raises(ValueError, match="share memory"):
        swt.offload(nn.ParameterList([base[:5], base[3:]]), context=tight(device))


@pytest.mark.filterwarnings("ignore:RNN module weights are not part of single")
def test_a_recurrent_layer_gets_the_addresses_that_cudnn_asks_for(device, monkeypatch):
    class Joining(nn.RNN):
        def flatten_parameters(self):
            self.addresses = [each.data_ptr() for each in self.parameters() if not each.is_cpu]

    def with_a_look_at_the_storage(values, hidden, own_weights, *rest):
        values.new_empty(0).set_(own_weights[0].untyped_storage())
        return torch.rnn_tanh(values, hidden, own_weights, *rest)

    monkeypatch.setattr(torch._VF, "rnn_tanh", with_a_look_at_the_storage, raising=False)
    plain = Joining(4, 4, 2)
    model = swt.offload(copy.deepcopy(plain), context=tight(device))
    for each in (model, plain.to(device)):
        each(torch.ones(3, 2, 4, device=device))[0].sum().backward()
    torch.testing.assert_close(gradients(model), gradients(plain))


def test_a_device_budget_below_the_largest_parameter_names_one_that_does(device):
    model = nn.Sequential(nn.Embedding(256, 2048), nn.Linear(2048, 256))
    with pytest.raises(
        sw.BudgetError, match=r"set device_mem_size to at least (\d+) MiB$"
    ) as error:
        swt.offload(model, context=tight(device))
    assert type(model[0].weight) is nn.Parameter
    budgets = tight(device, device_mem_size=f"{str(error.value).split()[-2]}MB")
    train(swt.offload(model, context=budgets), adamw(model.parameters()), 1)
    assert_within_budgets(budgets)


USES = {
    "views": lambda p: (p.T[3:, ::2] * 2, p[2:].reshape(-1)[5:9].clone(), p.unsqueeze(0) + 1),
    "split": lambda p: [part + 0 for part in p.chunk(3, 1)],
    "joined": lambda p: torch.cat([p, p.flip(0)]),
    "bits": lambda p: p.view(torch.int16).clone(),
    "numbers": lambda p: (p[2, 3].item(), p[1:].T.tolist(), p.numpy(force=True).copy()),
    "to_the_host": lambda p: (
        p[:, 3:].cpu(),
        p.T.to("cpu", torch.half),
        torch.empty(8, 12).copy_(p),
    ),
    "like": lambda p: (torch.zeros_like(p.T), p.new_ones(2), torch.full_like(p, 3, device="cpu")),
    "same": lambda p: (p.is_same_size(p.T), p.is_set_to(p), p.to(p.device) is p),
    "changed": lambda p: (p.T[2].mul_(2.0), p[0].copy_(p[1]), p.add_(p))[-1] + 0,
    "zeroed": lambda p: (p.zero_(), p[2].fill_(1))[0] + 0,
    "from_the_host": lambda p: (
        p.copy_(torch.arange(96.0).view(8, 12))[2:].copy_(torch.ones(12)) + 0
    ),
    "transposed": lambda p: p.t_() + 0,
    "out": lambda p: torch.mm(p.new_ones(8, 2), p.new_ones(2, 12), out=p) + 0,
    "copied": lambda p: copy.deepcopy(p) + 0,
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_a_use_gives_an_ordinary_parameters_result(device, use):
    values, budgets = torch.randn(8, 12), tight(device, offload_param="disk")
    ours = swt.offload(nn.ParameterList([values.clone()]), context=budgets)[0].data
    theirs = values.to(device)
    assert_same_bits(use(ours), use(theirs))
    assert_same_bits(ours.cpu(), theirs.cpu())


def test_an_operators_own_kernel_for_the_device_is_preferred_to_its_parts(device):
    library = torch.library.Library("stepwell_test", "DEF")
    library.define("which(Tensor values) -> Tensor")
    library.impl("which", lambda values: values + 1, "CompositeImplicitAutograd")
    library.impl("which", lambda values: values + 2, torch._C._dispatch_key_for_device(device.type))
    model = swt.offload(nn.ParameterList([torch.zeros(1)]), context=tight(device))
    which = torch.ops.stepwell_test.which
    assert which(model[0].data).item() == 2
    with torch.inference_mode():
        assert which(model.cpu()[0]).item() == 1


def test_a_copy_that_does_not_block_has_its_values_before_they_change(device):
    """So it is as long as tensors' own host memory is not pinned."""
    budgets = context(device)
    values = swt.offload(nn.ParameterList([torch.ones(100_000)]), context=budgets).cpu()[0].data
    copies = [torch.empty_like(values, device=device) for _ in range(2)]
    delay(device)
    copies[0].copy_(values, non_blocking=True)
    values.add_(1)
    torch._foreach_copy_(copies[1:], [values], non_blocking=True)
    values.add_(1)
    copies.append(values.to(device, non_blocking=True))
    values.add_(1)
    assert [each.cpu().unique().tolist() for each in copies] == [[1], [2], [3]]


def test_weights_go_to_the_host_and_to_files_without_coming_to_the_device(device, tmp_path):
    budgets, file = tight(device), io.BytesIO()
    model = swt.offload(mlp(), context=budgets)
    runtime(device).reset_peak_memory_stats(device)
    before = budgets.stats()["bytes_to_device"], runtime(device).max_memory_allocated(device)
    assert_same_bits(weights(model), weights(mlp()))
    swt.save_weights(tmp_path, model)
    torch.save(model.state_dict(), file)
    assert (
        budgets.stats()["bytes_to_device"],
        runtime(device).max_memory_allocated(device),
    ) == before
    for place in (None, "cpu"):
        loaded = torch.load(io.BytesIO(file.getvalue()), map_location=place)
        assert_same_bits(loaded, mlp().to(place or device).state_dict())


@pytest.mark.parametrize(
    "kinds", ["offloaded,offloaded", "offloaded,ordinary", "ordinary,offloaded"]
)
def test_a_run_resumes_bit_for_bit_under_other_budgets(device, tmp_path, kinds):
    def start(kind, budgets):
        model = mlp().bfloat16()
        model = swt.offload(model, context=budgets) if kind == "offloaded" else model.to(device)
        return model, adamw(model.parameters(), context=budgets)

    before, after = kinds.split(",")
    first, second = start(before, context(device, **ROOMY)), start(after, tight(device))
    train(*first, 1)
    swt.save(tmp_path, *first)
    train(*first, 1, first=1)
    with torch.no_grad():
        first[0][1].weight.mul_(0.5)  # Its newest values are on the device alone.
    swt.save(tmp_path, *first, incremental=True)
    train(*second, 1, first=7)
    swt.load(tmp_path, *second)
    assert_same_bits(train(*second, 1, first=2), train(*first, 1, first=2))
    assert_same_bits(weights(second[0]), weights(first[0]))
