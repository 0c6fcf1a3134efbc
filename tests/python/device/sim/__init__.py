"""A PyTorch device, "sim", whose memory, streams and events are those of the CUDA double.

Its memory faults if the host touches it, and its work runs only when something waits for it. A
process cannot be rid of it again, and must install it before its first backward pass.
"""

import ctypes
import functools
from pathlib import Path

import torch
from tests.python.device.sim import module
from tests.python.device.sim.build import build

from stepwell.torch import _devices

_registrations = []


def _in_lower_precision(operator, *arguments):
    dtype = torch.get_autocast_dtype("sim")
    with torch.autocast("sim", enabled=False):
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


def install(double: Path) -> None:
    """Stepwell then takes the double for the driver, whose name it has."""
    ctypes.CDLL(str(double))
    torch.utils.rename_privateuse1_backend("sim")
    module.library = ctypes.CDLL(str(build(double)))
    torch._register_device_module("sim", module)
    _register_autocast()
    _allow_assigning_data()
    _devices.KINDS["sim"] = "cuda"
