"""Running an operator on ordinary tensors over its offloaded arguments' acquired bytes."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from stepwell.torch._common.devices import CPU
from stepwell.torch._dense.access import OffloadedBase, backing, is_run_of_bytes, plain, start_of
from stepwell.torch._dense.backing import NO_ROOM, READ, WRITE
from stepwell.torch._dense.operator_shortcuts import copy_bytes


def _unwrapped(value: Any, access: int) -> Any:
    if isinstance(value, OffloadedBase):
        return plain(value, access)
    return [_unwrapped(item, access) for item in value] if type(value) is list else value


def _open_to_change(value: Any, copies: list[tuple[Tensor, Tensor]]) -> Any:
    """Where there is no room, the operator changes a copy, which is noted in `copies`."""
    if type(value) is list:
        return [_open_to_change(item, copies) for item in value]
    try:
        return _unwrapped(value, WRITE)
    except NO_ROOM:
        if not is_run_of_bytes(value):
            raise
    flat = backing(value).copy_out(start_of(value), value.nbytes, value.device)
    copies.append((value, flat.view(value.dtype).view(value.shape)))
    return copies[-1][1]


def run(op: Any, written: frozenset[int | str], args: Any, kwargs: dict[str, Any]) -> Any:
    if not written:
        return op(
            *[_unwrapped(value, READ) for value in args],
            **{name: _unwrapped(value, READ) for name, value in kwargs.items()},
        )
    given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
    # What is changed gets its room first, since what is only read can do without.
    copies: list[tuple[Tensor, Tensor]] = []
    opened = {key: _open_to_change(given[key], copies) for key in given if key in written}
    changed = {id(value): given[key] for key, value in opened.items()}
    opened |= {key: _unwrapped(given[key], READ) for key in given if key not in written}
    result = op(*[opened[i] for i in range(len(args))], **{name: opened[name] for name in kwargs})
    for key, value in opened.items():
        if (
            key in written
            and isinstance(given[key], OffloadedBase)
            and value.shape != given[key].shape
        ):
            raise RuntimeError(
                f"{op.overloadpacket.__name__} cannot resize an offloaded tensor; give it one of "
                f"the shape {tuple(value.shape)}"
            )
    for target, values in copies:
        copy_bytes(target, values)
    if type(result) is tuple:
        return tuple(changed.get(id(item), item) for item in result)
    return changed.get(id(result), result)


def run_copy(op: Any, written: frozenset[int | str], args: Any, kwargs: dict[str, Any]) -> Any:
    """`copy_` and `_to_copy`. Values need not come to the device in order to go to the host."""
    place = int(op is torch.ops.aten.copy_.default)
    source, goal = args[place], args[0].device if place else kwargs.get("device")
    if isinstance(source, OffloadedBase) and goal == CPU:
        args = (*args[:place], plain(source, READ, CPU), *args[place + 1 :])
    return run(op, written, args, kwargs)


def _copied(value: Any, copies: list[tuple[Tensor, Tensor]]) -> Any:
    if isinstance(value, OffloadedBase):
        copies.append((value, plain(value).clone()))
        return copies[-1][1]
    return [_copied(item, copies) for item in value] if type(value) is list else value


def run_collective(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """It works on copies, since its handle keeps its tensors for as long as the caller likes.

    Its first argument takes the results, which are waited for. With NCCL, only the stream waits.
    """
    name = op.overloadpacket.__name__
    if name.startswith("recv"):  # A wait could keep the sender from ever sending.
        return op(_unwrapped(args[0], WRITE), *args[1:], **kwargs)
    results: list[tuple[Tensor, Tensor]] = []
    returned = op(_copied(args[0], results), *_copied(list(args[1:]), []), **kwargs)
    if results and returned is not None and name != "send":
        boxed = returned[-1] if type(returned) is tuple else returned
        # There is none if NCCL has queued it on the current stream.
        if (work := torch.distributed.Work.unbox(boxed)) is not None:
            work.wait()
        for target, values in results:
            if not copy_bytes(target, values):
                plain(target, WRITE).copy_(values)
    return returned
