"""`swt.save_weights`, and `swt.offload` with `weights=`. Hugging Face is the oracle."""

import contextlib
import copy
import gc
import importlib
import json
import os
import pickle
import shutil
import sys
import warnings
import weakref

import pytest
import torch
from safetensors.torch import load_file, load_model, save_file, save_model
from tests.python.offload.support import (
    TINY,
    adamw,
    assert_same_bits,
    context,
    gpt2,
    llama,
    mlp,
    tokens,
    train,
    weights,
)
from torch import nn

import stepwell as sw
import stepwell.torch as swt

transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

INDEX = "model.safetensors.index.json"


def logits(model):
    with torch.no_grad():
        return model.eval()(input_ids=tokens()).logits


def on_meta(model):
    with torch.device("meta"):
        return type(model)(model.config)


def from_pretrained(path):
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        path, output_loading_info=True
    )
    assert not any(report.values())
    return model


def names_in(folder):
    return [name for path in sorted(folder.glob("*.safetensors")) for name in load_file(path)]


# Saving


@pytest.mark.parametrize(
    ("build", "budget", "size"), [(llama, TINY, "300KB"), (gpt2, TINY, "5GB"), (llama, None, 1)]
)
def test_from_pretrained_opens_the_weights(tmp_path, build, budget, size):
    model = swt.offload(build(), context=context(budget)) if budget else build()
    train(model, adamw(model.parameters()), 1)
    model.generation_config.temperature = 0.5
    swt.save_weights(tmp_path / "new" / "folder", torch.compile(model), max_shard_size=size)
    opened = from_pretrained(tmp_path / "new" / "folder")
    assert_same_bits(weights(opened), weights(model))
    assert opened.lm_head.weight is opened.get_input_embeddings().weight
    assert opened.config.architectures == [type(model).__name__]
    assert opened.generation_config.temperature == 0.5
    assert sorted(names_in(tmp_path / "new" / "folder")) == sorted(weights(model))


def test_save_pretrained_saves_the_model_that_it_is_called_on(tmp_path):
    first = swt.offload(llama(), context=context())
    second, unpickled = copy.deepcopy(first), pickle.loads(pickle.dumps(first))
    second.lm_head.weight.data.add_(1)
    first.save_pretrained(tmp_path, is_main_process=False)
    assert os.listdir(tmp_path) == []
    for number, model in enumerate((first, second, unpickled)):
        model.save_pretrained(tmp_path / str(number), max_shard_size="900KB")
        assert (tmp_path / str(number) / INDEX).exists()
        assert_same_bits(weights(from_pretrained(tmp_path / str(number))), weights(model))
    with pytest.raises(RuntimeError, match=r"use swt\.save_weights"):
        first.save_pretrained(tmp_path, variant="fp32")


def contents(folder):
    readers = {".safetensors": load_file, ".json": lambda path: json.loads(path.read_text())}
    files = [path for path in folder.rglob("*") if path.is_file()]
    return {
        str(path.relative_to(folder)): readers.get(path.suffix, type(path).read_text)(path)
        for path in files
    }


def assert_saved_as_by_the_library(model, folder, *args, **options):
    theirs, ours = folder / "theirs", folder / "ours.safetensors"
    for path in (theirs, ours):
        path.mkdir()
        (path / "README.md").write_text("Notes of my own.")
    offloaded = swt.offload(copy.deepcopy(model), context=context())
    offloaded.save_pretrained(ours, *args, **options)
    model.save_pretrained(theirs, *args, **options)
    found, expected = contents(ours), contents(theirs)
    assert sorted(found) == sorted(expected)
    for name, value in expected.items():
        if name.endswith(".safetensors"):
            assert_same_bits(found[name], value)
        else:
            assert found[name] == value


def marian():
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 8}
    both = {f"{side}_{name}": n for side in ("encoder", "decoder") for name, n in sizes.items()}
    config = transformers.MarianConfig(
        vocab_size=50, d_model=16, pad_token_id=0, decoder_start_token_id=0, **both
    )
    return transformers.MarianMTModel(config)


def test_save_pretrained_has_the_librarys_arguments_shards_and_index(tmp_path):
    model = small(transformers.LlamaForCausalLM)
    options = {"max_shard_size": "24KB", "save_original_format": True}
    assert_saved_as_by_the_library(model, tmp_path, True, **options)


