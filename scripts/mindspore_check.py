#!/usr/bin/env python3
"""Usage: mindspore_check.py LIBSTEPWELL_SO [--large]

Passes .ckpt files both ways between Stepwell and the MindSpore that this Python has, on the CPU.
--large adds a tensor and a table of two slices each, and takes about 4 GiB of memory.
"""

from __future__ import annotations

import ctypes as c
import importlib
import inspect
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.testing import assert_array_equal, assert_equal
from numpy.typing import NDArray

ms: Any = importlib.import_module("mindspore")
MapParameter: Any = importlib.import_module("mindspore.experimental").MapParameter
HAS_CRC = "crc_check" in inspect.signature(ms.save_checkpoint).parameters
HAS_SLICED_MAPS = hasattr(MapParameter, "export_slice_data")
TRAILER_BYTES = 17

Array = NDArray[Any]
# Stepwell's name for each type, and the NumPy type of its bits.
TYPES = {
    **{f"{kind}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "bool": "bool",
    "bfloat16": "uint16",
    "int4": "int8",
}


class Lacking(Exception):
    """This release of MindSpore has no means to do it."""


class TableOptions(c.Structure):
    _fields_ = (
        ("size", c.c_size_t),
        ("value_rank", c.c_size_t),
        ("value_shape", c.c_size_t * 8),
        ("key_dtype", c.c_int),
        ("value_dtype", c.c_int),
        ("rest", c.c_uint64 * 11),
    )


class ObjectInfo(c.Structure):
    _fields_ = (
        ("size", c.c_size_t),
        ("name", c.c_char_p),
        ("kind", c.c_int),
        ("dtype", c.c_int),
        ("rank", c.c_size_t),
        ("shape", c.POINTER(c.c_uint64)),
        ("bytes", c.c_uint64),
        ("options", c.POINTER(TableOptions)),
        ("rows", c.c_uint64),
        ("rest", c.c_uint64 * 3),
    )


class Stepwell:
    """The few calls of the C library that the checks need, on one file."""

    def __init__(self, library: str, path: Path) -> None:
        self.library = c.CDLL(library)
        self.library.sw_last_error.restype = c.c_char_p
        self.library.sw_dtype_name.restype = c.c_char_p
        names = map(self.library.sw_dtype_name, range(64))
        self.dtypes = [name.decode() for name in names if name]
        self.path = path
        self.context = c.c_void_p()
        self.call("context_create", None, c.byref(self.context))

    def call(self, function: str, *arguments: Any) -> None:
        def convert(value: Any) -> Any:
            if isinstance(value, np.ndarray):
                return c.c_void_p(value.ctypes.data)
            if isinstance(value, (str, Path)):
                return str(value).encode()
            return c.c_size_t(value) if isinstance(value, int) else value

        if getattr(self.library, f"sw_{function}")(*map(convert, arguments)) != 0:
            raise OSError(self.library.sw_last_error().decode())

    @contextmanager
    def handle(self, kind: str, function: str, *arguments: Any) -> Iterator[c.c_void_p]:
        made = c.c_void_p()
        self.call(function, *arguments, c.byref(made))
        try:
            yield made
        finally:
            getattr(self.library, f"sw_{kind}_close")(made)

    def save(self, function: str, *arguments: Any) -> None:
        with self.handle("saver", "saver_create", self.context) as saver:
            self.call(function, saver, *arguments)
            self.call("saver_write", saver, self.path, None)

    def save_array(self, dtype: str, shape: tuple[int, ...], data: Array) -> None:
        lengths = np.array(shape, np.uint64)
        self.save("saver_add_array", "w", self.dtypes.index(dtype), len(shape), lengths, data)

    def save_table(self, keys: Array, rows: Array) -> None:
        options = TableOptions()
        self.call("table_options_init", c.byref(options), c.sizeof(options), rows.shape[1])
        options.key_dtype = self.dtypes.index(keys.dtype.name)
        with self.handle("table", "table_create", self.context, c.byref(options)) as table:
            self.call("table_put", table, keys.astype(np.int64), len(keys), rows, None)
            self.save("saver_add_table", "m", table)

    @contextmanager
    def find(self, name: str) -> Iterator[tuple[c.c_void_p, ObjectInfo]]:
        with self.handle("checkpoint", "checkpoint_open", self.context, self.path, 0) as opened:
            info = ObjectInfo(c.sizeof(ObjectInfo))
            self.call("checkpoint_find_object", opened, name, c.byref(info))
            yield opened, info

    def expect_array(self, name: str, dtype: str, shape: tuple[int, ...], data: Array) -> None:
        with self.find(name) as (opened, info):
            assert_equal(
                (self.dtypes[info.dtype], tuple(info.shape[: info.rank])),
                (dtype, shape),
            )
            got = np.empty_like(data)
            self.call("checkpoint_read_array", opened, name, None, got, got.nbytes)
            assert_array_equal(got, data)

    def expect_table(self, keys: Array, rows: Array) -> None:
        with self.find("m") as (opened, info):
            assert_equal(self.dtypes[info.options.contents.key_dtype], keys.dtype.name)
            assert_equal((info.rows, *info.shape[: info.rank]), rows.shape)
            with self.handle("table", "checkpoint_load_table", opened, "m", None) as table:
                got = np.empty_like(rows)
                self.call("table_get", table, keys.astype(np.int64), len(keys), 0, got)
                assert_array_equal(got, rows)


def mindspore_saves(path: Path, saved: Any, **options: Any) -> None:
    ms.save_checkpoint(saved, str(path), **options, **({"crc_check": True} if HAS_CRC else {}))


def mindspore_loads(path: Path) -> Any:
    if HAS_CRC:
        return ms.load_checkpoint(str(path), crc_check=True)
    path.write_bytes(path.read_bytes()[:-TRAILER_BYTES])
    return ms.load_checkpoint(str(path))


def as_tensor(dtype: str, data: Array) -> Any:
    name = {"int4": "qint4x2", "bool": "bool_"}.get(dtype, dtype)
    if not hasattr(ms, name):
        raise Lacking(f"no {name}")
    if dtype == "bfloat16":
        data = np.asarray(data.astype(np.uint32) << np.uint32(16)).view(np.float32)
    return ms.Tensor(data, dtype=getattr(ms, name))


def tensor(stepwell: Stepwell, dtype: str, shape: tuple[int, ...]) -> None:
    numbers = np.random.default_rng(1).integers(0, 2 if dtype == "bool" else 100, shape)
    # As bfloat16, these are the bits of ordinary numbers.
    data = np.array(numbers + (0x3F80 if dtype == "bfloat16" else 0), TYPES[dtype])
    theirs = as_tensor(dtype, data)
    ours = (*shape[:-1], 2 * shape[-1]) if dtype == "int4" and shape else shape
    mindspore_saves(stepwell.path, [{"name": "w", "data": theirs}])
    stepwell.expect_array("w", dtype, ours, data)

    stepwell.save_array(dtype, ours, data)
    loaded = mindspore_loads(stepwell.path)["w"]
    assert_equal((str(loaded.dtype), loaded.shape), (str(theirs.dtype), shape))
    bits = loaded.get_bytes() if hasattr(loaded, "get_bytes") else loaded.asnumpy().tobytes()
    assert_array_equal(np.frombuffer(bits, data.dtype), data.ravel())


def empty_array(stepwell: Stepwell) -> None:
    try:
        ms.Tensor(np.zeros((0, 3), np.float32))
    except ValueError as error:
        raise Lacking("no empty tensors") from error
    stepwell.save_array("float32", (0, 3), np.zeros(0))
    assert_equal(mindspore_loads(stepwell.path)["w"].shape, (0, 3))


def texts(stepwell: Stepwell) -> None:
    for text in ("", "x", '{"name": "\u4e95 \U0001f600"}'):
        points = np.array([ord(letter) for letter in text], np.uint32)
        mindspore_saves(stepwell.path, [], append_dict={"text": text, "epoch": 3})
        stepwell.expect_array("text", "utf32", points.shape, points)
        stepwell.expect_array("epoch", "int64", (), np.array(3, np.int64))
        stepwell.save_array("utf32", points.shape, points)
        assert_equal(mindspore_loads(stepwell.path), {"w": text})
        stepwell.save("saver_set_metadata", text)
        assert_equal(mindspore_loads(stepwell.path), {"stepwell.metadata": text})


def crc(stepwell: Stepwell) -> None:
    data = np.arange(4, dtype=np.float32)

    def expect_noticed(load: Callable[[], object]) -> None:
        damaged = bytearray(stepwell.path.read_bytes())
        damaged[-TRAILER_BYTES - 1] ^= 1
        stepwell.path.unlink()
        stepwell.path.write_bytes(damaged)
        try:
            load()
        except (OSError, ValueError) as error:
            if "crc" not in f"{error} {error.__cause__}".lower():
                raise
        else:
            raise AssertionError("a changed byte went unnoticed")

    stepwell.save_array("float32", data.shape, data)
    if not HAS_CRC:
        np.testing.assert_raises(ValueError, ms.load_checkpoint, str(stepwell.path))
        raise Lacking("no CRC, so it is given Stepwell's files without their last 17 bytes")
    expect_noticed(lambda: mindspore_loads(stepwell.path))
    mindspore_saves(stepwell.path, [{"name": "w", "data": ms.Tensor(data)}])
    expect_noticed(lambda: stepwell.expect_array("w", "float32", data.shape, data))


class Embedding(ms.nn.Cell):  # type: ignore[misc]
    def __init__(self, **options: Any) -> None:
        super().__init__()
        self.m = MapParameter(name="m", **options)
        self.bias = ms.Parameter(ms.Tensor([1.0], ms.float32), name="bias")

    def construct(self, keys: Any, rows: Any) -> Any:
        self.m.put(keys, rows)
        return self.m.get(keys)


def sample_table(key_dtype: str, count: int, dim: int) -> tuple[Array, Array]:
    step = 2**33 if key_dtype == "int64" else 7
    keys = (np.arange(count) * step - 100).astype(key_dtype)
    return keys, np.random.default_rng(2).random((count, dim), np.float32)


def filled_embedding(keys: Array, rows: Array) -> Embedding:
    net = Embedding(key_dtype=getattr(ms, keys.dtype.name), value_shape=rows.shape[1:])
    try:
        net(ms.Tensor(keys), ms.Tensor(rows))
    except RuntimeError as error:
        if "Unsupported op" not in str(error):
            raise
        raise Lacking("no map parameter operators on the CPU") from error
    return net


def map_from_mindspore(stepwell: Stepwell, key_dtype: str) -> None:
    keys, rows = sample_table(key_dtype, 50, 4)
    if HAS_SLICED_MAPS:
        net = filled_embedding(keys, rows)
    else:
        # Release 2.0 saves other bytes than the rows that were put.
        net = Embedding(key_tensor=ms.Tensor(keys), value_tensor=ms.Tensor(rows))
    mindspore_saves(stepwell.path, net)
    stepwell.expect_table(keys, rows)


def map_to_mindspore(stepwell: Stepwell, key_dtype: str, count: int, dim: int) -> None:
    keys, rows = sample_table(key_dtype, count, dim)
    stepwell.save_table(keys, rows)
    if not HAS_SLICED_MAPS:
        if count > 0:
            np.testing.assert_raises(ValueError, mindspore_loads, stepwell.path)
        raise Lacking("its map parameters have other type names than later releases'")
    got_keys, got_rows, statuses = mindspore_loads(stepwell.path)["m"]
    # MindSpore labels int64 keys as float64, in its own files too.
    got_keys = got_keys.view(key_dtype)
    order = np.argsort(got_keys)
    assert_array_equal(got_keys[order], keys)
    assert_array_equal(got_rows[order], rows)
    assert_array_equal(statuses, np.ones(count))


def weights_into_network(stepwell: Stepwell) -> None:
    weight = np.arange(6, dtype=np.float32).reshape(2, 3)
    with stepwell.handle("saver", "saver_create", stepwell.context) as saver:
        shape = np.array(weight.shape, np.uint64)
        float32 = stepwell.dtypes.index("float32")
        stepwell.call("saver_add_array", saver, "weight", float32, 2, shape, weight)
        stepwell.call("saver_set_metadata", saver, "{}")
        stepwell.call("saver_write", saver, stepwell.path, None)
    net = ms.nn.Dense(3, 2, has_bias=False)
    ms.load_param_into_net(net, mindspore_loads(stepwell.path))
    assert_array_equal(net(ms.Tensor([[1, 10, 100]], ms.float32)).asnumpy(), [[210, 543]])


def list_checks(large: bool) -> Iterator[partial[None]]:
    for dtype in TYPES:
        yield partial(tensor, dtype=dtype, shape=(2, 3))
        yield partial(tensor, dtype=dtype, shape=())
    yield from map(partial, (empty_array, texts, crc, weights_into_network))
    for key_dtype in ("int32", "int64"):
        yield partial(map_from_mindspore, key_dtype=key_dtype)
        yield partial(map_to_mindspore, key_dtype=key_dtype, count=50, dim=4)
    yield partial(map_to_mindspore, key_dtype="int32", count=0, dim=4)
    if large:
        yield partial(tensor, dtype="int64", shape=(65, 2**20))
        yield partial(map_to_mindspore, key_dtype="int64", count=140_000, dim=1000)


def main(arguments: list[str]) -> int:
    if not arguments or arguments[0].startswith("-") or arguments[1:] not in ([], ["--large"]):
        print(__doc__, file=sys.stderr)
        return 2
    ms.set_context(device_target="CPU", mode=ms.GRAPH_MODE)
    verdicts = []
    with tempfile.TemporaryDirectory() as folder:
        stepwell = Stepwell(str(Path(arguments[0]).resolve()), Path(folder, "check.ckpt"))
        for check in list_checks(large=len(arguments) > 1):
            try:
                check(stepwell)
                verdict, reason = "ok", ""
            except Lacking as lack:
                verdict, reason = "lacking", f": {lack}"
            except (
                AssertionError,
                OSError,
                RuntimeError,
                TypeError,
                ValueError,
            ) as error:
                verdict, reason = "FAILED", f": {error}"
            verdicts.append(verdict)
            name = " ".join([check.func.__name__, *map(str, check.keywords.values())])
            print(f"{verdict:8}{name}{reason}", flush=True)
    counts = (f"{verdicts.count(kind)} {kind.lower()}" for kind in ("ok", "lacking", "FAILED"))
    print(f"MindSpore {ms.__version__}: {', '.join(counts)}")
    return int("FAILED" in verdicts)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
