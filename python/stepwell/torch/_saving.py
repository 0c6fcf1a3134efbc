"""A whole model with its optimizers, in one checkpoint, from one process or many.

Tables and the entries of the state dict are objects under their own names. Optimizers and extra
state are trees: JSON in an array of bytes, beside the arrays that it names.
"""

from __future__ import annotations

import contextlib
import json
import os
import secrets
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from stepwell._context import Context, resolve
from stepwell._dense import Dense, to_dense
from stepwell._errors import CorruptError
from stepwell._files import Reader, Saver, commit
from stepwell._native import StrPath, lib
from stepwell.torch._base import TableModule, table_modules, without_tables
from stepwell.torch._compiling import uncompiled
from stepwell.torch._exchange import failing_together
from stepwell.torch._optimizer import SparseOptimizer
from stepwell.torch._trees import pack, unpack

T = TypeVar("T")
Optimizers = Iterable[torch.optim.Optimizer] | torch.optim.Optimizer

_VERSION_KEY = "stepwell.torch"
_VERSION = 1
_WRAPPERS = (nn.parallel.DistributedDataParallel, nn.DataParallel)


def _list_optimizers(given: Optimizers) -> list[torch.optim.Optimizer]:
    listed: list[Any] = list(given) if isinstance(given, Iterable) else [given]
    for item in listed:
        if not hasattr(item, "param_groups"):
            raise TypeError(
                f"optimizers must be a list of optimizers, but has a {type(item).__name__}; "
                "pass the rest as extra=, a scheduler or a scaler by its state_dict()"
            )
    return listed


def _check_whole(name: str, value: object) -> None:
    if isinstance(value, Tensor) and value.is_meta:
        raise ValueError(f"{name} is on the meta device; call the model's to_empty first")
    if hasattr(value, "full_tensor"):
        raise ValueError(f"{name} is spread over ranks, as by FSDP; use DDP for the dense part")


class _Model:
    """A model's parts, by names that do not show DDP's and torch.compile's wrappers."""

    def __init__(self, model: nn.Module, optimizers: Optimizers, context: Context | None) -> None:
        modules = table_modules(model)
        self.model = model
        self.optimizers = _list_optimizers(optimizers)
        self.tables = {
            self._plain(f"{path}.table" if path else "table"): module
            for path, module in model.named_modules()
            if isinstance(module, TableModule)
        }
        with without_tables():
            self.state = model.state_dict()
        for name, value in self.state.items():
            _check_whole(name, value)
        self.names = {self._plain(name): name for name in self.state}
        self.context = resolve(modules[0].table.context if context is None and modules else context)
        sharded = [module._ranks for module in modules if module._ranks is not None]
        if any(ranks.group is not sharded[0].group for ranks in sharded):
            raise ValueError(
                "the tables are sharded over different process groups; save those parts apart"
            )
        self.ranks = sharded[0] if sharded else None
        self.rank, self.count = (self.ranks.rank, self.ranks.count) if self.ranks else (0, 1)

    def _plain(self, name: str) -> str:
        kept, owner = [], self.model
        for part in name.split("."):
            if part != "_orig_mod" and not (part == "module" and isinstance(owner, _WRAPPERS)):
                kept.append(part)
            owner = owner if (child := owner._modules.get(part)) is None else child
        return ".".join(kept)

    def agree(self, step: Callable[[], T]) -> list[T]:
        return [step()] if self.ranks is None else self.ranks.agree(step)


def _take_apart(model: nn.Module, optimizers: Optimizers, context: Context | None) -> _Model:
    if isinstance(model, (str, os.PathLike)):
        raise TypeError("pass the path first, and then the model")
    with failing_together(table_modules(model)):
        return _Model(model, optimizers, context)


def _add_tree(saver: Saver, name: str, tree: Any, arrays: dict[str, Dense]) -> None:
    arrays[name] = to_dense(np.frombuffer(json.dumps(tree).encode(), np.uint8), name)
    for array_name, dense in arrays.items():
        saver.add_dense(array_name, dense)


