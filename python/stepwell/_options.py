"""A table's options, on their way to C."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from stepwell._advice import advised
from stepwell._arrays import float_pointer, floats, whole_number
from stepwell._context import SETTINGS
from stepwell._native import CData, check, ffi, lib, new_struct, read_struct
from stepwell._optimizers import Optimizer


@dataclass(frozen=True)
class Normal:
    """First values from a normal distribution of that `mean` and deviation `std`.

    They depend only on the seed and the key.
    """

    mean: float = 0.0
    std: float = 0.01


@dataclass(frozen=True)
class Uniform:
    """First values from `low` up to `high`. They depend only on the seed and the key."""

    low: float = 0.0
    high: float = 1.0


DefaultValue: TypeAlias = "str | float | Normal | Uniform | ArrayLike"

_NAMED_DEFAULTS: dict[str, Normal | float] = {"normal": Normal(), "zeros": 0.0, "ones": 1.0}
_KEY_DTYPES = {"int64": lib.SW_INT64, "int32": lib.SW_INT32}
_VALUE_DTYPES = {"float32": lib.SW_FLOAT32, "float16": lib.SW_FLOAT16, "bfloat16": lib.SW_BFLOAT16}
_MISSING_VALUES = {"default": lib.SW_MISSING_DEFAULT, "zeros": lib.SW_MISSING_ZEROS}

ONLY_DIM = "pass the row's length alone, without num_embeddings, and the options by name"
NO_OPTIONS = {
    "num_embeddings": "a table takes any int64 as a key, and grows",
    "lr": "pass optimizer=stepwell.Adagrad(lr=...), or another optimizer",
    "ttl": "evict_filter_value is the age, in updates, past which a row expires",
    **dict.fromkeys(
        ("capacity", "max_capacity", "max_rows"),
        "a table has no cap on its rows; it grows until its context's budgets are spent, and "
        "evict_filter_value makes old rows expire",
    ),
    **dict.fromkeys(SETTINGS, "it is a setting, for context=stepwell.Context(...)"),
}


def choose(choices: dict[str, Any], given: object, what: str) -> Any:
    if not isinstance(given, str) or given not in choices:
        raise ValueError(f"{what} is {given!r}; use {' or '.join(map(repr, choices))}")
    return choices[given]


def _dtype_name(given: object) -> str:
    """Takes NumPy's types and PyTorch's too."""
    if isinstance(given, type):
        return np.dtype(given).name
    return str(given).removeprefix("torch.")


def _shape(given: int | Sequence[int]) -> tuple[int, ...]:
    lengths = np.asarray(given, dtype=object).tolist() if np.ndim(given) == 1 else [given]
    if len(lengths) > lib.SW_MAX_VALUE_RANK:
        raise ValueError(
            f"value_shape has {len(lengths)} axes; use at most {lib.SW_MAX_VALUE_RANK}"
        )
    return tuple(whole_number(length, "a length in value_shape", 1, 2**26) for length in lengths)


@advised(NO_OPTIONS, ONLY_DIM)
class Options:
    """A filled `sw_table_options`, with what it points to."""

    def __init__(
        self,
        value_shape: int | Sequence[int],
        *,
        key_dtype: DTypeLike = "int64",
        value_dtype: DTypeLike = "float32",
        default_value: DefaultValue = "normal",
        missing_value: str = "default",
        permit_filter_value: int = 1,
        evict_filter_value: int | None = None,
        optimizer: Optimizer | None = None,
        seed: int = 0,
    ) -> None:
        self.struct = struct = ffi.new("sw_table_options *")
        check(lib.sw_table_options_init(struct, ffi.sizeof(struct[0]), 1))
        shape = _shape(value_shape)
        struct.value_rank, struct.value_shape = len(shape), shape
        struct.key_dtype = choose(_KEY_DTYPES, _dtype_name(key_dtype), "key_dtype")
        struct.value_dtype = choose(_VALUE_DTYPES, _dtype_name(value_dtype), "value_dtype")
        struct.missing_value = choose(_MISSING_VALUES, missing_value, "missing_value")
        most = lib.SW_MAX_FILTER_VALUE
        struct.permit_filter_value = whole_number(
            permit_filter_value, "permit_filter_value", 1, most
        )
        # MindSpore spells "never" as the largest int64.
        if evict_filter_value is not None and evict_filter_value != 2**63 - 1:
            struct.evict_filter_value = whole_number(
                evict_filter_value, "evict_filter_value", 1, most
            )
        struct.seed = whole_number(seed, "seed", -(2**63)) % 2**64
        self._set_default_value(default_value, shape)
        if isinstance(optimizer, Optimizer):
            struct.optimizer = self._optimizer = optimizer._to_struct()
        elif optimizer is not None:
            raise TypeError(
                f"optimizer must be such as stepwell.Adagrad(lr=0.05), not {optimizer!r}"
            )

    def _set_default_value(self, given: DefaultValue, shape: tuple[int, ...]) -> None:
        struct = self.struct
        if isinstance(given, str):
            given = choose(_NAMED_DEFAULTS, given, "default_value")
        if isinstance(given, Normal):
            struct.default_mean, struct.default_std = given.mean, given.std
        elif isinstance(given, Uniform):
            struct.default_value = lib.SW_DEFAULT_UNIFORM
            struct.default_low, struct.default_high = given.low, given.high
        elif np.asarray(given).ndim == 0:
            struct.default_value = lib.SW_DEFAULT_CONSTANT
            floats(given, (), "default_value")  # Checks its type.
            struct.default_constant = float(np.asarray(given))
        else:
            struct.default_value = lib.SW_DEFAULT_ROW
            self._row: CData = float_pointer(floats(given, shape, "default_value"))
            struct.default_row = self._row


def read_default_value(struct: CData, shape: tuple[int, ...]) -> DefaultValue:
    if struct.default_value == lib.SW_DEFAULT_NORMAL:
        return Normal(struct.default_mean, struct.default_std)
    if struct.default_value == lib.SW_DEFAULT_UNIFORM:
        return Uniform(struct.default_low, struct.default_high)
    if struct.default_value == lib.SW_DEFAULT_CONSTANT:
        return float(struct.default_constant)
    return np.array(ffi.unpack(struct.default_row, math.prod(shape)), np.float32).reshape(shape)


def estimate(keys: int, value_shape: int | Sequence[int], **options: Any) -> dict[str, int]:
    """What a table of `keys` rows needs, given `Table`'s `value_shape` and options.

    `least_host_bytes` is the least host budget, and `least_disk_bytes` a disk budget that is enough
    beside it. Under `memory_only_bytes` no row leaves memory. `total_bytes` is the rows, their
    optimizer state and the index. A `context` makes no difference.
    """
    options.pop("context", None)
    wanted, result = Options(value_shape, **options), new_struct("sw_estimate")
    check(lib.sw_table_estimate(wanted.struct, whole_number(keys, "keys"), result))
    return read_struct(result)
