"""Saving a whole model with its optimizers in one checkpoint, from one process or many."""

from __future__ import annotations

import contextlib
import errno
import time
from collections.abc import Callable
from typing import Any

from torch import nn

from stepwell._context import Context
from stepwell._errors import CorruptError
from stepwell._files import Saver, commit
from stepwell._native import StrPath, lib
from stepwell.torch._common.compiling import uncompiled
from stepwell.torch._files import layout
from stepwell.torch._files.model_parts import Optimizers, Parts, take_apart
from stepwell.torch._files.tensors import add_to
from stepwell.torch._files.trees import Packer
from stepwell.torch._tables.optimizer import SparseOptimizer
from stepwell.torch._tables.ranks import world_size

_RETRY_SECONDS = 0.05


def _add_tree(saver: Saver, name: str, tree: Any, packer: Packer) -> None:
    for array_name, source in packer.arrays.items():
        add_to(saver, array_name, source)
    layout.add_tree(saver, name, tree)


def _add_shared(saver: Saver, parts: Parts) -> None:
    layout.set_metadata(saver, parts.count)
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
    _add_tree(saver, layout.MODEL_TREE, tree, packer)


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
    packer, name = Packer(), layout.extra_tree(parts.rank)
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

    Tables and offloaded tensors stream within their budgets. Gradients are not saved. If the model
    has sharded tables, all their ranks must call it, with a folder that they all see. Each saves
    its shards and its `extra`, and the first saves the rest.

    Args:
        path: The folder, which is made if need be.
        model: Any module, with tables or without, offloaded or not.
        optimizers: One optimizer or several, Stepwell's or PyTorch's.
        incremental: Whether to write only the rows and offloaded tensors that have changed since
            the last save to or load from `path`.
        extra: Anything made of tensors, arrays, numbers, strings, lists and dicts, such as a
            scheduler's state dict. `load` returns it. Nothing is pickled.
        context: Whose buffers to use. By default, the model's or its optimizers'.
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
