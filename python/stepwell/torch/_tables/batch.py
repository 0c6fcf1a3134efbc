"""One table's share of a forward pass, checked, in host memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stepwell._arrays import integers
from stepwell.torch._common.devices import CPU, fetch, send
from stepwell.torch._common.lending import lend


def host_floats(tensor: Tensor) -> NDArray[np.float32]:
    """It may share the tensor's memory, and is only to be read."""
    return lend(tensor.detach().to(device="cpu", dtype=torch.float32))


def is_jagged(given: object) -> bool:
    """Whether it is TorchRec's JaggedTensor or KeyedJaggedTensor."""
    return hasattr(given, "weights_or_none")


def host_integers(tensor: Tensor, what: str) -> NDArray[np.int64]:
    """A copy, since a loader may fill the tensor again before its gradients are applied."""
    if not isinstance(tensor, Tensor):
        advice = "; pass its values(), or give it to an EmbeddingBagCollection" * is_jagged(tensor)
        advice += "; use torch.from_numpy" * isinstance(tensor, np.ndarray)
        raise TypeError(f"{what} must be a tensor, not {type(tensor).__name__}{advice}")
    if tensor.is_nested:
        raise TypeError(f"{what} cannot be nested here; pass torch.cat({what}.unbind())")
    if tensor.is_floating_point() or tensor.is_complex() or tensor.dtype == torch.bool:
        raise TypeError(f"{what} must be integers, not {tensor.dtype}")
    return integers(lend(fetch([tensor])[0].cpu()), what).copy()


@dataclass(frozen=True)
class Batch:
    """Keys on one axis; and unless `offsets` is None, the bags that they form."""

    keys: NDArray[np.int64]
    offsets: NDArray[np.int64] | None = None
    mode: str = "sum"
    weights: Tensor | None = None

    def bag_count(self) -> int:
        assert self.offsets is not None
        return self.offsets.size

    def lengths(self) -> NDArray[np.int64]:
        assert self.offsets is not None
        return np.diff(self.offsets, append=self.keys.size)

    def without(self, key: int | None) -> Batch:
        """The same bags, less every occurrence of `key`."""
        if key is None or (kept := self.keys != key).all():
            return self
        kept_before = np.concatenate([[0], kept.cumsum()])
        weights = self.weights
        if weights is not None:  # Indexing by a mask would wait for the device.
            weights = weights.index_select(0, send(np.flatnonzero(kept), weights.device))
        return replace(
            self,
            keys=self.keys[kept],
            offsets=None if self.offsets is None else kept_before[self.offsets],
            weights=weights,
        )

    def pool(self, rows: Tensor, index: NDArray[np.int64]) -> Tensor:
        """The result, by PyTorch's own operators, where key i has the row `rows[index[i]]`."""
        picks, flat = send(index, rows.device), rows.flatten(1) if rows.ndim > 1 else rows[:, None]
        if self.offsets is None and rows.is_cpu:
            return rows.index_select(0, picks)
        if self.offsets is None:  # On a GPU, index_select adds gradients up in no fixed order.
            return torch.nn.functional.embedding(picks, flat).reshape(len(picks), *rows.shape[1:])
        weights = None if self.weights is None else send(self.weights, rows.device).to(rows)
        offsets = send(self.offsets, rows.device)
        sums = torch.nn.functional.embedding_bag(
            picks,
            flat,
            offsets,
            mode="sum",
            per_sample_weights=weights,
        )
        if self.mode == "mean":
            sums = sums / send(self.lengths().clip(1), sums.device).to(sums)[:, None]
        return sums.reshape(len(offsets), *rows.shape[1:])


def _check_offsets(offsets: NDArray[np.int64], count: int) -> None:
    if offsets.size == 0 and count == 0:
        return
    if (
        offsets.size == 0
        or offsets[0] != 0
        or offsets[-1] > count
        or (offsets[1:] < offsets[:-1]).any()
    ):
        raise ValueError(
            f"offsets must start at 0, never fall, and stay within the {count} keys; "
            "for bags of given lengths, pass lengths.cumsum(0) - lengths"
        )


def _nested_bags(keys: Tensor, weights: Tensor | None, mode: str) -> Batch:
    bags = keys.unbind()
    if any(bag.ndim != 1 for bag in bags):
        raise ValueError("each part of a nested input must be a bag of keys on one axis")
    starts = torch.tensor([0, *map(len, bags)], device="cpu").cumsum(0)
    if weights is not None:
        if not weights.is_nested or [w.shape for w in weights.unbind()] != [b.shape for b in bags]:
            raise ValueError("per_sample_weights must be nested as the input is")
        weights = torch.cat(weights.unbind())
    return make_bags(torch.cat(bags), starts, weights, mode, True)


def make_bags(
    keys: Tensor, offsets: Tensor | None, weights: Tensor | None, mode: str, has_last_offset: bool
) -> Batch:
    """Takes the arguments of `nn.EmbeddingBag.forward`."""
    if offsets is None and getattr(keys, "is_nested", False):
        return _nested_bags(keys, weights, mode)
    keys, offsets, weights = fetch([keys, offsets, weights])
    flat = host_integers(keys, "input").reshape(-1)
    if weights is not None and not isinstance(weights, Tensor):
        raise TypeError(f"per_sample_weights must be a tensor, not {type(weights).__name__}")
    if weights is not None and weights.shape != keys.shape:
        raise ValueError(
            f"per_sample_weights has the shape {tuple(weights.shape)}; "
            f"give it the input's, {tuple(keys.shape)}"
        )
    weights = None if weights is None else weights.reshape(-1)
    if keys.ndim == 2 and offsets is None:
        return Batch(flat, np.arange(len(keys), dtype=np.int64) * keys.shape[1], mode, weights)
    starts = None if offsets is None else host_integers(offsets, "offsets")
    if keys.ndim != 1 or starts is None or starts.ndim != 1:
        raise ValueError(
            "pass an input of two axes alone, or one of one axis with offsets of one axis"
        )
    _check_offsets(starts, flat.size)
    if not has_last_offset:
        return Batch(flat, starts, mode, weights)
    if starts.size == 0:
        raise ValueError(
            "with include_last_offset, offsets must have one more entry than there are bags"
        )
    end = int(starts[-1])
    return Batch(flat[:end], starts[:-1], mode, None if weights is None else weights[:end])


def join_bags(batches: Sequence[Batch]) -> Batch:
    if len(batches) == 1:
        return batches[0]
    firsts = np.cumsum([0, *(batch.keys.size for batch in batches[:-1])])
    offsets: list[Any] = [
        batch.offsets + first for batch, first in zip(batches, firsts, strict=True)
    ]
    given = [batch.weights for batch in batches if batch.weights is not None]
    weights = None
    if given:
        device = next((each.device for each in given if not each.is_cpu), CPU)
        weights = torch.cat(
            [
                given[0].new_ones(b.keys.size, device=device)
                if b.weights is None
                else send(b.weights, device)
                for b in batches
            ]
        )
    keys = np.concatenate([batch.keys for batch in batches])
    return Batch(keys, np.concatenate(offsets), batches[0].mode, weights)
