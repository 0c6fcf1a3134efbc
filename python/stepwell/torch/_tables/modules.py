"""Stand-ins for `nn.Embedding` and `nn.EmbeddingBag` that take any int64 as a key."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from stepwell._advice import advised
from stepwell._arrays import integers
from stepwell._batches import POOL_MODES
from stepwell._keys import shard_keys
from stepwell._options import ONLY_DIM, choose
from stepwell.torch._common.compiling import refuse_tracing, uncompiled
from stepwell.torch._common.devices import send
from stepwell.torch._tables.base import NOT_TAKEN, TableModule
from stepwell.torch._tables.batch import Batch, host_floats, host_integers, make_bags
from stepwell.torch._tables.exchange import failing_together
from stepwell.torch._tables.lookup import look_up, prefetch_keys

Self = TypeVar("Self", bound="_Lookup")

Rows = Tensor | NDArray[Any]

_IMPORT_ROWS = 2**16


def _any_integers(given: Tensor | ArrayLike, what: str) -> NDArray[np.int64]:
    return host_integers(given, what) if isinstance(given, Tensor) else integers(given, what)


def _is_packed_jagged(given: Any) -> bool:
    """Whether it is a nested tensor whose values are its sequences, end to end."""
    is_nested = getattr(given, "layout", None) == torch.jagged
    return is_nested and given.ndim == 2 and given.lengths() is None


def _is_frozen(freeze: bool | None, optimizer: object) -> bool:
    if freeze is None and optimizer is not None:
        warnings.warn(
            "from_pretrained freezes the table, so its optimizer will do nothing. Pass "
            "freeze=False to train it, or freeze=True if it is to be frozen for now",
            RuntimeWarning,
            stacklevel=3,
        )
    frozen = freeze is None or bool(freeze)
    if not frozen and optimizer is None:
        raise ValueError("freeze=False needs an optimizer, such as stepwell.Adagrad(lr=0.05)")
    return frozen


class _Lookup(TableModule):
    def _import_piece(self, keys: NDArray[np.int64], rows: NDArray[Any]) -> None:
        own = keys != self.padding_idx
        if self._ranks is not None:
            own &= shard_keys(keys, self._ranks.count) == self._ranks.rank
        self.table.import_data(*((keys, rows) if own.all() else (keys[own], rows[own])))

    def _import(self, keys: NDArray[np.int64], rows: Rows) -> None:
        """Converts a piece at a time, since `rows` may map a file that is bigger than memory."""
        for first in range(0, len(keys), _IMPORT_ROWS):
            piece = rows[first : first + _IMPORT_ROWS]
            on_host = host_floats(piece) if isinstance(piece, Tensor) else piece
            self._import_piece(keys[first : first + _IMPORT_ROWS], on_host)

    @classmethod
    def from_pretrained(
        cls: type[Self],
        embeddings: Tensor | ArrayLike,
        freeze: bool | None = None,
        *,
        keys: Tensor | ArrayLike | None = None,
        **options: Any,
    ) -> Self:
        """A module whose table has these rows, under `keys` or else under 0, 1, 2 and so on.

        `embeddings` is a tensor or an array, which may map a file. As in PyTorch, the module takes
        no gradients and no new keys unless `freeze` is False, and then it needs an `optimizer`.
        `options` are the class's other arguments.
        """
        rows = embeddings if isinstance(embeddings, Tensor) else np.asarray(embeddings)
        if rows.ndim < 2:
            raise ValueError(f"embeddings has the shape {(*rows.shape,)}; pass a row for each key")
        frozen = _is_frozen(freeze, options.get("optimizer"))
        ids = np.arange(len(rows)) if keys is None else _any_integers(keys, "keys")
        if ids.shape != rows.shape[:1]:
            raise ValueError(
                f"keys has the shape {ids.shape}; pass one for each of the {len(rows)} rows"
            )
        module = cls(rows.shape[1:], **options)
        if module._ranks is None:
            module._import(ids, rows)
        else:
            module._ranks.agree(lambda: module._import(ids, rows))
        if isinstance(embeddings, Tensor):
            module.to(embeddings.device)
            if embeddings.is_floating_point():
                module.to(embeddings.dtype)
        if frozen:
            module.requires_grad_(False)
        return module

    @uncompiled
    def prefetch(self, input: Tensor | ArrayLike) -> None:
        """Starts to read the rows of a later call's keys. With shards, all ranks must call it."""
        with failing_together([self]):
            if isinstance(input, Tensor) and input.is_nested:
                input = torch.cat(input.unbind())
            keys = _any_integers(input, "input").reshape(-1)
        prefetch_keys([self], [Batch(keys).without(self.padding_idx).keys])