def test_weights_that_a_model_never_saves_are_left_out_and_computed_again(tmp_path):
    model = marian()
    assert_saved_as_by_the_library(model, tmp_path)
    filled = swt.offload(on_meta(model), context=context(), weights=tmp_path / "theirs")
    assert_same_bits(weights(filled), weights(model))


@pytest.mark.parametrize("owner", ["peft", "transformers"])
def test_adapters_are_saved_as_by_the_library(tmp_path, owner):
    peft = pytest.importorskip("peft")
    model, config = small(transformers.LlamaForCausalLM), peft.LoraConfig(target_modules=["q_proj"])
    if owner == "peft":
        model = peft.get_peft_model(model, copy.deepcopy(config))
        model.add_adapter("other", config)
    else:
        model.add_adapter(copy.deepcopy(config), "first")
        model.add_adapter(config, "second")
    assert_saved_as_by_the_library(model, tmp_path)


OWN_CODE = """
import pathlib, torch, transformers

class Config(transformers.PretrainedConfig):
    model_type = "own"

class Model(transformers.PreTrainedModel):
    config_class = Config

    def __init__(self, config):
        super().__init__(config)
        self.layer = torch.nn.Linear(4, 4)
        self.post_init()

    def save_pretrained(self, folder, note):
        super().save_pretrained(folder)
        is_saved = pathlib.Path(folder, "model.safetensors").exists()
        pathlib.Path(folder, "note.txt").write_text(f"{note} {is_saved}")

Config.register_for_auto_class()
Model.register_for_auto_class("AutoModel")
"""


def test_a_models_own_code_is_saved_and_its_own_save_pretrained_runs(tmp_path, monkeypatch):
    (tmp_path / "own_code.py").write_text(OWN_CODE)
    monkeypatch.syspath_prepend(tmp_path)
    code = importlib.import_module("own_code")
    try:
        assert_saved_as_by_the_library(code.Model(code.Config()), tmp_path, note="mine")
    finally:
        del sys.modules["own_code"]


def test_an_instances_own_save_pretrained_runs(tmp_path):
    model = small(transformers.LlamaForCausalLM)
    model.save_pretrained = lambda path: type(model).save_pretrained(model, path / "inner")
    swt.offload(model, context=context()).save_pretrained(tmp_path)
    assert_same_bits(weights(from_pretrained(tmp_path / "inner")), weights(model))


def test_a_temporary_model_is_saved_and_then_freed_without_the_cycle_collector(tmp_path):
    gc.disable()
    try:
        save = swt.offload(llama(), context=context()).save_pretrained
        model = weakref.ref(save.__self__)
        save(tmp_path / "new.safetensors")
        del save
        assert model() is None
    finally:
        gc.enable()
    assert_same_bits(weights(from_pretrained(tmp_path / "new.safetensors")), weights(llama()))
    with pytest.raises(ReferenceError, match="keep the module in a variable"):
        swt.offload(nn.Linear(2, 2)).forward(torch.ones(2))


def test_shards_keep_to_their_size_and_their_index(tmp_path):
    model = swt.offload(llama().bfloat16(), context=context())
    swt.save_weights(tmp_path, model, max_shard_size="100KB")
    index = json.loads((tmp_path / INDEX).read_text())
    shards = {path.name: load_file(path) for path in tmp_path.glob("*.safetensors")}
    assert index["weight_map"] == {name: file for file in shards for name in shards[file]}
    sizes = [sum(tensor.nbytes for tensor in shard.values()) for shard in shards.values()]
    assert max(sizes) <= 100 * 1024 and sum(sizes) == index["metadata"]["total_size"]
    assert from_pretrained(tmp_path).dtype == torch.bfloat16


def test_a_tie_that_the_configuration_lacks_is_written_twice(tmp_path):
    model = llama(tied=False)
    model.lm_head.weight = model.model.embed_tokens.weight
    swt.save_weights(tmp_path, swt.offload(model, context=context()))
    assert_same_bits(from_pretrained(tmp_path).lm_head.weight, model.lm_head.weight.clone())


