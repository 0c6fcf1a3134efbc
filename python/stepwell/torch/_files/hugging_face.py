"""What the models of transformers and PEFT say about their own weights. Only they need those."""

from __future__ import annotations

import copy
import importlib
import math
import re
import shutil
import sys
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

_GENERATION = "generation_config.json"
_CARD = "README.md"
# Parts of a base model that some of its tasks are built, and so saved, without.
_OPTIONAL = re.compile(r"(^|\.)(pooler|mask_token|masked_spec_embed)(\.|$)")
_RENAMED = {"LayerNorm.weight": "LayerNorm.gamma", "LayerNorm.bias": "LayerNorm.beta"}


def is_pretrained(module: nn.Module) -> bool:
    return any(kind.__name__ == "PreTrainedModel" for kind in type(module).__mro__)


def is_peft(module: nn.Module) -> bool:
    peft = sys.modules.get("peft")
    return peft is not None and isinstance(module, peft.PeftModel)


def library_class(module: nn.Module) -> Any:
    """The base class that has the library's own `save_pretrained`, if there is one."""
    if is_peft(module):
        return sys.modules["peft"].PeftModel
    kinds = reversed(type(module).__mro__)
    return next((kind for kind in kinds if kind.__name__ == "PreTrainedModel"), None)


def _pretrained_parts(model: nn.Module) -> list[tuple[str, Any]]:
    """Each with the prefix of its names, the outermost first."""
    parts = model.named_modules()
    return [(f"{path}." if path else "", part) for path, part in parts if is_pretrained(part)]


def declared_ties(model: nn.Module) -> dict[str, str]:
    """From each name that the model's configuration ties to another, to that other."""
    ties: dict[str, str] = {}
    for prefix, part in _pretrained_parts(model):
        if hasattr(part, "get_expanded_tied_weights_keys"):
            own = part.get_expanded_tied_weights_keys()
        else:
            own = _embedding_tie(part)
        ties |= {prefix + name: prefix + source for name, source in own.items()}
    return ties


def _embedding_tie(model: Any) -> dict[str, str]:
    """Before its version 5, transformers does not list its ties."""
    head = model.get_output_embeddings()
    if head is None or not getattr(model.config, "tie_word_embeddings", False):
        return {}
    paths = {module: path for path, module in model.named_modules()}
    return {f"{paths[head]}.weight": f"{paths[model.get_input_embeddings()]}.weight"}


def spellings(model: nn.Module, name: str) -> list[str]:
    """What files may call a weight: those of a model without its head lack a prefix."""
    names = [name]
    if is_pretrained(model) and (prefix := model.base_model_prefix):
        names += [name.removeprefix(f"{prefix}."), f"{prefix}.{name}"]
    for new, old in _RENAMED.items():
        names += [each.removesuffix(new) + old for each in names if each.endswith(new)]
    return names


def _conversions(model: nn.Module) -> Any:
    """Since its version 5, transformers may name and fuse weights otherwise than their files do."""
    try:
        is_used = is_pretrained(model)
        return importlib.import_module("transformers.core_model_loading") if is_used else None
    except ImportError:
        return None


def names_in_model(
    model: nn.Module, own: Collection[str], saved: Collection[str]
) -> dict[str, str]:
    """From the names that `from_pretrained` only changes, to what it makes of them."""
    if (loading := _conversions(model)) is None or all(name in saved for name in own):
        return {}
    mapping = importlib.import_module("transformers.conversion_mapping")
    steps = mapping.get_model_conversion_mapping(model)
    kinds = (loading.WeightRenaming, loading.WeightConverter)
    arguments: list[Any] = [[step for step in steps if isinstance(step, kind)] for kind in kinds]
    arguments += [model.base_model_prefix, dict.fromkeys(own, True)]
    results = {name: loading.rename_source_key(name, *arguments) for name in sorted(saved)}
    return {name: new for name, (new, fusion) in results.items() if not fusion and new in own}


