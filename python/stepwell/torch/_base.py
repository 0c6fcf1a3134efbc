"""What every module that owns a table does."""

from __future__ import annotations

import contextlib
import contextvars
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch import Tensor, nn

from stepwell._arrays import whole_number
from stepwell._native import refuse_copy
from stepwell._table import Table
from stepwell.torch._gradients import Gradients, Pass
from stepwell.torch._ranks import Ranks, world_size

_tables_handled = contextvars.ContextVar("tables_handled", default=False)


@contextlib.contextmanager
def without_tables() -> Iterator[None]:
    """Lets `state_dict` and `load_state_dict` pass over the tables."""
    token = _tables_handled.set(True)
    try:
        yield
    finally:
        _tables_handled.reset(token)


class TableModule(nn.Module):
    """The table is no parameter: `SparseOptimizer` updates it, and `swt.save` saves it."""

    table: Table

    def __init__(
        self,
        value_shape: int | Sequence[int],
        padding_idx: int | None,
        sharded: bool | dist.ProcessGroup,
        options: dict[str, Any],
    ) -> None:
        super().__init__()
        if padding_idx is not None:
            padding_idx = whole_number(padding_idx, "padding_idx", -(2**63), 2**63 - 1)
        self.padding_idx = padding_idx
        self._ranks = Ranks.of(sharded)
        seed = options.pop("seed", None)
        if seed is None:
            seed = int(torch.randint(2**63 - 1, (), device="cpu"))
        if self._ranks is not None:
            seed = self._ranks.gather(seed)[0]
        self.table = Table(value_shape, seed=seed, **options)
        self._gradients = Gradients(self.table)
        self._learns = self.table.optimizer is not None
        self._frozen = False
        self._counts_occurrences = self.table.permit_filter_value > 1
        self._dtype = torch.float32
        self._warned = False

    @property
    def embedding_dim(self) -> int:
        """The length of a row's last axis."""
        return (1, *self.table.value_shape)[-1]

    @property
    def sharded(self) -> bool:
        """Whether `table` is only this rank's shard."""
        return self._ranks is not None

    def requires_grad_(self, requires_grad: bool = True) -> Any:
        """With False, freezes the table: it takes no gradients and no new keys."""
        self._frozen = not requires_grad
        return super().requires_grad_(requires_grad)

    def _inserts(self) -> bool:
        return self.training and not self._frozen

    def _takes_gradients(self) -> bool:
        return self._learns and not self._frozen

    def _take(self, gradients: Pass, finite: bool) -> None:
        self._gradients.add(gradients, finite)
        if self._ranks is None and not self._warned and world_size() > 1:
            self._warned = True
            warnings.warn(
                f"an unsharded table is training in a group of {world_size()} processes. DDP does not "
                "see it, so EACH RANK'S COPY WILL DIVERGE; make the module with sharded=True",
                RuntimeWarning,
                stacklevel=1,
            )

    # A table does not follow `to` or `half`, but its results take the type.
    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        self._dtype = fn(torch.empty(0, dtype=self._dtype, device="cpu")).dtype
        return super()._apply(fn, recurse)  # type: ignore[no-untyped-call]

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        if not _tables_handled.get():
            raise RuntimeError(
                f"state_dict() cannot hold '{prefix}table', which may be bigger than memory; "
                "use swt.save(path, model) and swt.load(path, model)"
            )
        super()._save_to_state_dict(destination, prefix, keep_vars)  # type: ignore[no-untyped-call]

    def _load_from_state_dict(
        self, state: Any, prefix: str, metadata: Any, strict: bool, missing: list[str], *rest: Any
    ) -> None:
        if not _tables_handled.get():
            missing.append(f"{prefix}table (only swt.load, after swt.save, restores it)")
        super()._load_from_state_dict(state, prefix, metadata, strict, missing, *rest)  # type: ignore[no-untyped-call]

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        refuse_copy(self)

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return f"{self.table!r}{padding}{', sharded=True' if self.sharded else ''}"


def table_modules(model: nn.Module) -> list[TableModule]:
    if not isinstance(model, nn.Module):
        raise TypeError(f"pass the model itself, not a {type(model).__name__}")
    return [module for module in model.modules() if isinstance(module, TableModule)]