def _add_shared(saver: Saver, parts: _Model) -> None:
    metadata = {_VERSION_KEY: _VERSION, "ranks": parts.count, "save": secrets.token_hex(8)}
    saver.set_metadata(json.dumps(metadata))
    arrays: dict[str, Dense] = {}
    tree = {
        "tables": list(parts.tables),
        "state": {name: pack(parts.state[own], name, arrays) for name, own in parts.names.items()},
        "optimizers": [
            {
                "type": type(optimizer).__name__,
                "state": pack(optimizer.state_dict(), f"/optimizers/{number}", arrays),
            }
            for number, optimizer in enumerate(parts.optimizers)
        ],
    }
    _add_tree(saver, "/model", tree, arrays)


def _commit(context: Context, path: StrPath, written: list[bytes]) -> None:
    try:
        commit(context, path, written)
    except CorruptError as error:
        raise CorruptError(f"give all ranks one folder that they all see: {error}") from None


@uncompiled
def save(
    path: StrPath,
    model: nn.Module,
    optimizers: Optimizers = (),
    incremental: bool = False,
    extra: Any = None,
    *,
    context: Context | None = None,
) -> None:
    """Replaces the checkpoint folder at `path`, atomically, with the model and its optimizers.

    `extra` is anything made of tensors, arrays, numbers, strings, lists and dicts, such as a
    scheduler's state dict. With `incremental`, tables write only their changes since the last save
    to or load from `path`. Gradients that wait for a step are not saved.

    If the model has sharded tables, all their ranks must call it, with a folder that they all see.
    Each saves its shards and its `extra`, and the first saves the rest.
    """
    parts = _take_apart(model, optimizers, context)

    def write() -> bytes:
        for optimizer in parts.optimizers:
            if isinstance(optimizer, SparseOptimizer):
                optimizer._pass_rates_on()  # On every rank, since a table's shards must be alike.
        with Saver(parts.context, path, lib.SW_FORMAT_FOLDER, incremental) as saver:
            for name, module in parts.tables.items():
                if module.sharded:
                    saver.add_table(name, module.table, parts.rank, parts.count)
                elif parts.rank == 0:
                    saver.add_table(name, module.table)
            if parts.rank == 0:
                _add_shared(saver, parts)
            arrays: dict[str, Dense] = {}
            name = f"/extra/{parts.rank}"
            _add_tree(saver, name, pack(extra, f"{name}/extra", arrays), arrays)
            if parts.ranks is not None:
                return saver.write_part()
            saver.write()
            return b""

    written = parts.agree(write)
    if parts.ranks is not None:
        parts.agree(lambda: _commit(parts.context, path, written) if parts.rank == 0 else None)


@dataclass(frozen=True)
class _Saved:
    """All but the tables, in memory, and found to suit the model."""

    state: dict[str, Any]
    optimizers: list[Any]
    extra: Any


def _mismatch(path: StrPath, what: str, saved: object, own: object) -> ValueError:
    return ValueError(
        f"{what} is {saved} in '{path}', but {own} here; make them match. Nothing was loaded"
    )


def _check_names(path: StrPath, what: str, saved: Iterable[str], own: Iterable[str]) -> None:
    lacking, surplus = sorted(set(own) - set(saved)), sorted(set(saved) - set(own))
    if lacking or surplus:
        raise ValueError(
            f"the {what} in '{path}' are not the model's: it lacks {lacking}, and the model lacks "
            f"{surplus}; build the model as it was saved. Nothing was loaded"
        )


def _check_table(path: StrPath, reader: Reader, name: str, module: TableModule) -> None:
    stored, table = reader.describe(name), module.table
    pairs: dict[str, tuple[object, object]] = {
        "value_shape": (stored.shape, table.value_shape),
        "value_dtype": (stored.dtype, table.value_dtype),
        "key_dtype": (stored.key_dtype, table.key_dtype),
    }
    if stored.optimizer is not None and table.optimizer is not None:
        pairs["optimizer"] = (type(stored.optimizer).__name__, type(table.optimizer).__name__)
    for what, (saved, own) in pairs.items():
        if saved != own:
            raise _mismatch(path, f"the {what} of {name}", saved, own)


