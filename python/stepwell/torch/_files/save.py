"""A whole model with its optimizers, in one checkpoint, from one process or many.

Tables and the entries of the state dict are objects under their own names. Optimizers and extra
state are trees: JSON in an array of bytes, beside the arrays that it names.
"""

from __future__ import annotations

import contextlib
import errno
import json
import secrets
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from torch import nn

from stepwell._context import Context
from stepwell._dense import to_dense
from stepwell._errors import CorruptError
from stepwell._files import Reader, Saver, commit
from stepwell._native import StrPath, lib
from stepwell.torch._common.compiling import uncompiled
from stepwell.torch._files.model_parts import Optimizers, Parts, take_apart
from stepwell.torch._files.tensors import add_to
from stepwell.torch._files.trees import Packer
from stepwell.torch._tables.optimizer import SparseOptimizer
from stepwell.torch._tables.ranks import world_size

_VERSION_KEY = "stepwell.torch"
_VERSION = 1
_RETRY_SECONDS = 0.05


def is_models(metadata: Any) -> bool:
    """Whether `save` wrote it."""
    return isinstance(metadata, dict) and metadata.get(_VERSION_KEY) == _VERSION


def read_metadata(path: StrPath, reader: Reader) -> Any:
    metadata = reader.parsed_metadata()
    if is_models(metadata):
        return metadata
    raise ValueError(
        f"'{path}' was not saved by swt.save of this release or an earlier one; try stepwell.load"
    )


def read_tree(reader: Reader, name: str) -> Any:
    text = reader.read_dense(name).data.tobytes()
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise CorruptError(
            f"the checkpoint's {name!r} is not the JSON that swt.save writes ({error}); "
            "restore it from a copy"
        ) from None


def _add_tree(saver: Saver, name: str, tree: Any, packer: Packer) -> None:
    for array_name, source in packer.arrays.items():
        add_to(saver, array_name, source)
    saver.add_dense(name, to_dense(np.frombuffer(json.dumps(tree).encode(), np.uint8), name))


def _add_shared(saver: Saver, parts: Parts) -> None:
    metadata = {_VERSION_KEY: _VERSION, "ranks": parts.count, "save": secrets.token_hex(8)}
    saver.set_metadata(json.dumps(metadata))
    packer = Packer()
    tree = {
        "tables": list(parts.tables),
        "state": {name: packer.pack(parts.state[own], name) for name, own in parts.names.items()},
        "optimizers": [
            {
                "type": type(optimizer).__name__,
                "parameters": parts.parameter_names(optimizer),
                "state": packer.pack(optimizer.state_dict(), f"/optimizers/{number}"),
            }
            for number, optimizer in enumerate(parts.optimizers)
        ],
    }
    _add_tree(saver, "/model", tree, packer)


def _add_own(saver: Saver, parts: Parts, extra: Any) -> None:
    """What this rank saves."""
    for optimizer in parts.optimizers:
        if isinstance(optimizer, SparseOptimizer):
            optimizer._pass_rates_on()  # On every rank, since a table's shards must be alike.
    for name, module in parts.tables.items():
        if module.sharded:
            saver.add_table(name, module.table, parts.rank, parts.count)
        elif parts.rank == 0:
            saver.add_table(name, module.table)
    if parts.rank == 0:
        _add_shared(saver, parts)
    packer, name = Packer(), f"/extra/{parts.rank}"
    _add_tree(saver, name, packer.pack(extra, f"{name}/extra"), packer)


def _in_turn(write: Callable[[], None]) -> None:
    """A job's ranks wait for the folder, where each may save its copy, or a compaction run."""
    while True:
        try:
            return write()
        except RuntimeError as error:
            is_busy = type(error) is RuntimeError and lib.sw_last_errno() == errno.EWOULDBLOCK
            if not is_busy or world_size() == 1:
                raise
        time.sleep(_RETRY_SECONDS)


def _commit(context: Context, path: StrPath, written: list[bytes]) -> None:
    try:
        _in_turn(lambda: commit(context, path, written))
    except CorruptError as error:
        raise CorruptError(f"give all ranks one folder that they all see: {error}") from None


@uncompiled
def save(
    path: StrPath,
    model: nn.Module,
    optimizers: Optimizers = (),
    *,
    incremental: bool = False,
    extra: Any = None,
    context: Context | None = None,
) -> None:
    """Replaces the checkpoint folder at `path`, atomically, with the model and its optimizers.

    `extra` is anything made of tensors, arrays, numbers, strings, lists and dicts, such as a
    scheduler's state dict. With `incremental`, tables write only their changes since the last save
    to or load from `path`, and offloaded tensors that have none are not written again. Gradients
    are not saved.

    If the model has sharded tables, all their ranks must call it, with a folder that they all see.
    Each saves its shards and its `extra`, and the first saves the rest.
    """
    parts = take_apart(model, optimizers, context)

    def write() -> bytes:
        saver = stack.enter_context(Saver(parts.context, path, lib.SW_FORMAT_FOLDER, incremental))
        _add_own(saver, parts, extra)
        if parts.ranks is not None:
            return saver.write_part()
        _in_turn(saver.write)
        return b""

    # Only an open saver keeps its part's files from a compaction or another save.
    with contextlib.ExitStack() as stack:
        written = parts.agree(write)
        if parts.ranks is not None:
            parts.agree(lambda: _commit(parts.context, path, written) if parts.rank == 0 else None)
