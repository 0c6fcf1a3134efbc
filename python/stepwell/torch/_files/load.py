"""Restoring a model and its optimizers from what `save` wrote.

Whatever can be checked or reserved is, before anything changes. Then parameters, buffers and
offloaded state are filled where they are, so there is never a second copy of them.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from stepwell._context import Context
from stepwell._files import Reader
from stepwell._native import StrPath, lib
from stepwell.torch._common.compiling import uncompiled
from stepwell.torch._common.devices import CPU
from stepwell.torch._dense.adamw import OFFLOADED_STATE, AdamW
from stepwell.torch._dense.offloaded import Offloaded, offloaded_zeros, wrap
from stepwell.torch._files import layout
from stepwell.torch._files.find_weights import has_only_weights
from stepwell.torch._files.model_parts import Optimizers, Parts, take_apart
from stepwell.torch._files.tensors import (
    digest,
    freeing_on_failure,
    identity,
    read_into,
    read_tensor,
)
from stepwell.torch._files.trees import Unread, read_rest, unpack
from stepwell.torch._tables.base import TableModule, without_tables


def _not_a_run(path: StrPath) -> ValueError:
    return ValueError(
        f"'{path}' was not saved by swt.save; to start from weights alone, pass it to "
        "swt.offload as weights=, and for other checkpoints use stepwell.load"
    )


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


def _check_optimizer(path: StrPath, entry: Any, groups: Any, optimizer: Any, parts: Parts) -> None:
    kind = entry["type"]
    sizes = [[len(g["params"]) for g in each] for each in (groups, optimizer.param_groups)]
    if sizes[0] != sizes[1]:
        raise _mismatch(path, f"the number of parameters in each group of {kind}", *sizes)
    pairs = zip(entry.get("parameters", ()), parts.parameter_names(optimizer), strict=False)
    for number, (saved, own) in enumerate(pairs):
        if saved != own and None not in (saved, own):
            raise _mismatch(path, f"parameter {number} of {kind}", saved, own)
    if isinstance(optimizer, AdamW) and any(group.get("amsgrad") for group in groups):
        raise _mismatch(path, f"amsgrad of {kind}", True, False)


class _Plan:
    """All but the tables, found to suit the model."""

    def __init__(self, path: StrPath, reader: Reader, parts: Parts) -> None:
        self._path, self._reader, self._parts = path, reader, parts
        self._fills: list[tuple[str, Tensor]] = []
        try:
            with freeing_on_failure():
                self._prepare()
        except BaseException:
            vars(self).clear()  # The traceback still leads here.
            raise

    def _prepare(self) -> None:
        path, reader, parts = self._path, self._reader, self._parts
        if (ranks := layout.saved_ranks(path, reader)) is None:
            raise _not_a_run(path)
        tree = layout.read_tree(reader, layout.MODEL_TREE)
        _check_names(path, "tables", tree["tables"], parts.tables)
        _check_names(path, "parameters and buffers", tree["state"], parts.names)
        for name, module in parts.tables.items():
            _check_table(path, reader, name, module)
        self._state = self._plan_state(tree["state"])
        self._optimizers = self._plan_optimizers(tree["optimizers"]) if parts.optimizers else []
        rank = parts.rank if ranks == parts.count else 0
        extra = layout.read_tree(reader, layout.extra_tree(rank))
        self.extra = unpack(extra, reader.read_dense, self._read_as_saved)
        for name in dict.fromkeys(name for name, _ in self._fills):
            reader.verify(name)

    def _read(self, name: str) -> Tensor:
        return read_tensor(self._reader, name)

    def _read_as_saved(self, name: str) -> Tensor:
        is_offloaded = self._reader.describe(name).is_tensor
        return wrap(self._reader.load_tensor(name)) if is_offloaded else self._read(name)

    def _unpack(self, packed: Any) -> Any:
        return unpack(packed, self._reader.read_dense, self._read)

    def _check_tie(self, first: str, second: str) -> None:
        if first != second and digest(self._reader, first) != digest(self._reader, second):
            raise _mismatch(self._path, second, f"unlike {first}", "tied to it")

    def _plan_state(self, packed: dict[str, Any]) -> dict[str, Any]:
        """The entries that are not filled where they are, by the model's own names."""
        parts, others = self._parts, {}
        held = {identity(t) for t in (*parts.model.parameters(), *parts.model.buffers())}
        sources: dict[object, str] = {}
        for name, own_name in parts.names.items():
            own = parts.state[own_name]
            saved = unpack(packed[name], self._reader.read_dense, Unread)
            if isinstance(saved, Unread) and isinstance(own, Tensor) and not is_lazy(own):
                if (shape := self._reader.describe(saved.name).shape) != own.shape:
                    raise _mismatch(self._path, f"the shape of {name}", shape, tuple(own.shape))
                if (key := identity(own)) in sources:
                    self._check_tie(sources[key], saved.name)
                    continue
                if key in held:
                    sources[key] = saved.name
                    self._fills.append((saved.name, own))
                    continue
            others[own_name] = self._unpack(packed[name])
        return others

    def _place_state(self, name: str, key: str, parameter: Tensor, optimizer: Any) -> Tensor:
        """The tensor for one entry of a parameter's state, which may be filled only later."""
        saved = self._reader.describe(name)
        streams = isinstance(optimizer, AdamW) and key in OFFLOADED_STATE
        if streams and saved.shape != parameter.shape:
            raise _mismatch(self._path, f"the shape of {name}", saved.shape, tuple(parameter.shape))
        place = optimizer.state.get(parameter, {}).get(key)
        if not (isinstance(place, Offloaded) and place.shape == saved.shape):
            if not streams:
                return self._read(name)
            place = offloaded_zeros(
                parameter, torch.float32, "optimizer_state", optimizer.context, CPU
            )
        self._fills.append((name, place))
        return place

    def _plan_optimizer(self, entry: Any, optimizer: Any) -> dict[str, Any]:
        saved: dict[str, Any] = unpack(entry["state"], self._reader.read_dense, Unread)
        _check_optimizer(self._path, entry, saved["param_groups"], optimizer, self._parts)
        numbers = (number for group in saved["param_groups"] for number in group["params"])
        parameters = (p for group in optimizer.param_groups for p in group["params"])
        for number, parameter in zip(numbers, parameters, strict=True):
            if not isinstance(state := saved.get("state", {}).get(number), dict):
                continue
            if isinstance(optimizer, torch.optim.AdamW):
                state.pop("master", None)  # It has no use for swt.AdamW's.
            for key, value in state.items():
                if isinstance(value, Unread):
                    state[key] = self._place_state(value.name, key, parameter, optimizer)
        return {key: read_rest(value, self._read) for key, value in saved.items()}

    def _plan_optimizers(self, saved: list[Any]) -> list[dict[str, Any]]:
        own = self._parts.optimizers
        kinds = [entry["type"] for entry in saved], [type(each).__name__ for each in own]
        if kinds[0] != kinds[1]:
            raise _mismatch(self._path, "the list of optimizers", *kinds)
        return [self._plan_optimizer(*pair) for pair in zip(saved, own, strict=True)]

    def _restore_tables(self) -> None:
        parts = self._parts
        for name, module in parts.tables.items():
            shards = {"shard": parts.rank, "shards": parts.count} if module.sharded else {}
            # The saved rate may be a schedule's last. Only a SparseOptimizer's state restores it.
            rate = module.table.lr if module._learns else None
            self._reader.restore_table(name, module.table, **shards)
            if rate is not None:
                module.table.lr = rate
            module._gradients.clear()

    def restore(self) -> None:
        parts = self._parts
        self._restore_tables()
        for name, target in self._fills:
            read_into(self._reader, name, target)
        # The modules' hooks run as usual. To copy what has been filled onto itself costs nothing.
        parts.state.update(self._state)  # It carries the modules' versions.
        with without_tables():
            parts.model.load_state_dict(parts.state)
        for optimizer, state in zip(parts.optimizers, self._optimizers, strict=True):
            optimizer.load_state_dict(state)


