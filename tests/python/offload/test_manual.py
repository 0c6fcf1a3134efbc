"""The guides' code, with a small model that is built here in place of the Hub's."""

import re
from pathlib import Path

import pytest
import torch
from tests.python.offload.support import assert_same_bits, gpt2, weights

DOCS = Path(__file__).parents[3] / "docs"


def run_examples(text):
    names = {}
    for block in re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        exec(block, names)
    return names


def stand_in_for_the_hub(folder, monkeypatch):
    transformers = pytest.importorskip("transformers")
    gpt2().save_pretrained(folder)
    letters = {letter: number for number, letter in enumerate("SadehlnoprstwĠ.")}
    transformers.GPT2Tokenizer(vocab=letters, merges=[]).save_pretrained(folder)
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: str(folder))


def test_the_guide_tunes_a_model_through_the_disk_and_publishes_it(tmp_path, monkeypatch):
    pytest.importorskip("peft")
    stand_in_for_the_hub(tmp_path / "hub", monkeypatch)
    monkeypatch.chdir(tmp_path)
    text = (DOCS / "offload.md").read_text(encoding="utf-8")
    names = run_examples(text.replace('"256MB"', '"2MB"'))
    assert names["text"].shape[1] == names["tokens"].shape[1] + 2
    assert names["stats"]["host_peak_bytes"] <= 2 * 2**20 < names["stats"]["disk_peak_bytes"]
    assert f"# ... {names['advice'].split('; ')[-1]}\n" in text

    def opened(folder):
        return weights(names["AutoModelForCausalLM"].from_pretrained(tmp_path / folder))

    assert_same_bits(opened("checkpoints/checkpoint-2"), weights(names["model"]))
    changed, base = "transformer.h.0.attn.c_attn.weight", weights(gpt2())
    for folder in ("tuned", "merged"):
        assert 0 < (opened(folder)[changed] - base[changed]).abs().max() < 0.01


def test_the_page_for_deepspeeds_users_trains_and_moves_weights(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_examples((DOCS / "from-deepspeed.md").read_text(encoding="utf-8"))
    assert names["context"].stats()["bytes_read"] > 0
    assert_same_bits(weights(names["moved"]), weights(names["model"]))
    torch.manual_seed(0)
    assert not torch.equal(names["moved"][-1].bias, names["make_model"]()[-1].bias)
