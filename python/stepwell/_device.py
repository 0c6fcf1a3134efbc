"""Arrays and streams on an accelerator, from PyTorch or any library with CUDA's array interface."""

from __future__ import annotations

import math
import sys
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from stepwell._arrays import is_pytorchs, whole_number
from stepwell._native import CData, ffi

if TYPE_CHECKING:
    import torch

DeviceArray: TypeAlias = Any

# PyTorch's name for each kind of accelerator, and a context's.
KINDS = {"cuda": "cuda", "npu": "ascend"}

_DLPACK_CUDA = 2
LEGACY_STREAM = 1


def runtime(device: torch.device) -> Any:
    """`torch.cuda`, or its like."""
    return getattr(sys.modules["torch"], device.type)


def setting_for(device: torch.device) -> str | None:
    """The `device` setting that names it, or None if Stepwell cannot drive it."""
    if device.type not in KINDS or sys.modules["torch"].version.hip:  # ROCm calls itself "cuda".
        return None
    index = runtime(device).current_device() if device.index is None else device.index
    return f"{KINDS[device.type]}:{index}"


def as_setting(value: object) -> object:
    """A `torch.device` becomes the `device` setting that names it. Anything else stays."""
    pytorch = sys.modules.get("torch")
    if pytorch is None or not isinstance(value, pytorch.device):
        return value
    return "none" if value.type == "cpu" else setting_for(value) or str(value)


def refuse_capture(device: torch.device) -> None:
    """A replay would use the keys and the addresses of the time of its capture."""
    if getattr(runtime(device), "is_current_stream_capturing", bool)():
        raise RuntimeError(
            "tables, offloaded tensors and swt.AdamW cannot be captured in a graph; capture only "
            "a part that uses none of them"
        )


def stream_handle(device: torch.device) -> int:
    """The runtime's own handle of PyTorch's current stream.

    Ask again for each call: torch_npu queues its launches on the host, and hands them to the
    stream when it is asked for this.
    """
    refuse_capture(device)
    return int(getattr(runtime(device).current_stream(device), f"{device.type}_stream"))


class Layout(NamedTuple):
    address: int
    shape: tuple[int, ...]
    dtype: str
    contiguous: bool
    writable: bool
    device: str | None  # None if the array does not tell.
    stream: int


def is_on_device(given: Any) -> bool:
    if isinstance(given, np.ndarray):
        return False
    return not given.is_cpu if is_pytorchs(given) else hasattr(given, "__cuda_array_interface__")


def _of_tensor(tensor: torch.Tensor, what: str) -> Layout:
    if tensor.is_conj() or tensor.is_neg():
        raise ValueError(
            f"{what} is a lazy conjugate or negation, whose memory holds other values; pass its "
            "resolve_conj().resolve_neg()"
        )
    setting = setting_for(tensor.device)
    return Layout(
        tensor.data_ptr(),
        tuple(tensor.shape),
        str(tensor.dtype).removeprefix("torch."),
        tensor.is_contiguous(),
        True,
        setting or str(tensor.device),
        stream_handle(tensor.device) if setting else 0,
    )


def _has_c_order(shape: tuple[int, ...], strides: tuple[int, ...] | None, item: int) -> bool:
    return (strides is None or 0 in shape) or all(
        length == 1 or stride == item * math.prod(shape[axis + 1 :])
        for axis, (length, stride) in enumerate(zip(shape, strides, strict=True))
    )


def _of_interface(array: Any, what: str) -> Layout:
    interface = array.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise ValueError(f"{what} has a mask; pass an array without one")
    (address, read_only), shape = interface["data"], tuple(interface["shape"])
    dtype = np.dtype(interface["typestr"])
    kind, index = getattr(array, "__dlpack_device__", lambda: (None, None))()
    return Layout(
        address or 0,
        shape,
        str(dtype),
        _has_c_order(shape, interface.get("strides"), dtype.itemsize),
        not read_only,
        f"cuda:{index}" if kind == _DLPACK_CUDA else None,
        interface.get("stream") or 0,
    )


def _any_handle(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    for name in (*(f"{kind}_stream" for kind in KINDS), "native_handle", "ptr"):
        if hasattr(stream, name):
            return int(getattr(stream, name))
    return whole_number(stream, "a stream's handle")


def handle_of(stream: object, default: int = 0) -> int:
    """From a handle, or from a stream of PyTorch, torch_npu, CuPy or cuda.core."""
    handle = default if stream is None else _any_handle(stream)
    return 0 if handle == LEGACY_STREAM else handle


def _check_device(own: str | None, wanted: str, what: str) -> None:
    if own == wanted or (own is None and wanted.startswith("cuda")):
        return
    has = "no device" if wanted == "none" else f"the device {wanted}"
    raise ValueError(
        f"{what} is on {own or 'a CUDA device'}, but the context has {has}; give the context that "
        "device, as in Context(device='cuda:0'), or use an array on the host"
    )


def refuse_stream(stream: object, what: str) -> None:
    if stream is not None:
        raise ValueError(f"a stream is only for arrays on a device; leave it out, or move {what}")


def checked_layout(given: DeviceArray, what: str, device: str, written: bool = False) -> Layout:
    """Of an array for which `is_on_device` holds. `device` is the context's."""
    is_tensor = is_pytorchs(given)
    layout = _of_tensor(given, what) if is_tensor else _of_interface(given, what)
    _check_device(layout.device, device, what)
    if not layout.contiguous:
        raise ValueError(f"{what} on a device must be contiguous in C's order")
    if written and not layout.writable:
        raise ValueError(f"{what} is read-only")
    if layout.address == 0 and 0 not in layout.shape:
        raise ValueError(f"{what} has no memory of its own; pass a plain array")
    if written and is_tensor and not given.is_inference():
        # So that a graph which has saved the old values raises an error, and does not use the new.
        sys.modules["torch"].autograd.graph.increment_version(given)
    return layout


def device_floats(
    given: DeviceArray,
    shape: tuple[int, ...],
    what: str,
    device: str,
    stream: object,
    written: bool = False,
) -> tuple[CData, CData]:
    """The pointers to the array and to its stream. Nothing is converted, which takes a kernel."""
    layout = checked_layout(given, what, device, written)
    if layout.dtype != "float32":
        raise TypeError(f"{what} on a device must be float32, not {layout.dtype}")
    if layout.shape != shape:
        raise ValueError(f"{what} must have the shape {shape}, not {layout.shape}")
    if layout.address % 4:
        raise ValueError(f"{what} must be aligned to its elements")
    return ffi.cast("float *", layout.address), ffi.cast("void *", handle_of(stream, layout.stream))
