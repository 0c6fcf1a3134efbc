"""Rows in PyTorch's memory, worked on by Stepwell's kernels on PyTorch's current stream.

The library of guest.c must lie beside this file. Without PyTorch on a GPU, importing this module
ends the program with the status of a skip.
"""

import ctypes
import sys
from ctypes import byref, c_double, c_int, c_size_t, c_uint32, c_void_p
from pathlib import Path

try:
    import torch
except ModuleNotFoundError:
    torch = None
if torch is None or torch.cuda.device_count() == 0:
    print("skipped: no PyTorch that sees a GPU")
    sys.exit(77)

DTYPES = {torch.float32: 0, torch.float16: 1, torch.bfloat16: 2}
NO_OPTIMIZER, SGD = 0, 1

library = ctypes.CDLL(str(Path(__file__).with_name("libdevice_guest.so")))
library.guest_error.restype = ctypes.c_char_p


class Runs(ctypes.Structure):
    _fields_ = (("count", c_uint32), ("terms", c_uint32), ("starts", c_void_p))


class Table(ctypes.Structure):
    _fields_ = (
        ("rows", c_uint32),
        ("dim", c_uint32),
        ("dtype", c_int),
        ("optimizer", c_int),
        ("lr", c_double),
        ("most_terms", c_uint32),
        ("pitch", c_uint32),
        ("workspace_bytes", c_size_t),
        ("device", c_void_p),
        ("base", c_void_p),
        ("workspace", c_void_p),
    )


def check(status):
    if status != 0:
        raise RuntimeError(library.guest_error().decode())


def address(tensor):
    return c_void_p(tensor.data_ptr())


def group_by_row(slots):
    """The starts, slots, keys and sources that an update takes."""
    keys, counts = slots.long().unique(return_counts=True)
    starts = torch.cat([counts.new_zeros(1), counts.cumsum(0)])
    return starts.int(), keys.int(), keys, slots.argsort(stable=True).int()


class Guest:
    """`values` is the rows as a tensor. Slots and starts are int32."""

    def __init__(self, rows, dim, most_terms, dtype=torch.float32, optimizer=NO_OPTIMIZER, lr=1):
        self.table = table = Table(rows, dim, DTYPES[dtype], optimizer, lr, most_terms)
        check(library.guest_open(byref(table)))
        pool = torch.zeros(rows, table.pitch, dtype=torch.uint8, device="cuda")
        self.values = pool.view(dtype)[:, :dim]
        self.workspace = pool.new_empty(table.workspace_bytes)
        table.base, table.workspace = address(pool), address(self.workspace)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        torch.cuda.synchronize()
        library.guest_close(byref(self.table))

    def call(self, function, *arguments):
        stream = c_void_p(torch.cuda.current_stream().cuda_stream)
        check(function(byref(self.table), stream, *arguments))

    def gather(self, slots):
        out = torch.empty(len(slots), self.table.dim, device="cuda")
        self.call(library.guest_gather, address(slots), len(slots), address(out))
        return out

    def pool(self, slots, starts):
        runs = Runs(len(starts) - 1, len(slots), address(starts))
        out = torch.empty(runs.count, self.table.dim, device="cuda")
        self.call(library.guest_pool, byref(runs), address(slots), address(out))
        return out

    def update(self, groups, gradients):
        starts, *arrays = groups
        runs = Runs(len(starts) - 1, len(gradients), address(starts))
        arrays = map(address, [*arrays, gradients])
        self.call(library.guest_update, byref(runs), *arrays)
