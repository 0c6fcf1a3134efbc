"""As much of the C API as the tests use. STEPWELL_LIBRARY names the shared library."""

import ctypes
import math
import os
from contextlib import contextmanager
from ctypes import (
    POINTER,
    byref,
    c_bool,
    c_char_p,
    c_double,
    c_float,
    c_int,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
)

import numpy as np
from reader import Array

library = ctypes.CDLL(os.environ["STEPWELL_LIBRARY"])
library.sw_last_error.restype = library.sw_dtype_name.restype = c_char_p

DTYPES = [name.decode() for name in map(library.sw_dtype_name, range(256)) if name]
OPTIMIZERS = [None, "sgd", "adagrad", "rowwise_adagrad", "adam", "ftrl"]
DEFAULT_VALUES = ["normal", "uniform", "constant", "row"]
CORRUPT, UNAVAILABLE = 4, 6


class StepwellError(Exception):
    def __init__(self, status):
        super().__init__(library.sw_last_error().decode())
        self.status = status


def struct(*groups):
    """A struct's type, from pairs of a C type and names. It starts with its size."""

    class Sized(ctypes.Structure):
        _fields_ = [("size", c_size_t)] + [
            (name, kind) for kind, names in groups for name in names.split()
        ]

        def __init__(self, **fields):
            super().__init__(ctypes.sizeof(self), **fields)

    return Sized


Optimizer = struct(
    (c_int, "kind"),
    (c_bool, "maximize"),
    (c_double, "lr eps initial_accumulator_value lr_decay beta1 beta2"),
    (c_double, "learning_rate_power l1_regularization_strength"),
    (c_double, "l2_regularization_strength l2_shrinkage_regularization_strength beta"),
)
TableOptions = struct(
    (c_size_t, "value_rank"),
    (c_size_t * 8, "value_shape"),
    (c_int, "key_dtype value_dtype default_value missing_value"),
    (c_double, "default_mean default_std default_low default_high default_constant"),
    (POINTER(c_float), "default_row"),
    (c_uint64, "permit_filter_value evict_filter_value seed"),
    (POINTER(Optimizer), "optimizer"),
)
SaveOptions = struct((c_int, "format"), (c_bool, "incremental"), (c_void_p, "progress user"))
CheckpointInfo = struct(
    (c_int, "format"),
    (c_uint32, "version"),
    (c_size_t, "objects"),
    (c_uint64, "files bytes"),
    (c_char_p, "metadata"),
    (c_bool, "checksummed"),
)
ObjectInfo = struct(
    (c_char_p, "name"),
    (c_int, "kind dtype"),
    (c_size_t, "rank"),
    (POINTER(c_uint64), "shape"),
    (c_uint64, "bytes"),
    (c_void_p, "options"),
    (c_uint64, "rows pending_keys clock"),
    (c_uint32, "shards increments"),
)


def to_c(argument):
    if isinstance(argument, str | os.PathLike):
        return os.fspath(argument).encode()
    if isinstance(argument, np.ndarray):
        return argument.ctypes.data_as(c_void_p)
    if isinstance(argument, ctypes.Structure):
        return byref(argument)
    return c_size_t(argument) if isinstance(argument, int) else argument


def call(name, *arguments):
    status = getattr(library, f"sw_{name}")(*map(to_c, arguments))
    if status != 0:
        raise StepwellError(status)


def make(name, *arguments, kind=c_void_p):
    """Calls a function whose last argument is its result."""
    result = kind()
    call(name, *arguments, byref(result))
    return result


@contextmanager
def handle(kind, verb, *arguments):
    made = make(f"{kind}_{verb}", *arguments)
    try:
        yield made
    finally:
        getattr(library, f"sw_{kind}_close")(made)


context = make("context_create", None)


def table_options(dtype, shape, settings):
    """`settings` is as in a manifest."""
    default = settings["default_value"]
    row = [float(value) for value in default.get("values", ())]
    options = TableOptions(
        value_rank=len(shape),
        value_shape=tuple(shape),
        key_dtype=DTYPES.index(settings["key_dtype"]),
        value_dtype=DTYPES.index(dtype),
        default_value=DEFAULT_VALUES.index(default["kind"]),
        missing_value=settings["missing_value"] == "zeros",
        default_constant=float(default.get("value", 0)),
        default_row=(c_float * len(row))(*row),
        permit_filter_value=settings["permit_filter_value"],
        evict_filter_value=settings["evict_filter_value"],
        seed=int(settings["seed"]),
    )
    for name in ("mean", "std", "low", "high"):
        setattr(options, f"default_{name}", default.get(name, 0))
    if optimizer := settings["optimizer"]:
        fields = optimizer | {"kind": OPTIMIZERS.index(optimizer["kind"])}
        options.optimizer = ctypes.pointer(Optimizer(**fields))
    return options


class Table:
    def __init__(self, dtype, shape, settings):
        self.dim = math.prod(shape)
        self.handle = make("table_create", context, table_options(dtype, shape, settings))

    def close(self):
        library.sw_table_close(self.handle)

    def batch(self, name, keys, *rest):
        call(f"table_{name}", self.handle, np.array(keys, np.int64), len(keys), *rest)

    def get(self, keys, insert):
        rows = np.empty((len(keys), self.dim), np.float32)
        self.batch("get", keys, insert, rows)
        return rows


def save(path, objects, metadata=None, incremental=False):
    """Each object is an Array, or the list of a table's shards."""
    with handle("saver", "create", context) as saver:
        call("saver_set_metadata", saver, metadata)
        for name, item in objects.items():
            if isinstance(item, Array):
                shape = np.array(item.shape, np.uint64)
                dtype = DTYPES.index(item.dtype)
                call("saver_add_array", saver, name, dtype, len(shape), shape, item.data)
                continue
            for number, shard in enumerate(item):
                call("saver_add_shard", saver, name, shard.handle, number, len(item))
        call("saver_write", saver, path, SaveOptions(incremental=incremental))


def convert(source, target):
    call("checkpoint_convert", context, source, target, None, None)


def verify(path):
    call("checkpoint_verify", context, path, None, None)


def load_arrays(path):
    """The arrays of a checkpoint that has no tables, and its metadata."""
    with handle("checkpoint", "open", context, path, 0) as checkpoint:
        whole = make("checkpoint_get_info", checkpoint, kind=CheckpointInfo)
        arrays = {}
        for index in range(whole.objects):
            info = make("checkpoint_get_object", checkpoint, index, kind=ObjectInfo)
            data = ctypes.create_string_buffer(info.bytes)
            call("checkpoint_read_array", checkpoint, info.name, None, data, info.bytes)
            shape = [info.shape[axis] for axis in range(info.rank)]
            arrays[info.name.decode()] = Array(DTYPES[info.dtype], shape, data.raw)
        return arrays, whole.metadata and whole.metadata.decode()