def names_in_files(model: nn.Module, state: dict[str, Tensor]) -> dict[str, str]:
    """The names that `save_pretrained` gives; or the model's own, if it would change more."""
    own = {name: name for name in state}
    if (loading := _conversions(model)) is None:
        return own
    stand_ins = {n: torch.empty(t.shape, dtype=t.dtype, device="meta") for n, t in state.items()}
    saved = {id(t): n for n, t in loading.revert_weight_conversion(model, dict(stand_ins)).items()}
    if saved.keys() != {id(tensor) for tensor in stand_ins.values()}:
        return own
    return {name: saved[id(tensor)] for name, tensor in stand_ins.items()}


def is_obsolete(model: nn.Module, name: str) -> bool:
    """Whether it is known that files have this name, and that the model has no use for it."""
    patterns = [r"rotary_emb\.inv_freq$", r"(^|\.)position_ids$", r"\.attn\.(masked_)?bias$"]
    patterns += getattr(model, "_keys_to_ignore_on_load_unexpected", None) or ()
    return is_pretrained(model) and any(re.search(pattern, name) for pattern in patterns)


def never_saved(model: nn.Module) -> Collection[str]:
    """The weights that the model computes when it is loaded, such as sinusoidal positions."""
    names = getattr(model, "_keys_to_ignore_on_save", None)
    return names if names and is_pretrained(model) else ()


def may_be_absent(model: nn.Module, name: str) -> bool:
    """Whether the model declares that sound files may lack this weight."""
    patterns = getattr(model, "_keys_to_ignore_on_load_missing", None) or ()
    return name in never_saved(model) or any(re.search(pattern, name) for pattern in patterns)


def _twin(module: nn.Module, replace: Callable[[Tensor], Tensor | None]) -> nn.Module:
    """A module like it, with other tensors. Those not replaced are on the meta device, for free."""

    def other(tensor: Tensor | None) -> Any:
        if tensor is None:
            return None
        if (made := replace(tensor)) is None:
            made = torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")
        return nn.Parameter(made, False) if isinstance(tensor, nn.Parameter) else made

    twin = object.__new__(type(module))
    vars(twin).update(
        vars(module),
        _parameters={name: other(each) for name, each in module._parameters.items()},
        _buffers={name: other(each) for name, each in module._buffers.items()},
        _modules={n: None if m is None else _twin(m, replace) for n, m in module._modules.items()},
    )
    return twin


def _initialized(owner: Any, module: nn.Module, name: str, start: int) -> Tensor:
    own = {id(b): torch.full_like(b, start, device="cpu") for b in module.buffers(recurse=False)}
    twin = _twin(module, lambda tensor: own.get(id(tensor)))
    with torch.no_grad(), torch.device("cpu"), torch.random.fork_rng(devices=[]):
        owner._init_weights(twin)
    return twin.get_buffer(name)


def compute_buffer(model: nn.Module, name: str) -> Tensor | None:
    """A buffer that is in no file, such as rotary frequencies, if its model can compute it."""
    owners = [part for prefix, part in _pretrained_parts(model) if name.startswith(prefix)]
    if not owners:
        return None
    path, _, leaf = name.rpartition(".")
    module = model.get_submodule(path)
    # It has been computed if it does not depend on what was there before.
    first, second = (_initialized(owners[-1], module, leaf, start) for start in (0, 1))
    return first if torch.equal(first, second) else None