def test_a_save_replaces_earlier_weights_and_nothing_else(tmp_path):
    others = {"tokenizer.json", "model-notes.safetensors", "model-00001-of-00002.bin"}
    for name in others:
        (tmp_path / name).write_text(name)
    model = swt.offload(mlp(layers=2), context=context())
    for size, count in [("300KB", 4), ("600KB", 2), ("600KB", 2), ("1GB", 1), ("300KB", 4)]:
        train(model, adamw(model.parameters()), 1)
        swt.save_weights(tmp_path, model, max_shard_size=size)
        shards = {f"model-{n + 1:05d}-of-{count:05d}.safetensors" for n in range(count)}
        own = shards if count > 1 else {"model.safetensors"}
        assert set(os.listdir(tmp_path)) == others | own | ({INDEX} if count > 1 else set())
        saved = {name: t for file in own for name, t in load_file(tmp_path / file).items()}
        assert_same_bits(saved, weights(model))
    assert all((tmp_path / name).read_text() == name for name in others)


def test_a_save_that_fails_at_its_last_shard_leaves_the_old_weights(tmp_path):
    swt.save_weights(tmp_path, mlp(), max_shard_size="300KB")
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    model = mlp().half()
    model[-1].register_buffer("nul\0name", torch.ones(1))
    with pytest.raises(ValueError, match="NUL"):
        swt.save_weights(tmp_path, model, max_shard_size="150KB")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("sizes", [("70KB", "70KB"), ("1GB", "70KB"), ("70KB", "1GB")])
def test_a_save_that_stops_at_any_rename_never_mixes_old_and_new(tmp_path, monkeypatch, sizes):
    old, new = (nn.Sequential(nn.Linear(128, 128), nn.Linear(128, 128)) for _ in range(2))
    replace, allowed = os.replace, []

    def replace_or_stop(*paths):
        if not allowed:
            raise KeyboardInterrupt
        allowed.pop()
        replace(*paths)

    monkeypatch.setattr(os, "replace", replace_or_stop)
    renames = 1 if sizes[1] == "1GB" else 3
    for count in range(renames + 1):
        allowed[:] = range(3)
        swt.save_weights(tmp_path, old, max_shard_size=sizes[0])
        allowed[:] = range(count)
        with pytest.raises(KeyboardInterrupt) if count < renames else contextlib.nullcontext():
            swt.save_weights(tmp_path, new, max_shard_size=sizes[1])
        empty = copy.deepcopy(old).to("meta")
        if count < renames and sizes[0] == sizes[1]:
            assert_refused(empty, tmp_path, FileNotFoundError, "index")
        else:
            found = weights(swt.offload(empty, weights=tmp_path))
            assert_same_bits(found, weights(old if count < renames else new))


def test_any_model_goes_to_one_file_without_its_tables(tmp_path):
    def make():
        model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 4))
        model[2].weight = model[0].weight
        return model

    model, loaded = make(), make()
    model(torch.randn(8, 4))
    expected = {name: value.clone() for name, value in model.state_dict().items()}
    model.append(swt.Embedding(4))
    swt.save_weights(tmp_path / "net.safetensors", swt.offload(model))
    load_model(loaded, tmp_path / "net.safetensors")
    assert_same_bits(dict(loaded.state_dict()), expected)
    assert len(names_in(tmp_path)) == len(expected) - 1


def test_a_model_on_disk_is_saved_within_its_budget_for_plain_pytorch(tmp_path):
    model, loaded = (mlp().append(nn.BatchNorm1d(32)) for _ in range(2))
    train(model, adamw(model.parameters(), torch.optim.AdamW), 1)
    expected, budgets = state_of(model), context(offload_param="disk")
    swt.save_weights(tmp_path, swt.offload(model, context=budgets))
    loaded.load_state_dict(load_file(tmp_path / "model.safetensors"))
    assert_same_bits(state_of(loaded), expected)
    size = sum(parameter.nbytes for parameter in model.parameters())
    assert budgets.stats()["host_peak_bytes"] <= budgets.stats()["host_budget_bytes"] < size


def test_each_new_folder_is_synced_into_its_parent(tmp_path, monkeypatch):
    synced, fsync = [], os.fsync

    def note(descriptor):
        fsync(descriptor)
        if os.path.isdir(path := os.readlink(f"/proc/self/fd/{descriptor}")):
            synced.extend(os.path.join(path, name) for name in os.listdir(path))

    monkeypatch.setattr(os, "fsync", note)
    swt.save_weights(tmp_path / "a" / "b", nn.Linear(2, 2))
    assert {str(tmp_path / name) for name in ("a", "a/b", "a/b/model.safetensors")} <= set(synced)


