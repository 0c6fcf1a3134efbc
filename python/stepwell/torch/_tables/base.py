"""What every module that owns a table does."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch import Tensor, nn

from stepwell._arrays import whole_number
from stepwell._native import refuse_copy
from stepwell._options import NO_OPTIONS
from stepwell._table import Table
from stepwell.torch._common.backward import in_backward
from stepwell.torch._common.compiling import uncompiled
from stepwell.torch._common.devices import CPU
from stepwell.torch._tables.exchange import Exchange, failing_together
from stepwell.torch._tables.gradients import Gradients
from stepwell.torch._tables.lookup_gradients import Pass, Probe
from stepwell.torch._tables.ranks import is_up, world_size
from stepwell.torch._tables.watch import Watch

NOT_TAKEN = {
    **NO_OPTIONS,
    "sparse": "a table's gradients are always sparse",
    "dtype": "value_dtype is for stored rows, and module.to(dtype) for results",
    "max_norm": "a table does not renormalize rows",
    "norm_type": "a table does not renormalize rows",
    "scale_grad_by_freq": "a table does not scale gradients by frequency",
    "device": "context=stepwell.Context(device=...) is for rows, and module.to(device) for results",
}
_NO_WEIGHT = (
    "a table has no weight matrix; use module.table.get(keys), put(keys, rows) and export_data(), "
    "and default_value= or from_pretrained for first values"
)
_OWN_TABLE = (
    "a module makes its own table. To take another's rows, call module.table.import_data with "
    "each of its export_slices(); to share a table, share the module"
)

_tables_handled = contextvars.ContextVar("tables_handled", default=False)


@contextlib.contextmanager
def without_tables() -> Iterator[None]:
    """Lets `state_dict` and `load_state_dict` pass over the tables."""
    token = _tables_handled.set(True)
    try:
        yield
    finally:
        _tables_handled.reset(token)


def _real(device: torch.device) -> torch.device:
    return CPU if device.type == "meta" else device


class TableModule(nn.Module):
    """The table is no parameter: `SparseOptimizer` updates it, and `swt.save` saves it."""

    table: Table
    padding_idx: int | None

    def __init__(
        self,
        value_shape: int | Sequence[int],
        padding_idx: int | None,
        sharded: bool | dist.ProcessGroup,
        options: dict[str, Any],
    ) -> None:
        super().__init__()
        if isinstance(value_shape, Table):
            raise TypeError(_OWN_TABLE)
        if padding_idx is not None:
            padding_idx = whole_number(padding_idx, "padding_idx", -(2**63), 2**63 - 1)
        self.padding_idx = padding_idx
        self._ranks = Exchange.of(sharded, options.get("context"))
        self._predates_group = sharded is True and not is_up()
        self._may_diverge = sharded is False
        seed = options.pop("seed", None)
        if seed is None:
            seed = int(torch.randint(2**63 - 1, (), device="cpu"))
        if self._ranks is not None:
            seed = self._ranks.gather(seed)[0]
        with failing_together([self]):
            self.table = Table(value_shape, seed=seed, **options)
        self._gradients = Gradients(self.table)
        self._learns = self.table.optimizer is not None
        self._frozen: bool | None = None  # None until the user has said.
        self._counts_occurrences = self.table.permit_filter_value > 1
        self._dtype = torch.get_default_dtype()
        self._device = _real(torch.empty(0).device)
        self._watch = Watch()
        self._number, self._sent_by_device = 0, False
        if self._ranks is not None:
            self._number, self._sent_by_device = self._ranks.enrol(self)

    @property
    def embedding_dim(self) -> int:
        """The length of a row's last axis."""
        return (1, *self.table.value_shape)[-1]

    @property
    def sharded(self) -> bool:
        """Whether `table` is only this rank's shard."""
        return self._ranks is not None

    def requires_grad_(self, requires_grad: bool = True) -> Any:
        """With False, freezes the table: it takes no gradients and no new keys.

        A parent module's method of this name does not reach the table.
        """
        self._frozen = not requires_grad
        return super().requires_grad_(requires_grad)

    @uncompiled
    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drops the gradients that wait. A parent module's method of this name does not."""
        self._gradients.clear()
        super().zero_grad(set_to_none)

    def _inserts(self) -> bool:
        if not self.training or self._frozen:
            return False
        return not (self._counts_occurrences and in_backward())

    def _takes_gradients(self) -> bool:
        return self._learns and not self._frozen

    def _check_loop(self) -> None:
        if not torch.is_grad_enabled():
            return
        if self._watch.unstepped:
            self._watch.forward_before_step(self._gradients.waiting)
        elif not self._learns and self._inserts():
            self._watch.forward_without_optimizer()

    def _take(self, gradients: Pass, probe: Probe | None = None) -> None:
        self._gradients.add(gradients, probe)
        self._watch.backward(world_size() if self._may_diverge else 0)
        if not self.training:
            self._watch.backward_in_evaluation(lambda: self.table.contains(gradients.keys).all())

    def __getattr__(self, name: str) -> Any:
        if name == "weight":
            raise AttributeError(_NO_WEIGHT)
        if name == "num_embeddings":
            raise AttributeError("a table has no fixed size; len(module.table) counts its rows")
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "weight":
            raise AttributeError(_NO_WEIGHT)
        if name == "table" and vars(self).get(name, value) is not value:
            raise AttributeError(_OWN_TABLE)
        super().__setattr__(name, value)

    def _device_for(self, keys: torch.device) -> torch.device:
        """Where the results go."""
        return self._device if keys.type == "cpu" else keys

    # A table does not follow `to` or `half`, but its results take the device and the type.
    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        moved = fn(torch.empty(0, dtype=self._dtype, device=self._device))
        self._dtype, self._device = moved.dtype, _real(moved.device)
        return super()._apply(fn, recurse)  # type: ignore[no-untyped-call]

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        if not _tables_handled.get():
            raise RuntimeError(
                f"state_dict() cannot hold '{prefix}table', which may be bigger than memory; "
                "use swt.save(path, model) and swt.load(path, model)"
            )
        super()._save_to_state_dict(destination, prefix, keep_vars)

    def _load_from_state_dict(
        self, state: Any, prefix: str, metadata: Any, strict: bool, missing: list[str], *rest: Any
    ) -> None:
        if not _tables_handled.get():
            missing.append(f"{prefix}table (only swt.load, after swt.save, restores it)")
        super()._load_from_state_dict(state, prefix, metadata, strict, missing, *rest)

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        refuse_copy(self)

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return f"{self.table!r}{padding}{', sharded=True' if self.sharded else ''}"


def table_modules(model: nn.Module) -> list[TableModule]:
    if not isinstance(model, nn.Module):
        raise TypeError(
            f"pass the model itself, not a {type(model).__name__}; put several in an nn.ModuleList"
        )
    return [module for module in model.modules() if isinstance(module, TableModule)]