def new_head(model: Any, lacking: dict[str, Tensor]) -> dict[str, Tensor] | None:
    """First values for these, as `from_pretrained` gives them, if all are of the model's head.

    Optional parts count as the head. Another gap in the base model means that the files are
    another model's.
    """
    if not is_pretrained(model):
        return None
    base = {id(t) for t in (*model.base_model.parameters(), *model.base_model.buffers())}
    for name, tensor in lacking.items():
        is_optional = _OPTIONAL.search(name) or may_be_absent(model, name)
        if (id(tensor) in base and not is_optional) or not tensor.is_floating_point():
            return None
    unset = {id(t): torch.full_like(t, math.nan, device="cpu") for t in lacking.values()}
    twin = _twin(model, lambda tensor: unset.get(id(tensor)))
    parts = _pretrained_parts(model)
    with torch.no_grad(), torch.device("cpu"):
        for path, module in reversed(list(twin.named_modules())):  # Parents have the last word.
            if not path or any(name.startswith(f"{path}.") for name in lacking):
                owners = [part for prefix, part in parts if f"{path}.".startswith(prefix)]
                owners[-1]._init_weights(module)
    if any(values.isnan().any() for values in unset.values()):
        return None
    return {name: unset[id(tensor)] for name, tensor in lacking.items()}


def read_generation_config(model: Any, folder: Path) -> Any:
    """The folder's, if it has one and the model still has the one that it was built with."""
    if not (is_pretrained(model) and model.can_generate() and (folder / _GENERATION).is_file()):
        return None
    kind = type(model.generation_config)
    is_as_built = model.generation_config == kind.from_model_config(model.config)
    return kind.from_pretrained(folder, local_files_only=True) if is_as_built else None


def write_configs(model: Any, folder: Path) -> None:
    """All that a model of transformers saves beside its weights or its adapter."""
    config = copy.deepcopy(model.config)
    config.architectures = [type(model).__name__]
    dtype = str(model.dtype).removeprefix("torch.")
    setattr(config, "dtype" if hasattr(config, "dtype") else "torch_dtype", dtype)
    if model._auto_class is not None:
        code = importlib.import_module("transformers.dynamic_module_utils")
        code.custom_object_save(model, folder, config=config)
    if not adapters(model):
        config.save_pretrained(folder)
    if model.can_generate():
        try:
            model.generation_config.save_pretrained(folder)
        except ValueError:  # It refuses settings that work, such as a temperature without sampling.
            model.generation_config.to_json_file(folder / _GENERATION)


def write_model_card(model: Any, folder: Path, drafts: Path) -> None:
    """PEFT adds to the one that the folder has."""
    if (folder / _CARD).exists():
        shutil.copyfile(folder / _CARD, drafts / _CARD)
    model.create_or_update_model_card(str(drafts))


def adapters(model: Any) -> dict[str, str]:
    """The adapters that the model's own `save_pretrained` saves, each with its subfolder."""
    if is_peft(model):
        return {name: "" if name == "default" else name for name in model.peft_config}
    if not getattr(model, "_hf_peft_config_loaded", False):
        return {}
    if len(active := model.active_adapters()) > 1:
        raise ValueError(
            f"the adapters {active} are all active, and a folder holds one; call set_adapter with "
            "each in turn, and save it to a folder of its own"
        )
    return {active[0]: ""}


def adapter_state(model: Any, adapter: str, state: dict[str, Any]) -> dict[str, Any]:
    prefix = "" if is_peft(model) else "base_model.model."
    own = sys.modules["peft"].get_peft_model_state_dict(model, dict(state), adapter)
    return {prefix + name: value for name, value in own.items()}


def write_adapter_config(model: Any, adapter: str, folder: Path) -> None:
    config = copy.deepcopy(model.peft_config[adapter])
    mapping = None
    if is_peft(model):
        config.inference_mode = True
        if config.base_model_name_or_path is None:
            base = model.base_model if config.is_prompt_learning else model.base_model.model
            config.base_model_name_or_path = vars(base).get("name_or_path") or None
        if config.task_type is None:  # AutoPeftModel has nothing else to find the class by.
            kind = model._get_base_model_class(is_prompt_tuning=config.is_prompt_learning)
            mapping = {"base_model_class": kind.__name__, "parent_library": kind.__module__}
    config.save_pretrained(str(folder), auto_mapping_dict=mapping)