def test_peft_opens_the_adapters_and_merged_weights_are_whole(tmp_path):
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(r=4, target_modules=["q_proj"], modules_to_save=["norm"])
    model = peft.get_peft_model(llama(), config)
    model.add_adapter("other", peft.LoraConfig(r=2, target_modules=["v_proj"]))
    swt.offload(model, context=context())
    train(model, adamw(model.parameters()), 2)
    swt.save_weights(tmp_path / "lora", model)
    expected = logits(model)
    assert not torch.equal(expected, logits(llama()))
    assert_same_bits(logits(peft.PeftModel.from_pretrained(llama(), tmp_path / "lora")), expected)
    assert all(".v_proj.lora_" in name for name in names_in(tmp_path / "lora" / "other"))
    assert not (tmp_path / "lora" / "model.safetensors").exists()

    merged = model.merge_and_unload()
    with pytest.warns(RuntimeWarning, match="has a PEFT adapter"):
        swt.save_weights(tmp_path / "lora", merged)
    swt.save_weights(tmp_path / "merged", merged)
    torch.testing.assert_close(logits(from_pretrained(tmp_path / "merged")), expected)


def test_what_cannot_be_saved_as_weights_is_named(tmp_path):
    with pytest.raises(ValueError, match=r"embed_tokens\.weight is on the meta device"):
        swt.save_weights(tmp_path, on_meta(llama()))
    with pytest.raises(TypeError, match="path first"):
        swt.save_weights(mlp(), tmp_path)
    with pytest.raises(ValueError, match="max_shard_size"):
        swt.save_weights(tmp_path, mlp(), max_shard_size="big")
    with pytest.raises(TypeError, match=r"weight is of torch\.complex128"):
        swt.save_weights(tmp_path, nn.Linear(2, 2, dtype=torch.complex128))
    assert os.listdir(tmp_path) == []
    (tmp_path / "notes").touch()
    with pytest.raises(NotADirectoryError, match="pass a folder"):
        swt.save_weights(tmp_path / "notes", mlp())


# Filling


@pytest.mark.parametrize(
    ("save", "given"),
    [
        (lambda model, path: model.save_pretrained(path), ""),
        (lambda model, path: model.save_pretrained(path), "model.safetensors"),
        (lambda model, path: model.save_pretrained(path, max_shard_size="300KB"), ""),
        (lambda model, path: model.save_pretrained(path, max_shard_size="300KB"), INDEX),
        (lambda model, path: save_model(model, path / "any.safetensors"), ""),
        (lambda model, path: swt.save(path, model), ""),
    ],
)
def test_a_meta_model_is_filled_and_trains_like_the_saved_one(tmp_path, save, given):
    save(llama(), tmp_path)
    model = on_meta(llama())
    optimizer, budgets = adamw(model.parameters()), context()
    assert swt.offload(model, context=budgets, weights=tmp_path / given) is model
    assert model.lm_head.weight is model.model.embed_tokens.weight
    plain = llama()
    assert_same_bits(dict(model.named_buffers()), dict(plain.named_buffers()))
    assert train(model, optimizer, 2) == train(plain, adamw(plain.parameters()), 2)
    assert budgets.stats()["host_peak_bytes"] <= budgets.stats()["host_budget_bytes"]


def test_a_base_models_prefix_may_be_missing_or_added(tmp_path):
    masks = {"h.0.attn.bias": torch.ones(1, 1, 4, 4)}
    save_file({**gpt2().transformer.state_dict(), **masks}, tmp_path / "base.safetensors")
    model = swt.offload(on_meta(gpt2()), context=context(), weights=tmp_path / "base.safetensors")
    assert_same_bits(logits(model), logits(gpt2()))

    llama(tied=False).save_pretrained(tmp_path)
    with pytest.warns(RuntimeWarning, match=r"no place for lm_head\.weight$") as warned:
        base = swt.offload(on_meta(llama().model), context=context(), weights=tmp_path)
    assert_same_bits(weights(base), weights(llama(tied=False).model))
    assert warned[0].filename == __file__


