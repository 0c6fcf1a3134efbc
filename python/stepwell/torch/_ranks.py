"""The processes that share a table, and what they say to each other."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")


def world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


class Ranks:
    """Each method is collective: all ranks call it, in the same order."""

    def __init__(self, group: dist.ProcessGroup | None) -> None:
        self.group = group
        self.rank, self.count = dist.get_rank(group), dist.get_world_size(group)
        self._on_host = "gloo" in dist.get_backend(group)

    @staticmethod
    def of(sharded: bool | dist.ProcessGroup) -> Ranks | None:
        """None for one process, so that the same program runs with and without a launcher."""
        if sharded is False or (
            sharded is True and not (dist.is_available() and dist.is_initialized())
        ):
            return None
        if sharded is not True and not isinstance(sharded, dist.ProcessGroup):
            raise TypeError(f"sharded must be a bool or a process group, not {sharded!r}")
        ranks = Ranks(None if sharded is True or sharded is dist.group.WORLD else sharded)
        return ranks if ranks.count > 1 else None

    def _placed(self, tensor: Tensor) -> Tensor:
        return tensor.cpu() if self._on_host else tensor.cuda()

    def all_to_all(self, tensor: Tensor, sent: Sequence[int], received: Sequence[int]) -> Tensor:
        """Sends each rank its number of `sent` elements. The result is in host memory."""
        tensor = self._placed(tensor)
        result = tensor.new_empty(sum(received))
        dist.all_to_all_single(result, tensor, list(received), list(sent), self.group)
        return result.cpu()

    def all(self, flag: bool) -> bool:
        least = self._placed(torch.tensor([int(flag)], device="cpu"))
        dist.all_reduce(least, dist.ReduceOp.MIN, self.group)
        return bool(least)

    def gather(self, value: T) -> list[T]:
        values: list[Any] = [None] * self.count
        dist.all_gather_object(values, value, self.group)
        return values

    def agree(self, step: Callable[[], T]) -> list[T]:
        """Every rank's result. If the step fails on any, it raises on all."""
        try:
            mine: tuple[Any, BaseException | None] = (step(), None)
        except BaseException as error:
            self.gather((None, error))
            raise
        outcomes = self.gather(mine)
        for rank, (_, failure) in enumerate(outcomes):
            if failure is not None:
                raise failure from RuntimeError(f"it happened on rank {rank}")
        return [result for result, _ in outcomes]
