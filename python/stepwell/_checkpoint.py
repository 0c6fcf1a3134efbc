"""Saving and loading named tables, tensors and arrays. Ctrl-C stops any of these calls."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from stepwell._arrays import whole_number
from stepwell._context import Context, resolve
from stepwell._dense import Dense, from_dense, text_of, to_dense
from stepwell._dtypes import TENSOR_DTYPES
from stepwell._files import Reader, Saver
from stepwell._long_calls import interruptible
from stepwell._native import StrPath, encode_path, lib, new_struct
from stepwell._table import Table
from stepwell._tensor import Tensor


class Checkpoint(dict[str, Any]):
    """Loaded objects by name. `metadata` is what was saved with them, or an empty dict."""

    metadata: Any


def _plain(value: object) -> object:
    if isinstance(value, (np.generic, np.ndarray)):
        return value.tolist()
    raise TypeError(f"the metadata holds a {type(value).__name__}; use only what JSON can hold")


def _context_for(objects: Mapping[str, object], context: Context | None) -> Context:
    """By default that of the first table or tensor."""
    if isinstance(objects, (str, os.PathLike)):
        raise TypeError("pass the path first, and then the objects")
    if not isinstance(objects, Mapping):
        raise TypeError(
            f"objects must map names to tables, tensors and arrays, not be {type(objects).__name__}"
        )
    if context is None:
        residents = (v for v in objects.values() if isinstance(v, (Table, Tensor)))
        context = next((resident.context for resident in residents), None)
    return resolve(context)


def _save(
    path: StrPath,
    objects: Mapping[str, object],
    file_format: int,
    incremental: bool,
    metadata: object,
    context: Context | None,
) -> None:
    with Saver(_context_for(objects, context), path, file_format, incremental) as saver:
        if metadata is not None:
            saver.set_metadata(json.dumps(metadata, default=_plain))
        for name, value in objects.items():
            if isinstance(value, Table):
                saver.add_table(name, value)
            elif isinstance(value, Tensor):
                saver.add_tensor(name, value)
            else:
                saver.add_dense(name, to_dense(value, name))
        saver.write()


def _ends_in(path: StrPath, ending: str) -> bool:
    return isinstance(path, str | bytes | os.PathLike) and os.fsdecode(path).lower().endswith(
        ending
    )


def save(
    path: StrPath,
    objects: Mapping[str, object],
    incremental: bool = False,
    metadata: object = None,
    *,
    context: Context | None = None,
) -> None:
    """Replaces the checkpoint at `path`, atomically, with these tables, tensors and arrays.

    It is one file if the name ends in ".safetensors", and else a folder; for a .ckpt file, use
    `save_mindspore`. With `incremental`, a table that was last saved to or loaded from that folder
    writes only its changes, and a tensor that has none is not written again. `metadata` is anything
    that JSON holds. The buffers are `context`'s, by default those of the first table or tensor.
    """
    if _ends_in(path, ".ckpt") and os.path.isfile(path):
        raise ValueError(f"'{os.fsdecode(path)}' is a file; replace it with save_mindspore")
    is_file = _ends_in(path, ".safetensors")
    file_format = lib.SW_FORMAT_AUTO if is_file else lib.SW_FORMAT_FOLDER
    _save(path, objects, file_format, incremental, metadata, context)


def save_mindspore(
    path: StrPath,
    objects: Mapping[str, object],
    *,
    metadata: object = None,
    context: Context | None = None,
) -> None:
    """Writes a MindSpore .ckpt file. Tables become map parameters, without optimizer state.

    Tensors are streamed, and load as arrays. The arguments are as for `save`.
    """
    if _ends_in(path, ".safetensors"):
        raise ValueError("a MindSpore file's name ends in .ckpt; for safetensors, use save")
    _save(path, objects, lib.SW_FORMAT_MINDSPORE, False, metadata, context)


def _from_dense(dense: Dense) -> object:
    return text_of(dense) if dense.dtype == "utf32" else from_dense(dense)


def _load(reader: Reader, names: Iterable[str] | None, **options: object) -> Checkpoint:
    objects = Checkpoint()
    objects.metadata = reader.parsed_metadata()
    wanted = reader.names() if names is None else [names] if isinstance(names, str) else names
    found = {name: reader.describe(name) for name in wanted}
    try:
        for name, stored in found.items():
            if stored.is_table:
                objects[name] = reader.load_table(name, **options)
            elif stored.is_tensor and stored.dtype in TENSOR_DTYPES:
                objects[name] = reader.load_tensor(name)
            else:
                objects[name] = _from_dense(reader.read_dense(name))
    except BaseException:
        objects.clear()  # The traceback would keep them, and their share of the budget.
        raise
    return objects


def _shard_options(shard: int, shards: int) -> dict[str, int]:
    shards = whole_number(shards, "shards", 1, lib.SW_MAX_SHARDS)
    return {"shard": whole_number(shard, "shard", 0, shards - 1), "shards": shards}


def load(
    path: StrPath,
    *,
    context: Context | None = None,
    names: Iterable[str] | None = None,
    skip_optimizer: bool = False,
    shard: int = 0,
    shards: int = 1,
) -> Checkpoint:
    """Loads a checkpoint folder, a .safetensors file or a .ckpt file, under any budget.

    `names` picks some of its objects. With `skip_optimizer`, tables come without one. Of each table
    it takes the keys that `shard_keys` gives to `shard` of `shards`, whatever number saved it.
    Tables and tensors go into `context`; arrays are NumPy's, outside its budgets.
    """
    options = _shard_options(shard, shards)
    with Reader(resolve(context), path, lib.SW_FORMAT_AUTO) as reader:
        return _load(reader, names, skip_optimizer=bool(skip_optimizer), **options)


def load_mindspore(
    path: StrPath,
    *,
    context: Context | None = None,
    names: Iterable[str] | None = None,
    shard: int = 0,
    shards: int = 1,
) -> Checkpoint:
    """Loads a MindSpore .ckpt file: map parameters as tables, and the rest as arrays.

    The arguments are as for `load`.
    """
    if os.path.isdir(encode_path(path)):
        raise ValueError(f"'{os.fsdecode(path)}' is a folder; for Stepwell's checkpoints, use load")
    options = _shard_options(shard, shards)
    with Reader(resolve(context), path, lib.SW_FORMAT_MINDSPORE) as reader:
        return _load(reader, names, **options)


def restore(
    path: StrPath,
    objects: Mapping[str, Table | Tensor],
    *,
    merge: bool = False,
    skip_optimizer: bool = False,
    shard: int = 0,
    shards: int = 1,
) -> Any:
    """Fills tables and tensors that exist from the checkpoint's objects of those names.

    A table takes the saved rows, counts, ages, clock and seed, and the optimizer's state and
    settings if both have one. It keeps its default value and filters. A MindSpore file replaces
    only the rows, so this is how to train on one; with `merge` it is an increment, whose changes
    and erasures are applied to the table's other rows. The other options are as for `load`.

    Returns the metadata. A missing name changes nothing. After any other failure, the objects
    before the one that failed have been restored.
    """
    options = _shard_options(shard, shards)
    options.update(merge=bool(merge), skip_optimizer=bool(skip_optimizer))
    with Reader(_context_for(objects, None), path, lib.SW_FORMAT_AUTO) as reader:
        for name, target in objects.items():
            if not isinstance(target, (Table, Tensor)):
                raise TypeError(
                    f"cannot restore {name!r}, a {type(target).__name__}; pass a Table or a "
                    "Tensor, and take arrays from stepwell.load"
                )
            reader.describe(name)
        for name, target in objects.items():
            if isinstance(target, Table):
                reader.restore_table(name, target, **options)
            else:
                reader.restore_tensor(name, target)
        return reader.parsed_metadata()


def _keep_up(call: Any, context: Context | None, *paths: StrPath) -> None:
    encoded = [encode_path(path) for path in paths]
    interruptible(
        lambda progress: call(
            resolve(context)._open(), *encoded, new_struct("sw_upkeep_options", progress=progress)
        )
    )


def verify(path: StrPath, *, context: Context | None = None) -> None:
    """Reads every byte of a checkpoint, with `context`'s buffers. Damage raises CorruptError."""
    _keep_up(lib.sw_checkpoint_verify, context, path)


def compact(path: StrPath, *, context: Context | None = None) -> None:
    """Folds a checkpoint folder's increments, within `context`'s budgets. A trainer may go on."""
    _keep_up(lib.sw_checkpoint_compact, context, path)


def convert(source: StrPath, target: StrPath, *, context: Context | None = None) -> None:
    """Writes the checkpoint at `source` to `target`, within `context`'s budgets.

    Each is a folder, a .safetensors file or a .ckpt file, by its name's ending.
    """
    _keep_up(lib.sw_checkpoint_convert, context, source, target)