def small(kind, **options):
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2}
    return kind(kind.config_class(vocab_size=256, num_hidden_layers=1, **sizes, **options))


def test_weights_that_transformers_renames_go_both_ways_under_its_names(tmp_path):
    model = small(transformers.GPTNeoXForCausalLM)
    model.save_pretrained(tmp_path / "theirs")
    assert "embed_out.weight" in names_in(tmp_path / "theirs")
    filled = swt.offload(on_meta(model), context=context(), weights=tmp_path / "theirs")
    assert_same_bits(logits(filled), logits(model))
    swt.save_weights(tmp_path / "ours", filled)
    assert_same_bits(*(load_file(tmp_path / n / "model.safetensors") for n in ("ours", "theirs")))


def test_weights_that_transformers_fuses_load_after_the_advised_pass(tmp_path):
    model = small(transformers.MixtralForCausalLM, num_key_value_heads=2, num_local_experts=2)
    model.save_pretrained(tmp_path)
    assert_refused(on_meta(model), tmp_path, ValueError, r"experts\..* one pass through it")
    swt.save_weights(tmp_path, from_pretrained(tmp_path))
    for opened in (from_pretrained(tmp_path), swt.offload(on_meta(model), weights=tmp_path)):
        assert_same_bits(weights(opened), weights(model))


@pytest.mark.parametrize("family", ["Llama", "Roberta"])
def test_a_new_head_gets_first_values_but_a_gap_in_the_base_model_is_refused(tmp_path, family):
    model = small(getattr(transformers, f"{family}ForSequenceClassification"), num_labels=64)
    base = model.base_model.state_dict()
    save_file(dict(list(base.items())[1:]), tmp_path / "model.safetensors")
    assert_refused(on_meta(model), tmp_path, ValueError, "build the model that these weights")
    save_file(base, tmp_path / "model.safetensors")
    with pytest.warns(RuntimeWarning, match="newly initialized"):
        filled = swt.offload(on_meta(model), context=context(), weights=tmp_path)
    assert_same_bits(weights(filled.base_model), weights(model.base_model))
    for name, built in weights(model).items():
        spread = pytest.approx(built.std().item(), rel=0.2)
        assert filled.get_parameter(name).std().item() == spread
    assert all(parameter.requires_grad for parameter in filled.parameters())


def test_a_pooler_that_the_files_lack_starts_as_in_from_pretrained(tmp_path):
    small(transformers.BertForMaskedLM).save_pretrained(tmp_path)
    kind = transformers.BertForSequenceClassification
    expected, report = kind.from_pretrained(tmp_path, num_labels=64, output_loading_info=True)
    with pytest.warns(RuntimeWarning) as warned:
        filled = swt.offload(on_meta(expected), context=context(), weights=tmp_path)
    assert "bert.pooler.dense.weight" in report["missing_keys"]
    for name, values in weights(expected).items():
        if name in report["missing_keys"]:
            assert name in str(warned[0].message)
            spread = pytest.approx(values.std().item(), rel=0.4)
            assert filled.get_parameter(name).std().item() == spread
        else:
            assert_same_bits(weights(filled)[name], values)


def test_the_folders_generation_settings_are_taken_unless_the_model_has_its_own(tmp_path):
    saved = small(transformers.LlamaForCausalLM)
    saved.generation_config.eos_token_id = [7, 9]
    saved.save_pretrained(tmp_path)
    as_built, changed = on_meta(saved), on_meta(saved)
    changed.generation_config.eos_token_id = 5
    for model, expected in ((as_built, [7, 9]), (changed, 5)):
        assert swt.offload(model, weights=tmp_path).generation_config.eos_token_id == expected


def test_load_sends_weights_alone_to_offload(tmp_path):
    swt.save_weights(tmp_path, net())
    for path in (tmp_path, tmp_path / "model.safetensors"):
        with pytest.raises(ValueError, match=r"swt\.offload as weights="):
            swt.load(path, net())


def test_a_declared_tie_is_restored(tmp_path):
    llama().save_pretrained(tmp_path)
    model = on_meta(llama())
    model.lm_head.weight = nn.Parameter(torch.empty_like(model.lm_head.weight))
    swt.offload(model, context=context(), weights=tmp_path)
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert_same_bits(logits(model), logits(llama()))


