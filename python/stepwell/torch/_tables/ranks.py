"""The processes that share tables, and what they say to each other.

Every conversation opens with a header of one size, in which each rank names its errand. So ranks
that have come apart raise an error together, and never take one kind of message for another.
"""

from __future__ import annotations

import abc
import contextlib
import os
import pickle
import weakref
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any, ClassVar, NoReturn, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray
from torch import Tensor

from stepwell._context import Context, resolve
from stepwell.torch._common.devices import CPU, KINDS, runtime, send

T = TypeVar("T")
Kind = TypeVar("Kind", bound="Ranks")
Array = NDArray[Any]
Parcel = Sequence[Array]
"""Arrays for one rank. They arrive as bytes, without their types and shapes."""


class Errand(IntEnum):
    LOOKUP = 0
    PREFETCH = 1
    BACKWARD = 2
    GATHER = 3
    SETTLE = 4
    FAILURE = 5


_DOING = (
    "a lookup",
    "a prefetch",
    "a backward pass",
    "a new module, a clip or a checkpoint",
    "a step",
)


def is_up() -> bool:
    return dist.is_available() and dist.is_initialized()


def world_size() -> int:
    return dist.get_world_size() if is_up() else 1


def refuse_early_module() -> NoReturn:
    raise RuntimeError(
        "a module with sharded=True was made before its process group, so each process would train "
        "a table of its own; call torch.distributed.init_process_group first"
    )


def _own_device(group: dist.ProcessGroup | None, kind: str, context: object) -> torch.device:
    """The accelerator for this rank's messages. NCCL fails if two ranks use the same.

    It is chosen once, since each thread has a current device of its own. That is 0 until it is set,
    so then the context may know better.
    """
    if bound := getattr(group or dist.group.WORLD, "bound_device_id", None):
        return torch.device(bound)
    index = runtime(torch.device(kind)).current_device()
    if index == 0 and isinstance(context, Context | None):
        with contextlib.suppress(Exception):  # Making the table then fails, on all ranks.
            name, _, number = resolve(context)._device.partition(":")
            index = int(number) if name == KINDS.get(kind) else 0
    return torch.device(kind, index)


def _pack(parcel: Parcel) -> list[Array]:
    """The number of arrays, their sizes, then each of them, at a multiple of 8 bytes."""
    pieces = [np.array([len(parcel), *(array.nbytes for array in parcel)], np.int64).view(np.uint8)]
    for array in parcel:
        pieces += [array.reshape(-1).view(np.uint8), np.zeros(-array.nbytes % 8, np.uint8)]
    return pieces


def _unpack(message: Array) -> Parcel:
    if message.size == 0:
        return []
    words = message.view(np.int64)
    start, arrays = 8 * (1 + int(words[0])), []
    for size in words[1 : 1 + words[0]].tolist():
        arrays.append(message[start : start + size])
        start += size + -size % 8
    return arrays


def _pickled(error: BaseException) -> bytes:
    try:
        data = pickle.dumps(error)
        pickle.loads(data)
    except Exception:
        return pickle.dumps(RuntimeError(repr(error)))
    return data


def _raise_from(rank: int, data: Array) -> NoReturn:
    raise pickle.loads(data.data) from RuntimeError(f"it happened on rank {rank}")


