"""A model's parts, by names that do not show DDP's and torch.compile's wrappers."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from stepwell._context import Context, resolve
from stepwell.torch._dense.access import context_of
from stepwell.torch._dense.adamw import AdamW
from stepwell.torch._dense.offloaded import Offloaded
from stepwell.torch._tables.base import TableModule, table_modules, without_tables
from stepwell.torch._tables.exchange import failing_together

T = TypeVar("T")
Optimizers = Iterable[torch.optim.Optimizer] | torch.optim.Optimizer

_WRAPPERS = (nn.parallel.DistributedDataParallel, nn.DataParallel)


def unwrapped(model: nn.Module) -> nn.Module:
    inner = model._modules.get("module" if isinstance(model, _WRAPPERS) else "_orig_mod")
    return model if inner is None else unwrapped(inner)


def plain_name(model: nn.Module, name: str) -> str:
    kept, owner = [], model
    for part in name.split("."):
        if part != "_orig_mod" and not (part == "module" and isinstance(owner, _WRAPPERS)):
            kept.append(part)
        owner = owner if (child := owner._modules.get(part)) is None else child
    return ".".join(kept)


def check_model(model: nn.Module) -> None:
    if isinstance(model, (str, os.PathLike)):
        raise TypeError("pass the path first, and then the model")
    table_modules(model)


def dense_state(model: nn.Module) -> dict[str, Any]:
    """The state dict without the tables. All its values are here in full."""
    with without_tables():
        state = model.state_dict()
    for name, value in state.items():
        if hasattr(value, "local_shards"):  # First, since such a tensor refuses most questions.
            raise ValueError(
                f"{name} is spread over ranks, as by TorchRec; give swt.save only the modules that "
                "have Stepwell's tables, and save the rest by its own state_dict()"
            )
        if isinstance(value, Tensor) and value.is_meta:
            raise ValueError(
                f"{name} is on the meta device; call the model's to_empty first, or fill it with "
                "swt.offload(model, weights=path)"
            )
        if hasattr(value, "full_tensor"):
            raise ValueError(f"{name} is spread over ranks, as by FSDP; use DDP for the dense part")
    return state


def own_context(model: nn.Module) -> Context | None:
    """That of the model's first table or offloaded parameter."""
    for module in table_modules(model):
        return module.table.context
    offloaded = (p for p in model.parameters() if isinstance(p, Offloaded))
    return next((context_of(parameter) for parameter in offloaded), None)


def _list_optimizers(given: Optimizers) -> list[torch.optim.Optimizer]:
    listed: list[Any] = list(given) if isinstance(given, Iterable) else [given]
    for item in listed:
        if not hasattr(item, "param_groups"):
            raise TypeError(
                f"optimizers must be a list of optimizers, but has a {type(item).__name__}; "
                "pass the rest as extra=, a scheduler or a scaler by its state_dict()"
            )
    return listed


class Parts:
    def __init__(self, model: nn.Module, optimizers: Optimizers, context: Context | None) -> None:
        self.model = model
        self.optimizers = _list_optimizers(optimizers)
        self.tables = {
            plain_name(model, f"{path}.table" if path else "table"): module
            for path, module in model.named_modules()
            if isinstance(module, TableModule)
        }
        self.state = dense_state(model)
        self.names = {plain_name(model, name): name for name in self.state}
        self.context = resolve(self._find_context() if context is None else context)
        sharded = [module._ranks for module in self.tables.values() if module._ranks is not None]
        if any(ranks.group is not sharded[0].group for ranks in sharded):
            raise ValueError(
                "the tables are sharded over different process groups; save those parts apart"
            )
        self.ranks = sharded[0] if sharded else None
        self.rank, self.count = (self.ranks.rank, self.ranks.count) if self.ranks else (0, 1)

    def _find_context(self) -> Context | None:
        others = (own.context for own in self.optimizers if isinstance(own, AdamW))
        return own_context(self.model) or next(others, None)

    def parameter_names(self, optimizer: torch.optim.Optimizer) -> list[str | None]:
        """In the optimizer's order, with None for those that are not the model's."""
        names = {id(p): plain_name(self.model, name) for name, p in self.model.named_parameters()}
        return [names.get(id(p)) for group in optimizer.param_groups for p in group["params"]]

    def agree(self, step: Callable[[], T]) -> list[T]:
        return [step()] if self.ranks is None else self.ranks.agree(step)


def take_apart(model: nn.Module, optimizers: Optimizers, context: Context | None) -> Parts:
    check_model(model)
    with failing_together(table_modules(model)):
        return Parts(model, optimizers, context)
