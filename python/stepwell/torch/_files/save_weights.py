"""A model's dense weights, in the files that Hugging Face's libraries read."""

from __future__ import annotations

import json
import os
import re
import warnings
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from stepwell._context import Context, parse_size, resolve
from stepwell._files import Saver
from stepwell._native import StrPath, lib
from stepwell.torch._common.compiling import uncompiled
from stepwell.torch._files import hugging_face
from stepwell.torch._files.drafts import drafting, sync
from stepwell.torch._files.find_weights import INDEX, SINGLE
from stepwell.torch._files.model_parts import (
    check_model,
    dense_state,
    own_context,
    plain_name,
    unwrapped,
)
from stepwell.torch._files.tensors import add_to, identity, source_of

_SHARD = re.compile(r"model-\d{5,}-of-\d{5,}\.safetensors")


def _check_tensors(state: dict[str, Any]) -> None:
    for name, value in state.items():
        if not isinstance(value, Tensor) or nn.parameter.is_lazy(value):
            problem = f"is a {type(value).__name__}"
        elif value.itemsize > 8:
            problem = f"is of {value.dtype}"
        else:
            continue
        raise TypeError(f"{name} {problem}, which safetensors cannot hold; use swt.save")


def _find_aliases(model: nn.Module, state: dict[str, Tensor]) -> dict[str, str]:
    """From each name that is left out as tied, to the one that is kept."""
    declared = hugging_face.declared_ties(model)
    kept: dict[object, str] = {}
    for name in sorted(state, key=lambda name: name in declared):
        kept.setdefault(identity(state[name]), name)
    # from_pretrained restores only the ties that the configuration has.
    may_go = declared if hugging_face.is_pretrained(model) else state
    sources = {name: kept[identity(tensor)] for name, tensor in state.items() if name in may_go}
    return {name: source for name, source in sources.items() if name != source}


def _split(state: dict[str, Tensor], most_bytes: int) -> dict[str, dict[str, Tensor]]:
    """The shards, by the names of their files. A larger tensor has one to itself."""
    shards: list[dict[str, Tensor]] = [{}]
    size = 0
    for name, tensor in state.items():
        if shards[-1] and size + tensor.nbytes > most_bytes:
            shards.append({})
            size = 0
        shards[-1][name] = tensor
        size += tensor.nbytes
    if len(shards) == 1:
        return {SINGLE: shards[0]}
    return {
        f"model-{number:05d}-of-{len(shards):05d}.safetensors": shard
        for number, shard in enumerate(shards, 1)
    }


def _write_file(
    path: Path, tensors: dict[str, Tensor], aliases: dict[str, str], context: Context
) -> None:
    own = {name: kept for name, kept in aliases.items() if kept in tensors}
    with Saver(context, path, lib.SW_FORMAT_SAFETENSORS, False) as saver:
        saver.set_metadata(json.dumps({**own, "format": "pt"}))
        for name, tensor in tensors.items():
            add_to(saver, name, source_of(tensor, name))
        saver.write()


def _write_index(path: Path, model: Any, shards: dict[str, dict[str, Tensor]]) -> None:
    total = sum(tensor.nbytes for shard in shards.values() for tensor in shard.values())
    files = {name: file for file, shard in shards.items() for name in shard}
    counts = (
        {"total_parameters": model.num_parameters()} if hugging_face.is_pretrained(model) else {}
    )
    index = {"metadata": {**counts, "total_size": total}, "weight_map": files}
    path.write_text(json.dumps(index, indent=2) + "\n", encoding="utf-8")


def _publish(drafts: Path, folder: Path) -> None:
    """No index ever lists shards of two saves: the old one goes first, and the new one last."""
    names = sorted(os.listdir(drafts), key=lambda name: name in (SINGLE, INDEX))
    for name in names:
        sync(drafts / name)
    if any(_SHARD.fullmatch(name) and (folder / name).exists() for name in names):
        (folder / INDEX).unlink(missing_ok=True)
    for name in names:
        if name == INDEX or _SHARD.fullmatch(name):
            sync(folder)
        os.replace(drafts / name, folder / name)


