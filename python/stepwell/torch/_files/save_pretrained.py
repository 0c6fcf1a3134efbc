"""`save_pretrained` for offloaded models, since Hugging Face's needs each tensor's address.

The method is wrapped in the library's base class: only there does a subclass's `super()` find it.
"""

from __future__ import annotations

import functools
import inspect
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import nn

from stepwell.torch._dense.offloaded import Offloaded
from stepwell.torch._files import hugging_face
from stepwell.torch._files.save_weights import save_weights

_AS_USUAL = {"safe_serialization": True}
_wrapped_classes: set[type] = set()


def _in_bytes(size: Any) -> Any:
    """To Hugging Face a KB is 1,000 bytes."""
    if found := re.fullmatch(r"\s*([\d.]+)\s*([KMGT])B\s*", str(size).upper()):
        return int(float(found[1]) * 1000 ** ("KMGT".index(found[2]) + 1))
    return size


def _save(model: Any, folder: Path, is_main_process: bool, max_shard_size: Any) -> None:
    if hasattr(type(model), "should_save_on_this_rank"):
        is_main_process = model.should_save_on_this_rank(is_main_process)
    if not is_main_process:
        return
    if folder.suffix.lower() == ".safetensors":  # Or `save_weights` would take it for a file.
        folder.mkdir(parents=True, exist_ok=True)
    sizes = {} if max_shard_size is None else {"max_shard_size": _in_bytes(max_shard_size)}
    save_weights(folder, model, **sizes)


def _rerouted(own: Callable[..., Any]) -> Callable[..., Any]:
    """What `save_weights` cannot do, such as a `variant`, is left to the library's own."""
    signature = inspect.signature(own)
    usual = _AS_USUAL | {name: each.default for name, each in signature.parameters.items()}

    @functools.wraps(own)
    def save_pretrained(self: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        is_offloaded = any(isinstance(each, Offloaded) for each in self.parameters())
        if not is_offloaded or getattr(self, "hf_quantizer", None) is not None:
            return own(self, *args, **kwargs)
        given = signature.bind(self, *args, **kwargs).arguments
        options = {**given.pop("kwargs", {}), **given}
        del options["self"]
        folder = Path(os.fsdecode(options.pop("save_directory")))
        is_main_process = options.pop("is_main_process", True)
        size = options.pop("max_shard_size", usual.get("max_shard_size"))
        for name, value in options.items():
            default = usual.get(name)
            if value is not None and not (type(value) is type(default) and value == default):
                return own(self, *args, **kwargs)
        return _save(self, folder, is_main_process, size)

    return save_pretrained


def reroute_save_pretrained(model: nn.Module) -> None:
    for module in model.modules():
        kind = hugging_face.library_class(module)
        if kind is not None and kind not in _wrapped_classes:
            _wrapped_classes.add(kind)
            kind.save_pretrained = _rerouted(kind.save_pretrained)
