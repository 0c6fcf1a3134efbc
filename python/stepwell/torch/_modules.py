"""Stand-ins for `nn.Embedding` and `nn.EmbeddingBag` that take any int64 as a key."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from stepwell._keys import shard_keys
from stepwell._options import choose
from stepwell._table import POOL_MODES
from stepwell.torch._base import TableModule
from stepwell.torch._batch import Batch, host_floats, host_integers, make_bags
from stepwell.torch._lookup import look_up, prefetch_keys

Self = TypeVar("Self", bound="_Lookup")


class _Lookup(TableModule):
    def __init__(
        self,
        embedding_dim: int | Sequence[int],
        *,
        padding_idx: int | None = None,
        sharded: bool | dist.ProcessGroup = False,
        **options: Any,
    ) -> None:
        super().__init__(embedding_dim, padding_idx, sharded, options)

    @classmethod
    def from_pretrained(
        cls: type[Self],
        embeddings: Tensor,
        freeze: bool = True,
        *,
        keys: Tensor | None = None,
        **options: Any,
    ) -> Self:
        """A module whose table has these rows, under `keys` or else under 0, 1, 2 and so on.

        With `freeze` it takes no gradients and no new keys; without, it needs an `optimizer`.
        """
        rows = host_floats(torch.as_tensor(embeddings))
        if rows.ndim < 2:
            raise ValueError(f"embeddings has the shape {rows.shape}; pass a row for each key")
        if not freeze and options.get("optimizer") is None:
            raise ValueError(
                "a table that is not frozen needs an optimizer, such as stepwell.Adagrad()"
            )
        ids = np.arange(len(rows)) if keys is None else host_integers(torch.as_tensor(keys), "keys")
        if ids.shape != rows.shape[:1]:
            raise ValueError(
                f"keys has the shape {ids.shape}; pass one for each of the {len(rows)} rows"
            )
        module = cls(rows.shape[1:], **options)
        if module._ranks is not None:
            own = shard_keys(ids, module._ranks.count) == module._ranks.rank
            ids, rows = ids[own], rows[own]
        module.table.import_data(ids, rows)
        module.requires_grad_(not freeze)
        return module

    def prefetch(self, input: Tensor) -> None:
        """Starts to read the rows of a later call's keys. With shards, all ranks must call it."""
        keys = host_integers(torch.as_tensor(input), "input").reshape(-1)
        prefetch_keys([self], [Batch(keys).without(self.padding_idx).keys])


class Embedding(_Lookup):
    """A row for each key, made when training first meets it. In `eval()` nothing is inserted.

    Args:
        embedding_dim: A row's length, or its shape.
        padding_idx: A key that reads as zeros, and is never inserted or updated.
        sharded: True or a process group, to spread the table over its ranks.
        **options: Those of `stepwell.Table`. By default the seed comes from PyTorch's generator.
    """

    @torch.compiler.disable
    def forward(self, input: Tensor) -> Tensor:
        """The keys' rows, on their device."""
        whole = Batch(host_integers(input, "input").reshape(-1))
        batch = whole.without(self.padding_idx)
        (rows,) = look_up([self], [batch], input.device)
        if batch is not whole:
            kept = torch.from_numpy(np.flatnonzero(whole.keys != self.padding_idx)).to(rows.device)
            rows = rows.new_zeros(whole.keys.size, *rows.shape[1:]).index_copy(0, kept, rows)
        return rows.reshape(input.shape + rows.shape[1:])


class EmbeddingBag(_Lookup):
    """The sum or mean of each bag's rows, with no copy of the rows themselves.

    Args:
        embedding_dim: A row's length, or its shape.
        mode: "sum" or "mean".
        include_last_offset: Whether `offsets` ends with the end of the last bag.
        padding_idx: A key that counts for nothing, in a mean too.
        sharded: True or a process group, to spread the table over its ranks.
        **options: Those of `stepwell.Table`. By default the seed comes from PyTorch's generator.
    """

    def __init__(
        self,
        embedding_dim: int | Sequence[int],
        mode: str = "mean",
        *,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        sharded: bool | dist.ProcessGroup = False,
        **options: Any,
    ) -> None:
        choose(POOL_MODES, mode, "mode")
        super().__init__(embedding_dim, padding_idx=padding_idx, sharded=sharded, **options)
        self.mode = mode
        self.include_last_offset = include_last_offset

    @torch.compiler.disable
    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        """As `nn.EmbeddingBag.forward`. An empty bag gives zeros."""
        batch = make_bags(input, offsets, per_sample_weights, self.mode, self.include_last_offset)
        return look_up([self], [batch.without(self.padding_idx)], input.device)[0]

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"