def _remove_stale(folder: Path, current: set[str]) -> None:
    sync(folder)
    shards = [name for name in os.listdir(folder) if _SHARD.fullmatch(name)]
    for name in (SINGLE, INDEX, *shards):
        if name not in current:
            (folder / name).unlink(missing_ok=True)


def _save_adapters(path: Path, model: nn.Module, state: dict[str, Any], context: Context) -> None:
    for adapter, subfolder in hugging_face.adapters(model).items():
        folder = path / subfolder
        tensors = hugging_face.adapter_state(model, adapter, state)
        _check_tensors(tensors)
        with drafting(folder) as drafts:
            _write_file(drafts / "adapter_model.safetensors", tensors, {}, context)
            hugging_face.write_adapter_config(model, adapter, drafts)
            if hugging_face.is_pretrained(model):
                hugging_face.write_configs(model, drafts)
            _publish(drafts, folder)
    if hugging_face.is_peft(model):
        with drafting(path) as drafts:
            hugging_face.write_model_card(model, path, drafts)
            _publish(drafts, path)


def _save_shards(
    target: Path,
    model: nn.Module,
    shards: dict[str, dict[str, Tensor]],
    aliases: dict[str, str],
    context: Context,
) -> None:
    if hugging_face.is_pretrained(model) and (target / "adapter_config.json").exists():
        warnings.warn(
            f"'{target}' has a PEFT adapter, which from_pretrained will add to these weights; if "
            "it is merged into them, remove it or save to another folder",
            RuntimeWarning,
            stacklevel=4,
        )
    with drafting(target) as drafts:
        if hugging_face.is_pretrained(model):
            hugging_face.write_configs(model, drafts)
        for file, tensors in shards.items():
            _write_file(drafts / file, tensors, aliases, context)
        if SINGLE not in shards:
            _write_index(drafts / INDEX, model, shards)
        written = set(os.listdir(drafts))
        _publish(drafts, target)
        _remove_stale(target, written)


@uncompiled
def save_weights(
    path: StrPath,
    model: nn.Module,
    *,
    max_shard_size: int | str = "5GB",
    context: Context | None = None,
) -> None:
    """Writes the model's parameters and buffers to the folder `path`, as `save_pretrained` would.

    They stream within the budgets, and replace those of an earlier save. A model of transformers
    gets its config.json too, and of a PEFT model only the adapters are written. Tables are left
    out.

    Args:
        path: The folder. If it ends in ".safetensors", it is one file with all the weights.
        model: Any module, offloaded or not.
        max_shard_size: More than this goes to shards with an index, and not to model.safetensors.
        context: Whose buffers to use. By default, the model's.
    """
    check_model(model)
    most_bytes = parse_size(max_shard_size, "max_shard_size")
    target, model = Path(os.fsdecode(path)), unwrapped(model)
    context = resolve(own_context(model) if context is None else context)
    entries = dense_state(model).items()
    state = {plain_name(model, name): value for name, value in entries if value is not None}
    is_file = target.suffix.lower() == ".safetensors" and not target.is_dir()
    if hugging_face.adapters(model) and not is_file:
        return _save_adapters(target, model, state, context)
    if not is_file:
        state = {n: value for n, value in state.items() if n not in hugging_face.never_saved(model)}
    _check_tensors(state)
    tied, names = _find_aliases(model, state), hugging_face.names_in_files(model, state)
    aliases = {names[name]: names[kept] for name, kept in tied.items()}
    state = {names[name]: tensor for name, tensor in state.items() if name not in tied}
    if is_file:
        return _write_file(target, state, aliases, context)
    return _save_shards(target, model, _split(state, most_bytes), aliases, context)
