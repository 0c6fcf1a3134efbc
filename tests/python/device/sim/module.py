"""`torch.sim`: as much of `torch.cuda` as the tests and PyTorch's own code ask for."""

import contextlib
import ctypes

import torch

library = None  # Set when it is installed.

Event = torch.Event
current_device = torch.accelerator.current_device_index
set_device = torch.accelerator.set_device_index
synchronize = torch.accelerator.synchronize


class Stream(torch.Stream):
    """Its id is its handle."""


def _index(device):
    index = device if device is None or isinstance(device, int) else torch.device(device).index
    return current_device() if index is None else index


def _stream(identity, device):
    kind = int(torch._C._autograd.DeviceType.PrivateUse1)
    return Stream(stream_id=identity, device_index=_index(device), device_type=kind)


def current_stream(device=None):
    return _stream(torch.accelerator.current_stream(_index(device)).stream_id, device)


def default_stream(device=None):
    return _stream(0, device)


@contextlib.contextmanager
def device(device):
    before = current_device()
    set_device(_index(device))
    try:
        yield
    finally:
        set_device(before)


@contextlib.contextmanager
def stream(stream):
    with device(stream.device):
        before = current_stream()
        torch.accelerator.set_stream(stream)
        try:
            yield
        finally:
            torch.accelerator.set_stream(before)


def _counter(name, *arguments):
    function = getattr(library, f"sim_{name}")
    function.restype = ctypes.c_int64
    return function(*arguments)


def memory_allocated(device=None):
    return _counter("allocated", _index(device))


def max_memory_allocated(device=None):
    return _counter("peak", _index(device))


def reset_peak_memory_stats(device=None):
    library.sim_reset_peak(_index(device))


def empty_cache():
    pass


def waits():
    """How often PyTorch has made the host wait where it would on CUDA. Events do not count."""
    return _counter("waits")


def copied_bytes():
    """What PyTorch has copied between the host and a device."""
    return _counter("copied_bytes")


def is_available():
    return True


def is_initialized():
    return True


def device_count():
    return 2


def get_amp_supported_dtype():
    return [torch.float16, torch.bfloat16]


def _is_in_bad_fork():
    return False


# Random operators draw on the CPU's generator.
_initialized = True


def manual_seed_all(seed):
    pass


def get_rng_state(device=None):
    return torch.get_rng_state()


def set_rng_state(state, device=None):
    torch.set_rng_state(state)
