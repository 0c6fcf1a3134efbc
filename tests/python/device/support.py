"""The device under test: a GPU where PyTorch has one, and otherwise the CUDA double.

With STEPWELL_TEST_DEVICE=npu it is the CANN double, for the tests that are marked `ascend`.
"""

import contextlib
import functools
import os
import warnings
from pathlib import Path
from unittest import mock

import pytest
import torch

import stepwell as sw
from stepwell.torch._common.devices import setting_for


@functools.cache
def find_device():
    name = os.environ.get("STEPWELL_TEST_DEVICE", "sim")
    if torch.cuda.is_available() and name != "npu":
        return torch.device("cuda", 0)
    built = Path(os.environ.get("STEPWELL_BUILD_DIR", "build")).resolve() / "tests/device"
    cuda, cann = built / "cuda_double/libcuda.so.1", built / "ascend_double/lib64/libascendcl.so"
    if not cuda.exists() or (name == "npu" and not cann.exists()):
        pytest.skip("there is no device, and its double is not built; run make test")
    from tests.python.device import sim

    sim.install(name, cuda, cann)
    return torch.device(name, 0)


def runtime(device):
    """`torch.cuda`, or its like."""
    return getattr(torch, device.type)


def context(device, **settings):
    defaults = {"offload_cpu_size": "64MB", "device_mem_size": "32MB", "threads": 1}
    return sw.Context(device=setting_for(device), **{**defaults, **settings})


def delay(device):
    """Holds the current stream back, so that work on any other overtakes it.

    The double's streams are always as late as they may be.
    """
    if device.type == "cuda":
        torch.cuda._sleep(50_000_000)


@contextlib.contextmanager
def side_stream(device):
    """Runs the block on a late stream of its own, in order with the work before and after."""
    outer, side = runtime(device).current_stream(device), runtime(device).Stream(device)
    side.wait_stream(outer)
    with runtime(device).stream(side):
        delay(device)
        yield side
    outer.wait_stream(side)


def capturing(device):
    """Within the block, PyTorch says that the current stream is being captured in a graph."""
    name = "is_current_stream_capturing"
    return mock.patch.object(runtime(device), name, lambda: True, create=True)


class Waits:
    """Counts how often PyTorch makes the host wait for the device within the block."""

    def __init__(self, device):
        self.device, self.count = device, None

    def __enter__(self):
        if self.device.type != "cuda":
            self._before = runtime(self.device).waits()
            return self
        self._catcher = warnings.catch_warnings(record=True)
        self._caught = self._catcher.__enter__()
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        return self

    def __exit__(self, *error):
        if self.device.type != "cuda":
            self.count = runtime(self.device).waits() - self._before
            return
        torch.cuda.set_sync_debug_mode("default")
        self._catcher.__exit__(*error)
        self.count = sum("called a synchronizing" in str(w.message) for w in self._caught)
