"""`swt.save` and `swt.load` in one process."""

import math
import random as python_random
from collections import deque

import numpy as np
import pytest
import torch
from tests.python.distributed.team import result_in_new_process
from tests.python.torch.support import ROOMY, TINY, Model, context, integers, random, twins
from torch import nn, tensor

import stepwell as sw
import stepwell.torch as swt

KEYS = tensor([[1, 2], [2, 7]])


class Run:
    """A training run in which every kind of state matters."""

    def __init__(self, seed, budget=ROOMY):
        torch.manual_seed(seed)
        self.bags = swt.EmbeddingBag(
            64,
            optimizer=sw.Adam(0.05),
            value_dtype="bfloat16",
            permit_filter_value=2,
            evict_filter_value=4,
            context=context(budget),
        )
        self.model = nn.Sequential(self.bags, nn.BatchNorm1d(64), nn.Dropout(), nn.Linear(64, 1))
        self.optimizers = [
            swt.SparseOptimizer(self.model),
            torch.optim.Adam(self.model.parameters()),
        ]
        self.stateful = [torch.optim.lr_scheduler.MultiStepLR(o, [3, 7]) for o in self.optimizers]
        self.scaler = torch.amp.GradScaler("cpu", growth_interval=3)

    def train(self, steps):
        for step in steps:
            loss = self.model(torch.randint(4000, (200, 8))).square().mean()
            self.scaler.scale(loss * (math.inf if step == 3 else 1)).backward()
            for optimizer, scheduler in zip(self.optimizers, self.stateful, strict=True):
                self.scaler.step(optimizer)
                optimizer.zero_grad()
                scheduler.step()
            self.scaler.update()
        return self

    def save(self, path, incremental):
        states = [part.state_dict() for part in (*self.stateful, self.scaler)]
        extra = {"states": states, "rng": torch.get_rng_state()}
        swt.save(path, self.model, self.optimizers, incremental=incremental, extra=extra)

    def load(self, path):
        extra = swt.load(path, self.model, self.optimizers)
        for part, state in zip((*self.stateful, self.scaler), extra["states"], strict=True):
            part.load_state_dict(state)
        torch.set_rng_state(extra["rng"])
        return self

    def outcome(self):
        table = self.bags.table
        dense = {name: value.tolist() for name, value in self.model[1:].state_dict().items()}
        return table.digest(), table.clock, table.lr, self.scaler.get_scale(), dense


@pytest.mark.parametrize("incremental", [False, True])
def test_five_steps_a_save_and_five_more_equal_ten_under_another_budget(tmp_path, incremental):
    unbroken = Run(seed=1).train(range(10)).outcome()
    first = Run(seed=1)
    for steps in range(2), range(2, 5):
        first.train(steps).save(tmp_path, incremental)
    resumed = Run(seed=2, budget=TINY).load(tmp_path).train(range(5, 10))
    assert resumed.outcome() == unbroken
    assert resumed.bags.table.stats()["misses"] > 0


def resume(path):
    torch.set_num_threads(1)
    return Run(seed=2).load(path).train(range(5, 10)).outcome()


def test_a_new_process_resumes_a_run_exactly(tmp_path):
    run = Run(seed=1).train(range(5))
    run.save(tmp_path, False)
    assert result_in_new_process(resume, tmp_path) == run.train(range(5, 10)).outcome()


def test_loading_rolls_a_run_back_and_drops_waiting_gradients(tmp_path):
    run = Run(seed=1).train(range(2))
    run.save(tmp_path, False)
    expected = run.train(range(4, 6)).outcome()
    run.bags(KEYS).sum().backward()
    assert run.load(tmp_path).train(range(4, 6)).outcome() == expected


def test_an_incremental_save_writes_only_what_changed(tmp_path):
    module, _ = twins("Embedding", 5000, 64)
    swt.save(tmp_path, module)
    before = set(tmp_path.iterdir())
    module(KEYS).sum().backward()
    swt.SparseOptimizer(module).step()
    swt.save(tmp_path, module, incremental=True)
    assert 0 < sum(path.stat().st_size for path in set(tmp_path.iterdir()) - before) < 50_000
    assert sw.load(tmp_path)["table"].digest() == module.table.digest()


def test_extreme_keys_train_apart_and_survive_a_save(tmp_path):
    keys = tensor([0, -1, -2, -5, -7, -(2**63), 2**63 - 1])
    module, fresh = (swt.Embedding(1, default_value=0, optimizer=sw.SGD(1.0)) for _ in range(2))
    module(keys).backward(-torch.arange(1.0, 8)[:, None])
    swt.SparseOptimizer(module).step()
    swt.save(tmp_path, module)
    swt.load(tmp_path, fresh)
    assert len(fresh.table) == 7
    assert fresh(keys).flatten().tolist() == [1, 2, 3, 4, 5, 6, 7]