def net(device="cpu", dtype=None):
    """The first two weights are tied, and the third is alike in shape."""
    with torch.device(device):
        model = nn.Sequential(*(nn.Linear(4, 4) for _ in range(3)), nn.BatchNorm1d(4))
    model[1].weight = model[0].weight
    return model.to(dtype)


def state_of(model):
    return {name: value.clone() for name, value in model.state_dict().items()}


@pytest.fixture
def saved(tmp_path):
    state = state_of(net())
    state["3.num_batches_tracked"] += 2**40 + 1
    save_file(state, tmp_path / "model.safetensors")
    return state


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
def test_floats_take_the_models_type_and_only_tied_weights_are_shared(tmp_path, saved, dtype):
    model = swt.offload(net("meta", dtype), context=context(), weights=tmp_path)
    expected = {name: t.to(dtype) if t.is_floating_point() else t for name, t in saved.items()}
    assert_same_bits(state_of(model), expected)
    assert model[0].weight is model[1].weight is not model[2].weight


@pytest.mark.parametrize("offloaded", [False, True])
def test_a_model_with_values_takes_the_files_and_keeps_its_new_layers(tmp_path, saved, offloaded):
    model, budgets = net().append(nn.Linear(4, 1, bias=False)), context()
    head = model[4].weight.detach().clone()
    if offloaded:
        swt.offload(model, context=budgets)
    with pytest.warns(RuntimeWarning, match=r"lacks 4\.weight, which keep"):
        swt.offload(model, context=budgets, weights=tmp_path)
    assert_same_bits(state_of(model), {**saved, "4.weight": head})


def assert_refused(model, path, kind, message, budgets=None):
    before = {name: (type(t), t.device) for name, t in model.state_dict(keep_vars=True).items()}
    with pytest.raises(kind, match=message):
        swt.offload(model, context=budgets or context(), weights=path)
    assert {n: (type(t), t.device) for n, t in model.state_dict(keep_vars=True).items()} == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"2.bias": None, "two.bias": torch.ones(4)}, r"lacks 2\.bias, .* no place for two\.bias"),
        ({"3.running_var": None}, r"lacks 3\.running_var;"),
        ({"2.bias": torch.ones(5), "3.bias": torch.ones(1)}, r"2\.bias is \(5,\).*3\.bias is \(1"),
        ({"2.bias": torch.ones(4, dtype=torch.int8)}, r"2\.bias is int8 .* float32 here"),
        ({"2.bias": torch.ones(4).to(torch.float8_e4m3fn)}, r"2\.bias is float8_e4m3fn"),
        ({"3.num_batches_tracked": torch.ones(())}, "tracked is float32 .* int64 here"),
        ({"1.weight": torch.ones(4, 4)}, r"0\.weight and 1\.weight differ"),
    ],
)
def test_a_mismatch_is_named_and_changes_nothing(tmp_path, saved, change, message):
    changed = {name: value for name, value in (saved | change).items() if value is not None}
    save_file(changed, tmp_path / "changed.safetensors")
    model = net("meta")
    assert_refused(model, tmp_path / "changed.safetensors", ValueError, message)
    assert_same_bits(state_of(swt.offload(model, context=context(), weights=tmp_path)), saved)


def test_a_warning_that_is_made_an_error_changes_nothing(tmp_path, saved):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert_refused(net("meta")[:3], tmp_path, RuntimeWarning, r"no place for 3\.")


def test_meta_tensors_that_no_file_can_fill_are_named(tmp_path, saved):
    model = net("meta")
    model[2].register_buffer("angles", torch.ones(2, device="meta"), persistent=False)
    assert_refused(model, tmp_path, ValueError, r"buffer 2\.angles .* set it to an ordinary")
    model[2].angles = torch.ones(2)
    model[1].mask = torch.ones(2, device="meta")
    assert_refused(model, tmp_path, ValueError, r"1\.mask is on the meta device")

    llama().save_pretrained(tmp_path / "llama")
    model = on_meta(llama())
    model.model.norm.register_buffer("own", torch.ones(2, device="meta"), persistent=False)
    assert_refused(model, tmp_path / "llama", ValueError, r"buffer model\.norm\.own")


def meta_mlp():
    return mlp().to("meta")


