"""What each of PyTorch's operators needs of an offloaded argument, read once from its schema."""

from __future__ import annotations

import enum
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

_C: Any = torch._C


class Kind(enum.Enum):
    VALUES = enum.auto()
    VIEW = enum.auto()  # It gives another look at the same bytes.
    SHAPE = enum.auto()  # It looks at no value.
    LIKE = enum.auto()  # It makes a tensor of the same type and device, and perhaps shape.
    COPY = enum.auto()  # It may take values to another device.
    COMPOSITE = enum.auto()  # It is made of others, which may be views.
    LISTS = enum.auto()  # It does the same for each item of its lists.
    COLLECTIVE = enum.auto()  # It may go on after it has returned.
    REFUSED = enum.auto()


@dataclass(frozen=True)
class Operator:
    kind: Kind
    # The positions and names of the arguments that it changes.
    written: frozenset[int | str]


_BY_NAME = {
    # Their schemas do not say that they are views.
    **dict.fromkeys(["_unsafe_view", "unsafe_split", "unsafe_split_with_sizes"], Kind.VIEW),
    **dict.fromkeys(
        [
            *(f"{fill}_like" for fill in ("empty", "zeros", "ones", "full", "rand", "randn")),
            *(f"new_{fill}" for fill in ("empty", "empty_strided", "zeros", "ones", "full")),
        ],
        Kind.LIKE,
    ),
    **dict.fromkeys(["is_same_size", "is_set_to"], Kind.SHAPE),
    **dict.fromkeys(["copy_", "_to_copy"], Kind.COPY),
    # Composite, but never a view, and quicker in one piece.
    "linear": Kind.VALUES,
    "_amp_foreach_non_finite_check_and_unscale_": Kind.LISTS,
    **dict.fromkeys(["set_", "resize_", "resize_as_"], Kind.REFUSED),
}
_FUSED_OPTIMIZERS = ("_fused_adam", "_fused_sgd", "_fused_adagrad")
# Their schemas do not say that they change these.
_ALSO_WRITTEN = dict.fromkeys(
    ["native_batch_norm", "cudnn_batch_norm", "batch_norm_update_stats"],
    ("running_mean", "running_var"),
)


def _is_composite(op: Any, device_type: str) -> bool:
    """Some, such as RMS norm, have their own kernel on one device, which rounds differently."""

    def has(key: str) -> bool:
        return bool(_C._dispatch_has_kernel_for_dispatch_key(op.name(), key))

    is_replaced = has(_C._dispatch_key_for_device(device_type)) and not op.is_view
    return has("CompositeImplicitAutograd") and not is_replaced


def _has_out(op: Any) -> bool:
    return any(argument.is_out for argument in op._schema.arguments)


def _kind(op: Any, device_type: str) -> Kind:
    name = op.overloadpacket.__name__
    if op.namespace == "aten" and name in _BY_NAME:
        kind = _BY_NAME[name]
        return Kind.VALUES if kind in (Kind.LIKE, Kind.COPY) and _has_out(op) else kind
    if _is_composite(op, device_type):
        return Kind.COMPOSITE
    if op.namespace != "aten":
        return Kind.COLLECTIVE if op.namespace == "c10d" else Kind.VALUES
    if op.is_view:
        return Kind.VIEW
    if torch.Tag.inplace_view in op.tags:
        return Kind.SHAPE
    return Kind.LISTS if name.startswith(("_foreach_", *_FUSED_OPTIMIZERS)) else Kind.VALUES


@functools.cache
def describe(op: Any, device_type: str) -> Operator:
    written: set[int | str] = set()
    also = _ALSO_WRITTEN.get(op.overloadpacket.__name__, ())
    for position, argument in enumerate(op._schema.arguments):
        declared = argument.alias_info and argument.alias_info.is_write
        if declared or argument.name in also:
            written |= {position, argument.name}
    return Operator(_kind(op, device_type), frozenset(written))


def split_lists(
    op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Iterator[tuple[list[Any], dict[str, Any]]]:
    """A list operator's arguments, for one item at a time."""
    names = [argument.name for argument in op._schema.arguments]

    def item(name: str, value: Any, index: int) -> Any:
        each = isinstance(value, (list, tuple)) or (name == "scalars" and isinstance(value, Tensor))
        return value[index : index + 1] if each else value

    for index in range(max(len(value) for value in args if isinstance(value, (list, tuple)))):
        yield (
            [item(name, value, index) for name, value in zip(names, args, strict=False)],
            {name: item(name, value, index) for name, value in kwargs.items()},
        )