def test_an_adam_checkpoint_evaluates_without_any_optimizer(tmp_path):
    trained = Model(swt.EmbeddingBag(4, optimizer=sw.Adam(0.1)))
    optimizers = [swt.SparseOptimizer(trained), torch.optim.Adam(trained.parameters())]
    trained(KEYS).sum().backward()
    for optimizer in optimizers:
        optimizer.step()
    swt.save(tmp_path, trained, optimizers)
    served = Model(swt.EmbeddingBag(4)).eval()
    assert swt.load(tmp_path, served) is None
    keys = tensor([[1, 2], [7, 12345]])
    assert torch.equal(served(keys), trained.eval()(keys))


def test_a_table_keeps_its_rate_unless_its_optimizer_is_loaded(tmp_path):
    trained, tuned = (swt.Embedding(1, default_value=0, optimizer=sw.SGD(lr)) for lr in (1, 0.5))
    spent, fresh = swt.SparseOptimizer(trained), swt.SparseOptimizer(tuned)
    spent.param_groups[0]["lr"] = 0.0  # As at the end of a schedule.
    swt.save(tmp_path, trained, spent)
    for optimizers, expected in ([], -0.5), ([fresh], 0):
        swt.load(tmp_path, tuned, optimizers)
        tuned(tensor([3])).sum().backward()
        fresh.step()
        assert tuned(tensor([3])).item() == expected


def test_what_could_not_be_loaded_as_an_optimizer_is_not_saved_as_one(tmp_path):
    model, optimizers = two_tables(1)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizers[0], 1)
    for wrong in [*optimizers, scheduler], [torch.amp.GradScaler("cpu")], {"epoch": 3}:
        with pytest.raises(TypeError, match=r"a list of optimizers.*extra="):
            swt.save(tmp_path, model, wrong)
    assert not list(tmp_path.iterdir())


def test_a_model_on_the_meta_device_is_loaded_only_once_it_has_memory(tmp_path):
    saved, _ = two_tables(1)
    swt.save(tmp_path, saved)
    model = two_tables(2)[0].to("meta")
    with pytest.raises(ValueError, match=r"head\.weight is on the meta device.*to_empty"):
        swt.load(tmp_path, model)
    swt.load(tmp_path, model.to_empty(device="cpu"))
    assert fingerprint(model) == fingerprint(saved)


def test_a_checkpoint_ten_times_the_budget_loads_within_it(tmp_path):
    saved = swt.Embedding.from_pretrained(random(10 * 1024, 256))
    swt.save(tmp_path, saved)
    small = swt.Embedding(256, context=context(TINY))
    swt.load(tmp_path, small)
    assert small.table.digest() == saved.table.digest()
    assert small.table.context.stats()["host_peak_bytes"] <= 2**20


def test_a_pretrained_padding_row_is_saved_and_replaced(tmp_path):
    pretrained, theirs = twins("Embedding", padding_idx=2)
    fresh = swt.Embedding(4, padding_idx=2).eval()
    swt.save(tmp_path / "zeros", fresh)
    swt.save(tmp_path / "given", pretrained)
    swt.load(tmp_path / "given", fresh)
    assert torch.equal(fresh(KEYS), theirs(KEYS))
    swt.load(tmp_path / "zeros", pretrained)
    assert not pretrained(tensor(2)).any()


@pytest.mark.parametrize("compiled", ["saved", "loaded", "part"])
def test_compiled_wrappers_do_not_show_in_a_checkpoint(tmp_path, compiled):
    saved, loaded = Model(twins("EmbeddingBag")[0]), Model(swt.EmbeddingBag(4)).eval()
    nn.init.normal_(saved.head.weight)
    expected = saved(KEYS)
    if compiled == "part":
        saved.embedding = torch.compile(saved.embedding, backend="eager")
    swt.save(tmp_path, torch.compile(saved, backend="eager") if compiled == "saved" else saved)
    swt.load(tmp_path, torch.compile(loaded, backend="eager") if compiled == "loaded" else loaded)
    assert torch.equal(loaded(KEYS), expected)


def awkward_model(seed):
    torch.manual_seed(seed)
    shared = swt.Embedding(4, optimizer=sw.SGD())
    shared(torch.randint(100, (5,)))
    model = nn.ModuleDict({"a": shared, "b": shared, "dense": nn.Module()})
    dense = model["dense"]
    dense.first, dense.second = nn.Linear(3, 3).bfloat16(), nn.Linear(3, 3).half()
    dense.second.weight = dense.first.weight
    dense.register_buffer("transposed", torch.randn(2, 5).T)
    dense.register_buffer("flags", torch.rand(9) < 0.5)
    dense.register_buffer("scalar", torch.randint(1000, ()))
    dense.register_buffer("empty", torch.zeros(0, 3))
    return model