def test_bad_files_are_named_and_change_nothing(tmp_path):
    assert_refused(meta_mlp(), "some-team/some-model", FileNotFoundError, "snapshot_download")
    assert_refused(meta_mlp(), tmp_path, FileNotFoundError, "no safetensors file; check")
    torch.save({}, tmp_path / "pytorch_model.bin")
    assert_refused(meta_mlp(), tmp_path, FileNotFoundError, "pickles are not read")
    assert_refused(meta_mlp(), tmp_path / "pytorch_model.bin", ValueError, "pickles are not read")

    swt.save_weights(tmp_path, mlp(), max_shard_size="600KB")
    index, last = (tmp_path / INDEX).read_text(), max(tmp_path.glob("*.safetensors"))
    for text, message in [
        (index[:-9], "is not JSON"),
        ("[" * 100_000, "is not JSON"),
        ("[" + "[]," * 2**19 + "0]", "over 1,048,576 values"),
        ("[]", "no weight_map"),
        (index.replace('"0.weight"', '"zero"'), "puts 'zero' in model-00001"),
    ]:
        (tmp_path / INDEX).write_text(text)
        assert_refused(meta_mlp(), tmp_path, sw.CorruptError, message)
    os.truncate(tmp_path / INDEX, 2**26 + 1)
    assert_refused(meta_mlp(), tmp_path, sw.CorruptError, "at most 64 MiB")
    (tmp_path / INDEX).unlink()
    assert_refused(meta_mlp(), tmp_path, FileNotFoundError, "fetch their index")
    (tmp_path / INDEX).write_text(index, encoding="utf-8-sig")

    whole = last.read_bytes()
    for data in (whole[:-1], whole[:-1] + bytes([whole[-1] ^ 1])):
        last.write_bytes(data)
        assert_refused(meta_mlp(), tmp_path, sw.CorruptError, last.name)
    shutil.move(last, tmp_path / "away")
    assert_refused(meta_mlp(), tmp_path, FileNotFoundError, last.name)


def test_an_index_names_files_within_its_folder_which_may_be_links(tmp_path, saved):
    folder, outside = tmp_path / "snapshot", tmp_path / "model.safetensors"
    folder.mkdir()
    for file in ("../model.safetensors", str(outside), "", ".", "a\0b"):
        (folder / INDEX).write_text(json.dumps({"weight_map": dict.fromkeys(saved, file)}))
        assert_refused(net("meta"), folder, sw.CorruptError, "no file within its folder")
    (folder / "shard").symlink_to(outside)
    (folder / INDEX).write_text(json.dumps({"weight_map": dict.fromkeys(saved, "shard")}))
    assert_same_bits(state_of(swt.offload(net("meta"), context=context(), weights=folder)), saved)


def test_another_programs_weight_may_have_the_name_of_swt_saves_tree(tmp_path, saved):
    save_file(saved | {"/model": torch.ones(2)}, tmp_path / "model.safetensors")
    with pytest.warns(RuntimeWarning, match="no place for /model"):
        model = swt.offload(net("meta"), context=context(), weights=tmp_path)
    assert_same_bits(state_of(model), saved)


def test_a_failure_gives_the_budgets_back(tmp_path):
    swt.save_weights(tmp_path, mlp())
    file = tmp_path / "model.safetensors"
    whole = file.read_bytes()
    assert_refused(meta_mlp(), tmp_path, sw.BudgetError, "weight", context(offload_disk_size=0))
    budgets, model = context(offload_disk_size=len(whole) * 5 // 4), meta_mlp()
    file.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
    with pytest.raises(sw.CorruptError) as raised:
        swt.offload(model, context=budgets, weights=tmp_path)
    file.write_bytes(whole)
    assert_same_bits(weights(swt.offload(model, context=budgets, weights=tmp_path)), weights(mlp()))
    assert file.name in str(raised.value)


def test_tables_that_weights_leave_empty_get_a_warning(tmp_path):
    def make():
        return nn.Sequential(swt.Embedding(4, context=context()), nn.Linear(4, 1))

    saved = make()
    saved[0].table.get([1, 2])
    swt.save(tmp_path, saved)
    with pytest.warns(RuntimeWarning, match="fills no table; use swt.load"):
        model = swt.offload(make(), context=context(), weights=tmp_path)
    swt.load(tmp_path, model)
    assert model[0].table.digest() == saved[0].table.digest()
