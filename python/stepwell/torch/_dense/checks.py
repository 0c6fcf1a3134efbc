"""Which tensors, and which versions of PyTorch, offloading works with."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from stepwell.torch._dense.access import OffloadedBase
from stepwell.torch._dense.backing import DTYPES


def check_version() -> None:
    if torch.__version__ < "2.8":
        raise RuntimeError(
            f"offloading and swt.AdamW need PyTorch 2.8 or later, not {torch.__version__}; "
            "upgrade it"
        )


def check_offloadable(tensor: Tensor, what: str, will_be_filled: bool = False) -> None:
    kind = type(tensor)
    if kind.__name__ in ("DTensor", "FlatParameter") or hasattr(tensor, "_fsdp_flattened"):
        problem = "is sharded by FSDP or DTensor, which is not supported; use one or the other"
    elif (
        not (kind in (Tensor, nn.Parameter) or isinstance(tensor, OffloadedBase))
        or tensor.is_quantized
    ):
        name = "quantized tensor" if tensor.is_quantized else kind.__name__
        problem = (
            f"is a {name}; quantized, lazy and other special tensors are not supported, so use an "
            "ordinary one"
        )
    elif tensor.layout != torch.strided or tensor.is_nested:
        problem = "is sparse or nested, which is not supported; make it dense"
    elif tensor.is_meta and not will_be_filled:
        problem = "is on the meta device and has no values; load it, or pass weights="
    elif tensor.dtype not in DTYPES:
        problem = f"is of {tensor.dtype}, which is not supported; convert it"
    else:
        return
    raise TypeError(f"{what} {problem}")
