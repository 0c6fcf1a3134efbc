"""A PyTorch device, "sim", whose memory, streams and events are those of the CUDA double.

On the CANN double it is named "npu", as torch_npu's is.

Its memory faults if the host touches it, and its work runs only when something waits for it. A
process cannot be rid of it again, and must install it before its first backward pass.
"""

import ctypes
import functools
import sys
import types
from pathlib import Path

import torch
from tests.python.device.sim import module
from tests.python.device.sim.build import build_backend, build_over_cann

from stepwell import _device

_registrations = []


def _in_lower_precision(operator, *arguments):
    dtype = torch.get_autocast_dtype(arguments[0].device.type)
    with torch.autocast(arguments[0].device.type, enabled=False):
        return operator(*(None if a is None else a.to(dtype) for a in arguments))


def _register_autocast():
    others, products = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    others.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    for name in ("linear", "matmul", "mm", "bmm"):
        kernel = functools.partial(_in_lower_precision, getattr(torch.ops.aten, name).default)
        products.impl(name, kernel, "AutocastPrivateUse1")
    _registrations.extend([others, products])


def _allow_assigning_data():
    """`Module.to` then keeps each parameter object, as on CUDA and as torch_npu arranges."""
    library = torch.library.Library("aten", "IMPL")
    for key in ("PrivateUse1", "AutogradPrivateUse1"):
        library.impl(
            "_has_compatible_shallow_copy_type", lambda a, b: not (a.is_meta or b.is_meta), key
        )
    _registrations.append(library)


def _imitate_torch_npu():
    """Every tensor is in its format ND, unless a test says otherwise."""
    imitation = sys.modules["torch_npu"] = types.ModuleType("torch_npu")
    imitation._C, imitation.get_npu_format = torch._C, lambda tensor: 2


def install(name: str, cuda_double: Path, cann_double: Path) -> None:
    """Stepwell then takes the double for the runtime, as it is loaded and has that one's name."""
    ctypes.CDLL(str(cuda_double))
    if name == "npu":
        ctypes.CDLL(str(cann_double), ctypes.RTLD_GLOBAL)
        ctypes.CDLL(str(build_over_cann(cann_double)), ctypes.RTLD_GLOBAL)
        _imitate_torch_npu()
    else:
        _device.KINDS[name] = "cuda"
    torch.utils.rename_privateuse1_backend(name)
    module.library = ctypes.CDLL(str(build_backend(cuda_double)))
    setattr(module.Stream, f"{name}_stream", property(lambda stream: stream.stream_id))
    torch._register_device_module(name, module)
    _register_autocast()
    _allow_assigning_data()