def _read_optimizers(path: StrPath, reader: Reader, saved: list[Any], parts: _Model) -> list[Any]:
    if not parts.optimizers:
        return []
    kinds = [entry["type"] for entry in saved], [type(own).__name__ for own in parts.optimizers]
    if kinds[0] != kinds[1]:
        raise _mismatch(path, "the list of optimizers", *kinds)
    states = [unpack(entry["state"], reader.read_dense) for entry in saved]
    for kind, state, optimizer in zip(kinds[0], states, parts.optimizers, strict=True):
        sizes = [
            [len(g["params"]) for g in groups]
            for groups in (state["param_groups"], optimizer.param_groups)
        ]
        if sizes[0] != sizes[1]:
            raise _mismatch(path, f"the number of parameters in each group of {kind}", *sizes)
    return states


def _read_metadata(path: StrPath, reader: Reader) -> dict[str, Any]:
    with contextlib.suppress(json.JSONDecodeError):
        metadata = json.loads(reader.metadata or "")
        if isinstance(metadata, dict) and metadata.get(_VERSION_KEY) == _VERSION:
            return metadata
    raise ValueError(
        f"'{path}' was not saved by swt.save of this release or an earlier one; try stepwell.load"
    )


def _read_saved(path: StrPath, reader: Reader, parts: _Model) -> _Saved:
    metadata = _read_metadata(path, reader)
    tree = json.loads(reader.read_dense("/model").data.tobytes())
    _check_names(path, "tables", tree["tables"], parts.tables)
    _check_names(path, "parameters and buffers", tree["state"], parts.names)
    for name, module in parts.tables.items():
        _check_table(path, reader, name, module)
    state = {
        own: unpack(tree["state"][name], reader.read_dense) for name, own in parts.names.items()
    }
    for name, own in parts.state.items():
        sized = isinstance(own, Tensor) and not nn.parameter.is_lazy(own)
        if sized and isinstance(state[name], Tensor) and own.shape != state[name].shape:
            raise _mismatch(
                path, f"the shape of {name}", tuple(state[name].shape), tuple(own.shape)
            )
    extra = reader.read_dense(f"/extra/{parts.rank if metadata['ranks'] == parts.count else 0}")
    return _Saved(
        state,
        _read_optimizers(path, reader, tree["optimizers"], parts),
        unpack(json.loads(extra.data.tobytes()), reader.read_dense),
    )


def _restore(reader: Reader, saved: _Saved, parts: _Model) -> None:
    for name, module in parts.tables.items():
        shards = {"shard": parts.rank, "shards": parts.count} if module.sharded else {}
        # The saved rate may be a schedule's last. Only a SparseOptimizer's state brings it back.
        rate = module.table.lr if module._learns else None
        reader.restore_table(name, module.table, **shards)
        if rate is not None:
            module.table.lr = rate
        module._gradients.clear()
    parts.state.update(saved.state)  # It carries the modules' versions.
    with without_tables():
        parts.model.load_state_dict(parts.state)
    for optimizer, state in zip(parts.optimizers, saved.optimizers, strict=True):
        optimizer.load_state_dict(state)


@uncompiled
def load(
    path: StrPath, model: nn.Module, optimizers: Optimizers = (), *, context: Context | None = None
) -> Any:
    """Restores what `save` wrote into the model, and into the optimizers if given. Returns `extra`.

    Tables keep their learning rates unless their `SparseOptimizer` is given. A mismatch raises
    ValueError and changes nothing. Any number of ranks can load a checkpoint, all together; each
    gets its own `extra` if their number is as it was, and else the first rank's.
    """
    parts = _take_apart(model, optimizers, context)
    with contextlib.ExitStack() as stack:
        opened: list[tuple[Reader, _Saved]] = []

        def prepare() -> str | None:
            reader = stack.enter_context(Reader(parts.context, path, lib.SW_FORMAT_AUTO))
            opened.append((reader, _read_saved(path, reader, parts)))
            return reader.metadata

        if len(set(parts.agree(prepare))) > 1:
            raise ValueError(
                f"the ranks found different checkpoints, here at '{path}'; give them one folder "
                "that they all see, or try again if it was being saved to. Nothing was loaded"
            )
        parts.agree(lambda: _restore(*opened[0], parts))
        return opened[0][1].extra
