"""The optimizers that a table can fuse with its rows. Their state is float32."""

# Annotations here are not postponed: `typing.get_type_hints`, which configuration libraries call,
# would look for their names in the module that a class shows, and that is `stepwell`.
import dataclasses
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from stepwell._advice import advised
from stepwell._native import CData, check, ffi, lib, new_struct

_advised = advised(
    {
        "learning_rate": "it is called lr",
        "params": "the table that is given the optimizer is what it updates",
        "momentum": "a table's optimizers have none but Adam's",
        "weight_decay": "add a penalty on the looked-up rows to the loss, or use FTRL's",
    },
    "pass the learning rate first, without parameters, and the rest by name; the table that is "
    "given the optimizer is what it updates",
)


@dataclass(frozen=True)
class Optimizer:
    """The type of SGD, Adagrad, RowWiseAdagrad, Adam and FTRL. It is not for subclassing.

    An optimizer is only settings, so tables can share one; each keeps the state beside its rows.
    `lr` is the first learning rate. With `maximize`, rows move up their gradients.
    """

    _KIND: ClassVar[int]

    lr: float
    maximize: bool = dataclasses.field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        if type(self) is Optimizer:
            raise TypeError("use one of SGD, Adagrad, RowWiseAdagrad, Adam and FTRL")
        options = ffi.new("sw_table_options *")
        check(lib.sw_table_options_init(options, ffi.sizeof(options[0]), 1))
        options.optimizer = struct = self._to_struct()
        check(lib.sw_table_estimate(options, 0, new_struct("sw_estimate")))  # Checks the ranges.
        # As plain numbers, so that it equals what a table reads back, whatever was passed.
        for name, value in _read_members(type(self), struct).items():
            object.__setattr__(self, name, value)

    def _members(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def _to_struct(self) -> CData:
        struct = ffi.new("sw_optimizer *")
        check(lib.sw_optimizer_init(struct, ffi.sizeof(struct[0]), self._KIND))
        for name, value in self._members().items():
            if not hasattr(value, "__float__"):
                raise TypeError(f"{name} must be a number, not {type(value).__name__}")
            setattr(struct, name, bool(value) if name == "maximize" else float(value))
        return struct


@_advised
@dataclass(frozen=True)
class SGD(Optimizer):
    """As `torch.optim.SGD`, but without momentum or weight decay. It has no state."""

    _KIND = lib.SW_OPTIMIZER_SGD

    lr: float = 1e-3


@_advised
@dataclass(frozen=True)
class Adagrad(Optimizer):
    """As `torch.optim.Adagrad` without weight decay. State is a float32 for each element."""

    _KIND = lib.SW_OPTIMIZER_ADAGRAD

    lr: float = 1e-2
    lr_decay: float = 0.0
    _: dataclasses.KW_ONLY
    initial_accumulator_value: float = 0.0
    eps: float = 1e-10


@_advised
@dataclass(frozen=True)
class RowWiseAdagrad(Optimizer):
    """As FBGEMM's exact row-wise Adagrad, with one float of state for a row.

    That starts at `initial_accumulator_value`, and adds up the mean of each gradient's squares. A
    row moves by `lr` times its gradient, over the sum of the state's root and `eps`.
    """

    _KIND = lib.SW_OPTIMIZER_ROWWISE_ADAGRAD

    lr: float = 1e-2
    _: dataclasses.KW_ONLY
    initial_accumulator_value: float = 0.0
    eps: float = 1e-8


@_advised
@dataclass(frozen=True)
class Adam(Optimizer):
    """As `torch.optim.SparseAdam`. State is two float32 for each element."""

    _KIND = lib.SW_OPTIMIZER_ADAM

    lr: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8

    def _members(self) -> dict[str, Any]:
        members = super()._members()
        if np.shape(self.betas) != (2,):
            raise ValueError(f"betas is {self.betas!r}; use two numbers, such as (0.9, 0.999)")
        members["beta1"], members["beta2"] = members.pop("betas")
        return members


@_advised
@dataclass(frozen=True)
class FTRL(Optimizer):
    """As `keras.optimizers.Ftrl`, with `lr` as its rate. State is two float32 an element."""

    _KIND = lib.SW_OPTIMIZER_FTRL

    lr: float = 1e-3
    _: dataclasses.KW_ONLY
    learning_rate_power: float = -0.5
    initial_accumulator_value: float = 0.1
    l1_regularization_strength: float = 0.0
    l2_regularization_strength: float = 0.0
    l2_shrinkage_regularization_strength: float = 0.0
    beta: float = 0.0


def _read_members(kind: type[Optimizer], struct: CData) -> dict[str, Any]:
    return {
        f.name: (struct.beta1, struct.beta2) if f.name == "betas" else getattr(struct, f.name)
        for f in dataclasses.fields(kind)
    }


def read_optimizer(struct: CData) -> Optimizer | None:
    if struct == ffi.NULL:
        return None
    kind = next(k for k in (SGD, Adagrad, RowWiseAdagrad, Adam, FTRL) if struct.kind == k._KIND)
    return kind(**_read_members(kind, struct))
