"""The pretrained language model of the dense workloads, and text for it."""

from __future__ import annotations

import contextlib
import importlib
from pathlib import Path
from typing import Any

import torch
from report import Report

import stepwell as sw
import stepwell.torch as swt

MODELS = ("HuggingFaceTB/SmolLM2-135M", "openai-community/gpt2")
DOCS = Path(__file__).parents[2] / "docs"


def transformers() -> Any:
    module = importlib.import_module("transformers")
    module.logging.disable_progress_bar()
    module.logging.set_verbosity_error()
    return module


def download(report: Report) -> str | None:
    """The folder of the first model that the hub gives."""
    hub = importlib.import_module("huggingface_hub")
    files = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
    for name in MODELS:
        with contextlib.suppress(OSError):
            folder: str = hub.snapshot_download(name, allow_patterns=files)
            report.add_fact("Model", name)
            return folder
    report.add_fact("Model", f"not measured: the hub gives none of {', '.join(MODELS)}")
    return None


def tokens(folder: str) -> torch.Tensor:
    """This project's manual."""
    text = "".join(page.read_text() for page in sorted(DOCS.glob("*.md")))
    return torch.tensor(transformers().AutoTokenizer.from_pretrained(folder).encode(text))


def without_weights(folder: str) -> Any:
    config = transformers().AutoConfig.from_pretrained(folder)
    with torch.device("meta"):
        return transformers().AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()


def weight_bytes(folder: str) -> int:
    return sum(parameter.nbytes for parameter in without_weights(folder).parameters())


def in_memory(folder: str, **options: Any) -> Any:
    kind = transformers().AutoModelForCausalLM
    return kind.from_pretrained(folder, dtype=torch.float32, **options)


def offloaded(folder: str, context: sw.Context) -> Any:
    return swt.offload(without_weights(folder), context=context, weights=folder)
