"""`save_pretrained` for offloaded models, since Hugging Face's needs each tensor's address."""

from __future__ import annotations

from typing import Any

from torch import nn

from stepwell._native import StrPath
from stepwell.torch._dense.stand_in import StandIn
from stepwell.torch._files import hugging_face
from stepwell.torch._files.save_weights import save_weights

_AS_USUAL = (("safe_serialization", True), ("push_to_hub", False))


class _SavePretrained(StandIn):
    """What `save_weights` cannot do, such as a `variant`, is left to the module's own."""

    method = "save_pretrained"

    def __call__(self, save_directory: StrPath, *args: Any, **options: Any) -> Any:
        rest = {name: value for name, value in options.items() if value is not None}
        is_main_process = rest.pop("is_main_process", True)
        sizes = {"max_shard_size": rest.pop("max_shard_size")} if "max_shard_size" in rest else {}
        if args or any(option not in _AS_USUAL for option in rest.items()):
            return self.__wrapped__(save_directory, *args, **options)
        if is_main_process:
            save_weights(save_directory, self.__self__, **sizes)
        return None


def reroute_save_pretrained(model: nn.Module) -> None:
    for module in model.modules():
        if hugging_face.is_pretrained(module) or hugging_face.is_peft(module):
            _SavePretrained.install(module)
