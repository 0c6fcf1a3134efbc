"""A mistake gets a message that names the remedy."""

import copy
import io
import pickle

import pytest
import torch
from tests.python.torch.support import Model, model_twins, random
from torch import nn, tensor

import stepwell as sw
import stepwell.torch as swt

KEYS = tensor([[1, 2], [2, 7]])
FLAT = KEYS.flatten()


def bag(**options):
    return swt.EmbeddingBag(4, optimizer=sw.SGD(), **options)


def add_group():
    swt.SparseOptimizer(bag()).add_param_group({"params": nn.Linear(1, 1).parameters()})


MISTAKES = [
    (lambda: swt.Embedding(1000, 64), "without num_embeddings"),
    (lambda: swt.EmbeddingBag(1000, 64), "without num_embeddings"),
    (lambda: swt.EmbeddingBag(1000, 64, mode="sum"), "without num_embeddings"),
    (lambda: swt.Embedding(1000, embedding_dim=64), "without num_embeddings"),
    (lambda: bag(evict_filter=9), "did you mean evict_filter_value"),
    (lambda: swt.Embedding(num_embeddings=9, embedding_dim=4), "leave out num_embeddings"),
    (lambda: bag(sparse=True), "leave out sparse"),
    (lambda: bag(max_norm=1.0), "leave out max_norm"),
    (lambda: swt.Embedding(4, lr=0.1), r"leave out lr: pass optimizer="),
    (lambda: bag(offload_cpu_size="1GB"), r"context=stepwell\.Context"),
    (lambda: swt.Embedding(sw.Table(4)), "makes its own table"),
    (lambda: bag(mode="max"), "use 'sum' or 'mean'"),
    (lambda: bag(padding_idx=0.5), "padding_idx must be an integer"),
    (lambda: swt.Embedding(4, optimizer=torch.optim.SGD), r"stepwell\.Adagrad"),
    (lambda: bag()(KEYS.float()), "input must be integers"),
    (lambda: bag()(sw.hash_keys([["a"]])), "torch.from_numpy"),
    (lambda: bag()(KEYS.bool()), "input must be integers"),
    (lambda: bag()([[1, 2]]), "input must be a tensor"),
    (lambda: bag()(FLAT, tensor([3, 1])), r"lengths\.cumsum"),
    (
        lambda: swt.Embedding(4)(torch.nested.as_nested_tensor(KEYS[None], layout=torch.jagged)),
        "unbind",
    ),
    (lambda: swt.EmbeddingBagCollection([]), "TorchRec's configs"),
    (lambda: bag()(FLAT), "with offsets"),
    (lambda: bag()(KEYS, tensor([0])), "two axes alone"),
    (lambda: bag()(FLAT, [0, 2]), "offsets must be a tensor"),
    (lambda: bag()(FLAT, tensor([1, 2])), "must start at 0"),
    (lambda: bag()(FLAT, tensor([0, 3, 2])), "never fall"),
    (lambda: bag()(FLAT, tensor([0, 5])), "within the 4 keys"),
    (lambda: bag(include_last_offset=True)(FLAT[:0], FLAT[:0]), "one more entry"),
    (lambda: bag()(KEYS, None, random(4)), r"give it the input's, \(2, 2\)"),
    (lambda: bag()(KEYS, None, [1.0]), "per_sample_weights must be a tensor"),
    (lambda: bag(key_dtype="int32")(KEYS << 40), "int32"),
    (lambda: swt.Embedding.from_pretrained(random(3, 2), freeze=False), "needs an optimizer"),
    (lambda: swt.Embedding.from_pretrained(random(3)), "a row for each key"),
    (lambda: swt.Embedding.from_pretrained(random(3, 2), keys=FLAT), "each of the 3 rows"),
    (lambda: swt.Embedding.from_pretrained(nn.Embedding(3, 2)), "pass a row for each key"),
    (lambda: swt.Embedding.from_pretrained(random(1, 2), keys=["ada"]), "hash_keys"),
    (lambda: swt.save(bag(), "run"), "the path first"),
    (lambda: swt.SparseOptimizer(Model(bag()).parameters()), "pass the model itself"),
    (lambda: swt.SparseOptimizer(swt.Embedding(4)), "no table with an optimizer"),
    (add_group, "give parameters another optimizer"),
    (lambda: swt.clip_grad_norm_(Model(bag()).parameters(), 1), "pass the model itself"),
    (lambda: swt.clip_grad_norm_(bag(), 1, 0), "a positive number"),
    (lambda: list(swt.prefetch([KEYS], lambda batch: batch)), "must return a dict"),
    (lambda: list(swt.prefetch([KEYS], lambda batch: {"bag": batch})), "must return a dict"),
]