def test_tied_weights_buffers_and_narrow_types_come_back_exactly(tmp_path):
    saved, loaded = awkward_model(1), awkward_model(2)
    swt.save(tmp_path, saved)
    swt.load(tmp_path, loaded)
    states = (model["dense"].state_dict() for model in (loaded, saved))
    torch.testing.assert_close(*states, rtol=0, atol=0)
    assert loaded["dense"].second.weight is loaded["dense"].first.weight
    assert loaded["b"].table.digest() == saved["a"].table.digest()


def test_what_is_saved_or_loaded_can_still_be_resized(tmp_path):
    model, extra = nn.BatchNorm1d(2), torch.ones(2)
    swt.save(tmp_path, model, extra=extra)
    for each in model.running_mean, extra, swt.load(tmp_path, model):
        assert len(each.resize_(100)) == 100


def test_extra_state_comes_back_with_its_types(tmp_path):
    extra = {
        "numbers": [0, 2**80, 0.1, -math.inf, math.nan, True, None, np.float32(0.1), np.int8(3)],
        "text": ['"é/\n', "", b"\0\xff", b""],
        3: {(1, "a"): {4}, "tensor": torch.Size([2]), "3": torch.ones(2), 3: torch.zeros(2)},
        "losses": [deque([0.5, 0.25], maxlen=100), deque([1])],
        "python": python_random.Random(1).getstate(),
        "numpy": [
            np.random.default_rng(1).bit_generator.state,
            np.random.RandomState(1).get_state(),
        ],
    }
    model = nn.Linear(1, 1)
    swt.save(tmp_path, model, extra=extra)
    assert repr(swt.load(tmp_path, model)) == repr(extra)


@pytest.mark.parametrize(
    ("thing", "message"),
    [
        (nn.ReLU(), r"bad, a ReLU; save its state_dict\(\)"),
        (len, "use tensors, numbers"),
        (torch.eye(2).to_sparse(), "sparse_coo.*convert it"),
    ],
)
def test_extra_state_that_cannot_be_saved_leaves_the_last_checkpoint(tmp_path, thing, message):
    module = swt.Embedding(4)
    swt.save(tmp_path, module, extra=1)
    with pytest.raises(TypeError, match=message):
        swt.save(tmp_path, module, extra={"bad": thing})
    assert swt.load(tmp_path, module) == 1


def two_tables(seed, name="second", outputs=1, bias=True, dense=torch.optim.SGD, **options):
    torch.manual_seed(seed)
    tables = {
        "first": swt.Embedding(4, optimizer=sw.SGD()),
        name: swt.Embedding(**{"embedding_dim": 4, "optimizer": sw.Adam(), **options}),
    }
    for module in tables.values():
        module.table.get(integers(1000, 500, seed=seed))
    model = nn.ModuleDict({**tables, "head": nn.Linear(4, outputs, bias)})
    return model, [swt.SparseOptimizer(model), dense(model.parameters())]


def fingerprint(model):
    tables = [module.table.digest() for module in model.values() if hasattr(module, "table")]
    return tables, model["head"].weight.tolist()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"embedding_dim": 8}, r"value_shape of second\.table is \(4,\).*\(8,\) here"),
        ({"value_dtype": "float16"}, r"value_dtype of second\.table is float32"),
        ({"key_dtype": "int32"}, r"key_dtype of second\.table is int64"),
        ({"optimizer": sw.Adagrad()}, r"optimizer of second\.table is Adam.*Adagrad here"),
        ({"optimizer": None}, "SparseOptimizer"),
        ({"name": "other"}, r"other\.table.*second\.table"),
        ({"outputs": 2}, r"shape of head\.weight is \(1, 4\)"),
        ({"bias": False}, r"head\.bias"),
        ({"dense": torch.optim.Adam}, "optimizers.*SGD.*Adam"),
        ({"dense": lambda p: torch.optim.SGD(list(p)[:1])}, "each group of SGD"),
    ],
)
def test_a_mismatch_names_itself_and_changes_nothing(tmp_path, change, message):
    swt.save(tmp_path, *two_tables(1))
    model, optimizers = two_tables(2, **change)
    before = fingerprint(model)
    with pytest.raises(ValueError, match=message):
        swt.load(tmp_path, model, optimizers)
    assert fingerprint(model) == before


def test_any_missing_file_raises_and_changes_nothing(tmp_path):
    swt.save(tmp_path / "saved", *two_tables(1))
    model, optimizers = two_tables(2)
    before = fingerprint(model)
    files = list((tmp_path / "saved").rglob("*.safetensors"))
    assert len(files) >= 2
    for path in files:
        path.rename(tmp_path / "away")
        with pytest.raises(sw.CorruptError, match=path.name):
            swt.load(tmp_path / "saved", model, optimizers)
        assert fingerprint(model) == before
        (tmp_path / "away").rename(path)


def test_what_is_no_models_checkpoint_is_refused(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        swt.load(tmp_path / "absent", swt.Embedding(4))
    sw.save(tmp_path / "plain", {"table": sw.Table(4)})
    with pytest.raises(ValueError, match=r"stepwell\.load"):
        swt.load(tmp_path / "plain", swt.Embedding(4))
