"""What the modules take and give, against `nn.Embedding` and `nn.EmbeddingBag`."""

import tracemalloc

import numpy as np
import pytest
import torch
from tests.python.torch.support import (
    assert_alike,
    assert_same_step,
    integers,
    random,
    rows,
    twins,
    weighted_sum,
)
from torch import nn, tensor

import stepwell as sw
import stepwell.torch as swt

KEYS = tensor([1, 2, 2, 7, 0, 2, 9, 1])
NONE = torch.zeros(0, dtype=torch.int64)

BAGS = {
    "plain": (KEYS, tensor([0, 3, 4])),
    "empty_bags": (KEYS, tensor([0, 0, 3, 3, 8, 8])),
    "only_empty_bags": (NONE, tensor([0, 0])),
    "two_axes": (KEYS.reshape(4, 2),),
    "transposed": (KEYS.reshape(4, 2).T,),
    "int32": (KEYS.int(), tensor([0, 3, 4]).int()),
    "bags_of_only_padding": (KEYS, tensor([0, 1, 3, 5, 6])),
}


@pytest.mark.parametrize("padding_idx", [None, 2])
@pytest.mark.parametrize(
    "keys",
    [KEYS, KEYS.reshape(2, 2, 2), KEYS[::2], KEYS.int(), tensor(2), NONE, NONE.reshape(3, 0)],
    ids=["flat", "three_axes", "strided", "int32", "scalar", "none", "empty_rows"],
)
def test_embedding_matches_pytorch(keys, padding_idx):
    assert_alike(*twins("Embedding", padding_idx=padding_idx), lambda module: module(keys))


@pytest.mark.parametrize("padding_idx", [None, 2])
@pytest.mark.parametrize("mode", ["sum", "mean"])
@pytest.mark.parametrize("case", BAGS)
def test_bags_match_pytorch(case, mode, padding_idx):
    pair = twins("EmbeddingBag", mode=mode, padding_idx=padding_idx)
    assert_alike(*pair, lambda module: module(*BAGS[case]))


@pytest.mark.parametrize("padding_idx", [None, 2])
@pytest.mark.parametrize("learned", [False, True])
@pytest.mark.parametrize("case", BAGS)
def test_weights_and_their_gradients_match_pytorch(case, learned, padding_idx):
    keys, offsets = (*BAGS[case], None)[:2]
    pair = twins("EmbeddingBag", mode="sum", padding_idx=padding_idx)
    weights = {module: random(*keys.shape).requires_grad_(learned) for module in pair}
    assert_alike(*pair, lambda module: module(keys, offsets, weights[module]))
    torch.testing.assert_close(*(own.grad for own in weights.values()))


@pytest.mark.parametrize("learned", [False, True])
def test_a_weighted_mean_divides_by_the_bags_length(learned):
    ours, theirs = twins("EmbeddingBag", mode="mean")
    theirs.mode = "sum"
    lengths = {ours: 1, theirs: tensor([[3], [1], [5]])}
    weights = random(8).requires_grad_(learned)
    assert_alike(ours, theirs, lambda m: m(KEYS, tensor([0, 3, 3]), weights) / lengths[m])


def test_weights_get_gradients_through_a_frozen_table():
    weights = [random(4, 2).requires_grad_() for _ in range(2)]
    for kind, own in zip((swt.EmbeddingBag, nn.EmbeddingBag), weights, strict=True):
        module = kind.from_pretrained(random(10, 4), mode="sum")
        weighted_sum(module(KEYS.reshape(4, 2), per_sample_weights=own)).backward()
    torch.testing.assert_close(weights[0].grad, weights[1].grad)


@pytest.mark.parametrize("mode", ["sum", "mean"])
@pytest.mark.parametrize("inputs", [(KEYS, tensor([0, 3, 3, 8])), (KEYS.reshape(2, 4),)])
def test_the_last_offset_may_be_included(inputs, mode):
    pair = twins("EmbeddingBag", mode=mode, include_last_offset=True)
    assert_alike(*pair, lambda module: module(*inputs))


def test_keys_past_the_last_offset_are_in_no_bag():
    module = swt.EmbeddingBag(2, mode="sum", include_last_offset=True, default_value=1).eval()
    assert module(KEYS, tensor([0, 1, 3]), torch.ones(8)).tolist() == [[1, 1], [2, 2]]


