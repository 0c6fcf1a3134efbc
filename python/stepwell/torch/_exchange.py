"""The all-to-all of one lookup in sharded tables: keys go to their owners, and rows come back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from stepwell._keys import shard_keys
from stepwell.torch._ranks import Ranks

Array = NDArray[Any]


class Exchange:
    """Sends each table's distinct keys to their owners. All tables share each message.

    For table t, `index[t]` leads from each key to its place among the distinct ones, and `asked[t]`
    is the keys that all ranks want of this one, in order of rank.
    """

    def __init__(self, ranks: Ranks, keys: Sequence[NDArray[np.int64]]) -> None:
        self._ranks = ranks
        self.index: list[NDArray[np.int64]] = []
        distinct, self._occurrences, sent = [], [], []
        for own in keys:
            unique, inverse, occurrences = np.unique(own, return_inverse=True, return_counts=True)
            owners = shard_keys(unique, ranks.count).astype(np.uint16)
            order = np.argsort(owners, kind="stable")
            places = np.empty_like(order)
            places[order] = np.arange(order.size)
            self.index.append(places[inverse])
            distinct.append(unique[order])
            self._occurrences.append(occurrences[order])
            sent.append(np.bincount(owners, minlength=ranks.count))
        # By rank, then by table.
        self._sent = np.stack(sent, axis=1)
        each = [len(keys)] * ranks.count
        received = ranks.all_to_all(torch.from_numpy(self._sent.reshape(-1)), each, each)
        self._received = received.numpy().reshape(self._sent.shape)
        self.asked = self.to_owners(distinct)

    def _trade(self, arrays: Sequence[Array], sent: Array, received: Array) -> list[Array]:
        widths = np.array([int(np.prod(array.shape[1:])) for array in arrays])
        sent, received = sent * widths, received * widths
        by_table = [np.split(a.reshape(-1), sent[:-1, t].cumsum()) for t, a in enumerate(arrays)]
        message = np.concatenate(
            [piece for to_rank in zip(*by_table, strict=True) for piece in to_rank]
        )
        answer = self._ranks.all_to_all(
            torch.from_numpy(message), sent.sum(1).tolist(), received.sum(1).tolist()
        )
        pieces = np.split(answer.numpy(), received.reshape(-1)[:-1].cumsum())
        return [
            np.concatenate(pieces[t :: len(arrays)]).reshape(-1, *array.shape[1:])
            for t, array in enumerate(arrays)
        ]

    def to_owners(self, arrays: Sequence[Array]) -> list[Array]:
        """From an item for each of this rank's distinct keys, to one for each key in `asked`."""
        return self._trade(arrays, self._sent, self._received)

    def from_owners(self, arrays: Sequence[Array]) -> list[Array]:
        """The reverse."""
        return self._trade(arrays, self._received, self._sent)

    def occurrences(self) -> list[Array]:
        """How often each key in `asked` occurred on the rank that asked."""
        return self.to_owners(self._occurrences)
