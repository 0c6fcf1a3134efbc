"""C's savers and open checkpoints."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stepwell._context import Context
from stepwell._dense import Dense
from stepwell._dtypes import DTYPE_NAMES
from stepwell._long_calls import interruptible, refuse_within_long_call
from stepwell._native import (
    CData,
    StrPath,
    check,
    encode,
    encode_path,
    ffi,
    lib,
    new_handle,
    new_struct,
    text,
)
from stepwell._optimizers import Optimizer, read_optimizer
from stepwell._table import Table
from stepwell._tensor import Tensor


class Saver:
    """A list of what to save. It keeps its tables, tensors and arrays alive until it is left."""

    def __init__(
        self, context: Context, path: StrPath, file_format: int, incremental: bool
    ) -> None:
        self._path = encode_path(path)
        self._options = {"format": file_format, "incremental": bool(incremental)}
        self._handle: CData = new_handle(
            "sw_saver", lambda made: lib.sw_saver_create(context._open(), made)
        )
        self._kept: list[CData] = []

    def add_table(self, name: str, table: Table, shard: int = 0, shards: int = 1) -> None:
        self._kept.append(table._open())
        check(
            lib.sw_saver_add_shard(
                self._handle, encode(name, "a name"), self._kept[-1], shard, shards
            )
        )

    def add_tensor(self, name: str, tensor: Tensor) -> None:
        self._kept.append(tensor._open())
        check(lib.sw_saver_add_tensor(self._handle, encode(name, "a name"), self._kept[-1]))

    def add_dense(self, name: str, dense: Dense) -> None:
        self._kept.append(ffi.from_buffer(dense.data))
        check(
            lib.sw_saver_add_array(
                self._handle,
                encode(name, "a name"),
                DTYPE_NAMES.index(dense.dtype),
                len(dense.shape),
                dense.shape,
                self._kept[-1],
            )
        )

    def set_metadata(self, metadata: str) -> None:
        check(lib.sw_saver_set_metadata(self._handle, encode(metadata, "the metadata")))

    def _struct(self, progress: CData) -> CData:
        return new_struct("sw_save_options", progress=progress, **self._options)

    def write(self) -> None:
        interruptible(
            lambda progress: lib.sw_saver_write(self._handle, self._path, self._struct(progress))
        )

    def write_part(self) -> bytes:
        part = ffi.new("char **")
        interruptible(
            lambda progress: lib.sw_saver_write_part(
                self._handle, self._path, self._struct(progress), part
            )
        )
        return bytes(ffi.string(part[0]))

    def __enter__(self) -> Saver:
        return self

    def __exit__(self, *_: object) -> None:
        self._handle = None
        self._kept.clear()


def commit(context: Context, path: StrPath, parts: Sequence[bytes]) -> None:
    texts = [ffi.new("char[]", part) for part in parts]
    check(lib.sw_checkpoint_commit(context._open(), encode_path(path), texts, len(texts)))


@dataclass(frozen=True)
class Stored:
    """What a checkpoint tells of an object. A table's type and shape are those of a row."""

    is_table: bool
    is_tensor: bool
    dtype: str
    shape: tuple[int, ...]
    size: int
    key_dtype: str | None
    optimizer: Optimizer | None


class Reader:
    """An open checkpoint, until it is left."""

    def __init__(self, context: Context, path: StrPath, file_format: int) -> None:
        refuse_within_long_call()
        self._context = context
        self._handle: CData = new_handle(
            "sw_checkpoint",
            lambda made: lib.sw_checkpoint_open(
                context._open(), encode_path(path), file_format, made
            ),
        )
        info = new_struct("sw_checkpoint_info")
        check(lib.sw_checkpoint_get_info(self._handle, info))
        self.metadata = text(info.metadata) if info.metadata else None
        self._count = info.objects

    def parsed_metadata(self) -> Any:
        """The text itself if Python cannot read it as JSON: a C program may save any."""
        try:
            return {} if self.metadata is None else json.loads(self.metadata)
        except (ValueError, RecursionError):
            return self.metadata

    def names(self) -> list[str]:
        info, names = new_struct("sw_object_info"), []
        for index in range(self._count):
            check(lib.sw_checkpoint_get_object(self._handle, index, info))
            names.append(text(info.name))
        return names

    def describe(self, name: str) -> Stored:
        info = new_struct("sw_object_info")
        check(lib.sw_checkpoint_find_object(self._handle, encode(name, "a name"), info))
        is_table = info.kind == lib.SW_OBJECT_TABLE
        return Stored(
            is_table,
            info.kind == lib.SW_OBJECT_TENSOR,
            DTYPE_NAMES[info.dtype],
            tuple(info.shape[0 : info.rank]),
            info.bytes,
            DTYPE_NAMES[info.options.key_dtype] if is_table else None,
            read_optimizer(info.options.optimizer) if is_table else None,
        )

    def _read(self, call: CData, name: str, *arguments: CData, **options: object) -> None:
        interruptible(
            lambda progress: call(
                self._handle,
                name.encode(),
                new_struct("sw_load_options", progress=progress, **options),
                *arguments,
            )
        )

    def read_into(self, name: str, data: CData, size: int) -> None:
        self._read(lib.sw_checkpoint_read_array, name, data, size)

    def read_dense(self, name: str) -> Dense:
        stored = self.describe(name)
        data = np.empty(stored.size, np.uint8)
        self.read_into(name, ffi.from_buffer(data), data.size)
        return Dense(stored.dtype, stored.shape, data)

    def load_table(self, name: str, **options: object) -> Table:
        def create(made: CData) -> int:
            self._read(lib.sw_checkpoint_load_table, name, made, **options)
            return int(lib.SW_OK)

        table = Table.__new__(Table)
        table._start(self._context, create)
        return table

    def restore_table(self, name: str, table: Table, **options: object) -> None:
        self._read(lib.sw_checkpoint_restore_table, name, table._open(), **options)

    def load_tensor(self, name: str) -> Tensor:
        def create(made: CData) -> int:
            self._read(lib.sw_checkpoint_load_tensor, name, made)
            return int(lib.SW_OK)

        tensor = Tensor.__new__(Tensor)
        tensor._start(self._context, create)
        return tensor

    def restore_tensor(self, name: str, tensor: Tensor) -> None:
        self._read(lib.sw_checkpoint_restore_tensor, name, tensor._open())

    def verify(self, name: str) -> None:
        self._read(lib.sw_checkpoint_verify_object, name)

    def __enter__(self) -> Reader:
        return self

    def __exit__(self, *_: object) -> None:
        self._handle = None