def test_nested_input_matches_pytorch():
    offsets = tensor([0, 3, 3, 8])
    keys, weights = (torch.nested.nested_tensor_from_jagged(v, offsets) for v in (KEYS, random(8)))
    pair = twins("EmbeddingBag", mode="sum")
    assert_alike(*pair, lambda module: module(keys, per_sample_weights=weights))


@pytest.mark.parametrize("dim", [1, 3, 1025, 2048])
def test_every_element_of_a_large_batch_is_right_at_any_dim(dim):
    weight, keys = random(50, dim), integers(50, 8192)
    assert torch.equal(swt.Embedding.from_pretrained(weight)(keys), weight[keys])


@pytest.mark.parametrize("shape", [(), (2, 3)])
def test_a_row_may_have_any_shape(shape):
    options = {"default_value": 1, "padding_idx": 2, "optimizer": sw.SGD(1.0)}
    single, bags = swt.Embedding(shape, **options), swt.EmbeddingBag(shape, mode="sum", **options)
    weights = torch.ones(4, 2, requires_grad=True)
    outputs = single(KEYS.reshape(4, 2)).sum(1), bags(KEYS.reshape(4, 2), None, weights)
    assert outputs[0].shape == (4, *shape)
    assert torch.equal(*outputs)
    sum(outputs).sum().backward()
    swt.SparseOptimizer(nn.ModuleList([single, bags])).step()
    for module in single, bags:
        assert torch.equal(rows(module, 2)[1], torch.full(shape, -1.0))


@pytest.mark.parametrize("kind", [swt.Embedding, swt.EmbeddingBag])
def test_the_padding_key_reads_as_zeros_and_is_never_inserted(kind):
    module = kind(4, padding_idx=-1, optimizer=sw.SGD(1.0))
    module(tensor([[-1, 3]])).sum().backward()
    swt.SparseOptimizer(module).step()
    assert not module(tensor([[-1]])).any()
    assert module.table.export_data()[0].tolist() == [3]


def test_a_pretrained_padding_row_is_kept_and_never_changes():
    module, theirs = twins("Embedding", padding_idx=2)
    module(KEYS).sum().backward()
    swt.SparseOptimizer(module).step()
    assert torch.equal(module(tensor(2)), theirs.weight[2])
    assert 2 not in module.table


def test_pretrained_rows_are_frozen_by_default_and_may_have_any_keys():
    weight, keys = random(3, 4), tensor([-5, 2**62, 0])
    module = swt.Embedding.from_pretrained(weight, keys=keys, missing_value="zeros")
    output = module(tensor([2**62, 1, -5]))
    assert torch.equal(output, torch.stack([weight[1], torch.zeros(4), weight[0]]))
    assert not output.requires_grad
    assert len(module.table) == 3


def test_more_pretrained_rows_than_are_imported_at_once_all_arrive():
    weight = random(70_000, 1)
    module = swt.Embedding.from_pretrained(weight, padding_idx=66_000)
    assert torch.equal(module(torch.arange(70_000)), weight)


def test_pretrained_rows_in_a_file_are_not_copied_whole(tmp_path):
    weight = random(300_000, 32).half().numpy()
    np.save(tmp_path / "rows", weight)
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r")
    with torch.profiler.profile(profile_memory=True) as profile:
        tracemalloc.start()
        module = swt.Embedding.from_pretrained(mapped)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert max(peak, *(event.cpu_memory_usage for event in profile.events())) < weight.nbytes
    np.testing.assert_array_equal(rows(module, len(weight)), weight)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_results_take_the_type_of_pretrained_rows(dtype):
    weight = random(10, 4).to(dtype)
    torch.testing.assert_close(swt.Embedding.from_pretrained(weight)(KEYS), weight[KEYS])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_converting_the_model_changes_the_results_type_and_not_the_rows(dtype):
    ours, theirs = twins("Embedding", padding_idx=2)
    nn.Sequential(ours).to(dtype)
    assert_alike(ours, theirs, lambda m: m(KEYS) if m is ours else m(KEYS).to(dtype))
    assert ours.half()(KEYS).dtype == torch.float16
    assert ours.float().cpu()(KEYS).dtype == torch.float32