@advised(NOT_TAKEN, ONLY_DIM)
class Embedding(_Lookup):
    """A row for each key, made when training first meets it. In `eval()` nothing is inserted.

    `table` is its `stepwell.Table`.

    Args:
        embedding_dim: A row's length, or its shape.
        padding_idx: A key that is never inserted or updated. It reads as zeros, or as the row that
            `from_pretrained` was given for it.
        sharded: True or a process group, to spread the table over its ranks.
        **options: Those of `stepwell.Table`. By default the seed comes from PyTorch's generator.
    """

    def __init__(
        self,
        embedding_dim: int | Sequence[int],
        *,
        padding_idx: int | None = None,
        sharded: bool | dist.ProcessGroup = False,
        **options: Any,
    ) -> None:
        super().__init__(embedding_dim, padding_idx, sharded, options)
        # Not in the table, where it could expire or be on another rank.
        self._padding_row = torch.zeros(self.table.value_shape, dtype=torch.float32, device="cpu")

    def _import_piece(self, keys: NDArray[np.int64], rows: NDArray[Any]) -> None:
        super()._import_piece(keys, rows)
        if self.padding_idx is not None and (keys == self.padding_idx).any():
            row = rows[keys == self.padding_idx][-1]
            self._padding_row = torch.from_numpy(np.array(row, np.float32))

    def get_extra_state(self) -> Tensor | None:
        """The padding key's row, unless it is zeros."""
        return self._padding_row if self._padding_row.any() else None

    def set_extra_state(self, state: Tensor | None) -> None:
        """Takes what `get_extra_state` gave."""
        self._padding_row = torch.zeros_like(self._padding_row) if state is None else state

    @uncompiled
    def forward(self, input: Tensor) -> Tensor:
        """The keys' rows, on their device; or for keys on the CPU, where the module was moved.

        A nested tensor of the jagged layout gives another, with the same offsets.
        """
        refuse_tracing()
        if _is_packed_jagged(input):
            rows = Embedding.forward(self, input.values())
            offsets = send(input.offsets(), rows.device)  # type: ignore[attr-defined]
            return torch.nested.nested_tensor_from_jagged(rows, offsets)
        with failing_together([self]):
            whole = Batch(host_integers(input, "input").reshape(-1))
        batch = whole.without(self.padding_idx)
        (rows,) = look_up([self], [batch], input.device)
        if batch is not whole:
            kept = send(np.flatnonzero(whole.keys != self.padding_idx), rows.device)
            padding = send(self._padding_row, rows.device).to(rows)
            rows = padding.expand(whole.keys.size, *rows.shape[1:]).index_copy(0, kept, rows)
        return rows.reshape(input.shape + rows.shape[1:])


@advised(NOT_TAKEN, ONLY_DIM)
class EmbeddingBag(_Lookup):
    """The sum or mean of each bag's rows, with no copy of the rows themselves.

    `table` is its `stepwell.Table`.

    Args:
        embedding_dim: A row's length, or its shape.
        mode: "sum" or "mean".
        include_last_offset: Whether `offsets` ends with the end of the last bag.
        padding_idx: A key that counts for nothing, in a mean too.
        sharded: True or a process group, to spread the table over its ranks.
        **options: Those of `stepwell.Table`. By default the seed comes from PyTorch's generator.
    """

    mode: str
    include_last_offset: bool

    def __init__(
        self,
        embedding_dim: int | Sequence[int],
        *,
        mode: str = "mean",
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        sharded: bool | dist.ProcessGroup = False,
        **options: Any,
    ) -> None:
        choose(POOL_MODES, mode, "mode")
        super().__init__(embedding_dim, padding_idx, sharded, options)
        self.mode = mode
        self.include_last_offset = include_last_offset

    @uncompiled
    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        """As `nn.EmbeddingBag.forward`. An empty bag gives zeros."""
        refuse_tracing()
        with failing_together([self]):
            batch = make_bags(
                input, offsets, per_sample_weights, self.mode, self.include_last_offset
            )
        return look_up([self], [batch.without(self.padding_idx)], input.device)[0]

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"