@pytest.mark.parametrize(("mistake", "message"), MISTAKES, ids=[m for _, m in MISTAKES])
def test_a_bad_argument_is_refused(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()


def test_asking_for_the_weight_points_to_the_table():
    with pytest.raises(AttributeError, match=r"module\.table"):
        nn.init.zeros_(bag().weight)


def test_asking_for_the_number_of_embeddings_points_to_the_tables_length():
    with pytest.raises(AttributeError, match=r"len\(module\.table\)"):
        _ = bag().num_embeddings


def test_pretrained_rows_that_are_frozen_only_by_default_warn_of_their_idle_optimizer():
    swt.Embedding.from_pretrained(random(3, 2), freeze=True, optimizer=sw.SGD())
    with pytest.warns(RuntimeWarning, match="freeze=False") as warned:
        module = swt.Embedding.from_pretrained(random(3, 2), optimizer=sw.SGD())
    assert warned[0].filename == __file__
    assert not module(FLAT).requires_grad


def test_a_weight_or_another_table_cannot_be_assigned():
    with pytest.raises(AttributeError, match="from_pretrained"):
        bag().weight = nn.Parameter(random(9, 4))
    with pytest.raises(AttributeError, match="import_data"):
        bag().table = sw.Table(4)


@pytest.mark.filterwarnings("ignore:`torch.jit.trace")
def test_tracing_is_refused():
    many = swt.EmbeddingBagCollection({"a": 4})
    for module, keys in (swt.Embedding(4), KEYS), (bag(), KEYS), (many, {"a": KEYS}):
        with pytest.raises(RuntimeError, match="cannot be traced"):
            torch.jit.trace(module.eval(), (keys,), strict=False)


@pytest.mark.parametrize(
    "copier", [pickle.dumps, copy.deepcopy, lambda thing: torch.save(thing, io.BytesIO())]
)
def test_copying_a_model_or_its_optimizer_raises_and_points_to_save(copier):
    model = Model(bag())
    for thing in model, swt.EmbeddingBagCollection({"a": 4}), swt.SparseOptimizer(model):
        with pytest.raises(TypeError, match=r"swt\.save"):
            copier(thing)


def test_state_dicts_never_pass_over_a_table_in_silence(tmp_path):
    model = Model(bag())
    swt.save(tmp_path, model)
    with pytest.raises(RuntimeError, match=r"'embedding\.table'.*swt\.save"):
        model.state_dict()
    dense = model.head.state_dict(prefix="head.")
    with pytest.raises(RuntimeError, match=r"embedding\.table.*swt\.load"):
        model.load_state_dict(dense)
    (missing,) = model.load_state_dict(dense, strict=False).missing_keys
    assert missing.startswith("embedding.table")


def run(model, passes, after=lambda: None):
    for _ in range(passes):
        model(KEYS).sum().backward()
        after()


def test_a_table_that_no_sparse_optimizer_covers_warns_once():
    model = Model(bag())
    with pytest.warns(RuntimeWarning, match=r"swt\.SparseOptimizer\(model\)") as warned:
        run(model, 4, torch.optim.SGD(model.parameters()).step)
    assert len(warned) == 1


def test_a_sparse_optimizer_that_never_steps_warns():
    model = bag()
    optimizer = swt.SparseOptimizer(model)
    run(model, 300, optimizer.zero_grad)
    optimizer.step()
    run(model, 300, optimizer.zero_grad)
    with pytest.warns(RuntimeWarning, match=r"call its SparseOptimizer's step\(\)"):
        run(model, 300, optimizer.zero_grad)


def test_a_table_without_an_optimizer_warns_only_where_it_would_learn():
    model = Model(swt.EmbeddingBag(4))
    run(model.eval(), 1)
    with torch.no_grad():
        model.train()(KEYS)
    run(Model(swt.EmbeddingBag(4).requires_grad_(False)), 1)
    with pytest.warns(RuntimeWarning, match=r"optimizer=stepwell\.Adagrad"):
        run(model, 1)


def test_training_new_keys_in_evaluation_mode_warns():
    model = Model(bag())
    optimizer = swt.SparseOptimizer(model)
    run(model, 1, optimizer.step)
    run(model.eval(), 1, optimizer.step)
    with pytest.warns(RuntimeWarning, match=r"model's train\(\)"):
        model(KEYS + 1).sum().backward()


def test_dropping_only_the_models_gradients_warns():
    model, _ = model_twins()
    optimizer = swt.SparseOptimizer(model)
    run(model, 2, lambda: (optimizer.step(), model.zero_grad()))
    run(model, 2, lambda: (optimizer.zero_grad(), model.zero_grad()))
    with pytest.warns(RuntimeWarning, match=r"SparseOptimizer's zero_grad\(\)"):
        run(model, 2, model.zero_grad)


def test_freezing_only_a_parent_warns_unless_the_table_is_meant_to_learn():
    model = nn.Sequential(Model(bag()).requires_grad_(False), nn.Linear(1, 1))
    with pytest.warns(RuntimeWarning, match="the table's own module"):
        run(model, 1, swt.SparseOptimizer(model).step)
    model = Model(bag()).requires_grad_(False)
    model.embedding.requires_grad_(True)
    run(model, 1, swt.SparseOptimizer(model).step)
    assert model.embedding.table.clock == 1