@uncompiled
def load(
    path: StrPath, model: nn.Module, optimizers: Optimizers = (), *, context: Context | None = None
) -> Any:
    """Restores what `save` wrote into the model, and into the optimizers if given. Returns `extra`.

    The model stays offloaded or ordinary, whichever the saved one was. Tables keep their learning
    rates unless their `SparseOptimizer` is given. A mismatch raises ValueError and changes nothing.
    Any number of ranks can load a checkpoint, all together; each gets its own `extra` if their
    number is as it was, and else the first rank's.

    Args:
        path: The folder that `save` wrote.
        model: A model that is built as the saved one was.
        optimizers: Those that were saved, in the same order; or none, to leave them out.
        context: Whose buffers to use. By default, the model's or its optimizers'.
    """
    parts = take_apart(model, optimizers, context)
    with contextlib.ExitStack() as stack:
        plans: list[_Plan] = []

        def prepare() -> str | None:
            if has_only_weights(path):
                raise _not_a_run(path)
            reader = stack.enter_context(Reader(parts.context, path, lib.SW_FORMAT_AUTO))
            plans.append(_Plan(path, reader, parts))
            return reader.metadata

        if len(set(parts.agree(prepare))) > 1:
            raise ValueError(
                f"the ranks found different checkpoints, here at '{path}'; give them one folder "
                "that they all see, or try again if it was being saved to. Nothing was loaded"
            )
        parts.agree(plans[0].restore)
        return plans[0].extra