def test_evaluation_inserts_and_counts_nothing():
    module = swt.EmbeddingBag(4, mode="sum", permit_filter_value=2, optimizer=sw.SGD(1.0)).eval()
    defaults = torch.from_numpy(sw.Table(4, seed=module.table.seed).get(KEYS))
    for _ in range(3):
        assert torch.equal(module(KEYS[:, None]), defaults)
    assert module(NONE, NONE).shape == (0, 4)
    assert torch.equal(module(NONE, tensor([0, 0])), torch.zeros(2, 4))
    stats = module.table.stats()
    assert (stats["rows"], stats["pending_keys"], stats["clock"]) == (0, 0, 0)
    module.train()(KEYS[:, None])
    assert sorted(module.table.export_data()[0]) == [1, 2]


def test_known_rows_still_learn_in_evaluation_mode():
    assert_alike(*twins("Embedding"), lambda module: module.eval()(KEYS))


def test_a_frozen_table_takes_no_keys_or_gradients_until_it_thaws():
    ours, theirs = twins("Embedding")
    nn.Sequential(ours).apply(lambda module: module.requires_grad_(False))
    assert not ours(tensor([1, 99])).requires_grad
    assert len(ours.table) == 10
    assert_alike(ours.requires_grad_(), theirs, lambda module: module(KEYS))


def test_default_seeds_differ_and_follow_manual_seed():
    def first_rows():
        torch.manual_seed(7)
        return [swt.Embedding(4).eval()(KEYS).tolist() for _ in range(2)]

    first = first_rows()
    assert first[0] != first[1]
    assert first_rows() == first


def test_a_key_reads_the_same_in_any_order_and_any_module_of_its_seed():
    one, other = (swt.Embedding(4, seed=3, optimizer=sw.SGD()) for _ in range(2))
    first = one(tensor([1, 2, 3]))
    assert torch.equal(one(tensor([3, 2, 1])).flip(0), first)
    assert torch.equal(other(tensor([3, 2, 1])).flip(0), first)


def test_a_module_built_on_the_meta_device_works():
    with torch.device("meta"):
        module = swt.Embedding(4, padding_idx=2, default_value=1, optimizer=sw.SGD(1.0))
    module.to_empty(device="cpu")(KEYS).sum().backward()
    swt.SparseOptimizer(module).step()
    assert module(tensor([1, 2])).tolist() == [[-1] * 4, [0] * 4]


class Elsewhere(torch.Tensor):
    """Stands in for keys on an accelerator: they can be read only after `cpu()`."""

    device = torch.device("meta")

    def cpu(self):
        return self.as_subclass(torch.Tensor)

    def numpy(self):
        raise TypeError("not in host memory")


def test_results_are_on_the_keys_device():
    keys = KEYS.reshape(4, 2).as_subclass(Elsewhere)
    options = {"padding_idx": 2, "optimizer": sw.SGD()}
    learned = torch.ones(4, 2, device="meta", requires_grad=True)
    outputs = [
        swt.Embedding(4, **options)(keys),
        swt.EmbeddingBag(4, **options)(keys),
        swt.EmbeddingBag(4, **options)(keys, None, learned),
        swt.EmbeddingBagCollection({"a": 4}, **options)({"a": keys})["a"],
    ]
    assert [(o.device.type, o.requires_grad) for o in outputs] == [("meta", True)] * 4


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_numpy_calls_take_a_parameter_as_it_is(tmp_path, dtype):
    weight = nn.Parameter(random(3, 2).to(dtype)).T
    table = sw.Table(3)
    table.put([0, 1], weight)
    table.import_data([2, 3], weight)
    sw.save(tmp_path, {"w": weight})
    saved, copied = sw.load(tmp_path)["w"], sw.Tensor(weight).read()
    assert f"torch.{saved.dtype}" == f"torch.{copied.dtype}" == str(dtype)
    for each in table[[0, 1]], table[[2, 3]], saved, copied:
        assert each.astype(np.float32).tolist() == weight.tolist()


def test_jagged_sequences_give_jagged_rows_that_learn():
    ours, theirs = twins("Embedding")
    keys = torch.nested.nested_tensor_from_jagged(tensor([1, 2, 2, 7]), tensor([0, 3, 3, 4]))
    ours.prefetch(keys)
    got, expected = ours(keys), theirs(keys.values())
    assert got.shape[:2] == keys.shape
    assert torch.equal(got.values(), expected)
    for result in got.values(), expected:
        weighted_sum(result).backward()
    assert_same_step(ours, theirs)