class Ranks(abc.ABC):
    """One for each process group. Its methods are collective: all ranks call them, in one order."""

    _known: ClassVar[weakref.WeakValueDictionary[object, Any]] = weakref.WeakValueDictionary()

    def __init__(self, group: dist.ProcessGroup | None) -> None:
        self.group = group
        self.rank, self.count = dist.get_rank(group), dist.get_world_size(group)
        backends = dict(pair.split(":") for pair in dist.get_backend_config(group).split(","))
        self.takes_host_tensors = "cpu" in backends
        # gloo lists CUDA too, but only copies through the host.
        self._kind = next((k for k in backends if backends[k] != backends.get("cpu")), None)
        self.device = CPU
        self.steps = 0
        self._process = os.getpid()

    @classmethod
    def of(cls: type[Kind], sharded: bool | dist.ProcessGroup, context: object) -> Kind | None:
        """None for one process, so that the same program runs with and without a launcher."""
        if sharded is False:
            return None
        if sharded is True and not is_up():
            if os.environ.get("WORLD_SIZE", "1") not in ("", "1"):
                refuse_early_module()
            return None
        if sharded is not True and not isinstance(sharded, dist.ProcessGroup):
            raise TypeError(
                f"sharded must be a bool or a process group that has this rank, not {sharded!r}"
            )
        group = None if sharded is True or sharded is dist.group.WORLD else sharded
        return None if dist.get_world_size(group) == 1 else cls.of_group(group, context)

    @classmethod
    def of_group(cls: type[Kind], group: dist.ProcessGroup | None, context: object) -> Kind:
        new = cls(group)
        ranks: Kind = cls._known.setdefault((new.group, new.rank, new.count), new)
        # The garbage collector may have kept it from an earlier model on some ranks only.
        ranks.steps = 0
        ranks.takes_host_tensors = new.takes_host_tensors
        ranks.device = CPU if new._kind is None else _own_device(group, new._kind, context)
        return ranks

    @abc.abstractmethod
    def _receive_gradients(self, parcels: Sequence[Parcel]) -> None:
        """Takes what the ranks have sent in a backward pass."""

    def _all_to_all(self, tensor: Tensor, sent: Sequence[int], received: Sequence[int]) -> Tensor:
        result = tensor.new_empty(sum(received))
        dist.all_to_all_single(result, tensor, list(received), list(sent), self.group)
        return result

    def all_to_all(self, array: Array, sent: Sequence[int], received: Sequence[int]) -> Array:
        """Sends each rank its number of `sent` elements. Only within a conversation."""
        tensor = send(array, CPU if self.takes_host_tensors else self.device)
        return self._all_to_all(tensor, sent, received).cpu().numpy()

    def swap_on_device(
        self, pieces: Sequence[Sequence[Tensor]], sizes: Sequence[Sequence[int]]
    ) -> list[Sequence[Tensor]]:
        """Gives each rank its flat pieces, and returns each rank's, which have these sizes.

        They are float32 on `device`. It does not wait for them. Only within a conversation.
        """
        nothing = torch.empty(0, dtype=torch.float32, device=self.device)
        message = torch.cat([nothing, *(piece for own in pieces for piece in own)])
        sent, received = [sum(map(len, own)) for own in pieces], [sum(own) for own in sizes]
        answers = self._all_to_all(message, sent, received).split_with_sizes(received)
        return [answer.split_with_sizes(own) for answer, own in zip(answers, sizes, strict=True)]

    def _carry(self, message: Array, sent: Array, received: Array) -> list[Parcel]:
        answer = self.all_to_all(message, sent.tolist(), received.tolist())
        return [_unpack(piece) for piece in np.split(answer, received.cumsum()[:-1])]

    def trade(self, errand: Errand, parcels: Sequence[Parcel], subject: int = 0) -> list[Parcel]:
        """Gives each rank its parcel, and returns each rank's. All must have the same `subject`.

        A rank whose loss used no sharded table has missed the others' backward pass. It takes its
        gradients here, and then opens its own conversation again, unless it came only for those.
        """
        if os.getpid() != self._process:  # It would wait for threads that the fork has left behind.
            raise RuntimeError(
                "cannot use a sharded table in a forked child, such as a DataLoader's worker; "
                "look the keys up in the training process"
            )
        packed = [_pack(parcel) for parcel in parcels]
        message = np.concatenate([piece for pieces in packed for piece in pieces])
        sent = np.array([sum(piece.size for piece in pieces) for pieces in packed])
        header = np.array([[errand, subject, self.steps, size] for size in sent], np.int64).ravel()
        each = [4] * self.count
        while True:
            errands, subjects, steps, sizes = self.all_to_all(header, each, each).reshape(-1, 4).T
            in_step, backward = (steps == self.steps).all(), errands == Errand.BACKWARD
            if not (in_step and backward.any()):
                break
            if errand == Errand.BACKWARD:
                return self._carry(message, sent, sizes * backward)
            self._receive_gradients(self._carry(message[:0], 0 * sent, sizes * backward))
            if errand == Errand.SETTLE:
                return []

        answers = self._carry(message, sent, sizes)
        alike = in_step and (errands == errand).all() and (subjects == subject).all()
        if alike and errand != Errand.FAILURE:
            return answers
        self.steps = 0
        if errand == Errand.FAILURE:
            return answers
        for rank in np.flatnonzero(errands == Errand.FAILURE).tolist():
            _raise_from(rank, answers[rank][0])
        other = int(((errands != errand) | (subjects != subject) | (steps != header[2])).argmax())
        raise RuntimeError(
            f"the ranks are out of step: rank {self.rank} is at {_DOING[errand]} after {header[2]} "
            f"steps, and rank {other} at {_DOING[errands[other]]} after {steps[other]}. All must "
            "call the same sharded modules in the same order and mode, even with no keys"
        )

    def fail(self, error: BaseException) -> None:
        """Stands in for any conversation, in which the other ranks then raise `error`."""
        self.trade(Errand.FAILURE, [[np.frombuffer(_pickled(error), np.uint8)]] * self.count)

    def gather(self, value: T) -> list[T]:
        parcel = [np.frombuffer(pickle.dumps(value), np.uint8)]
        return [
            pickle.loads(got.data) for (got,) in self.trade(Errand.GATHER, [parcel] * self.count)
        ]

    def agree(self, step: Callable[[], T]) -> list[T]:
        """Every rank's result. If the step fails on any, it raises on all."""
        try:
            result = step()
        except BaseException as error:
            self.fail(error)
            raise
        return self.gather(result)
