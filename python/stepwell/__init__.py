"""Embedding tables and tensors that are bigger than memory.

A `Table` or a `Tensor` lies in memory and on disk, within the budgets of a `Context`, and gives the
same bits as if all of it fitted. `stepwell.torch` has the PyTorch modules.
"""

from stepwell._checkpoint import (
    Checkpoint,
    compact,
    convert,
    load,
    load_mindspore,
    restore,
    save,
    save_mindspore,
    verify,
)
from stepwell._context import Context, get_offload_context, set_offload_context
from stepwell._errors import BudgetError, CorruptError, UnavailableError
from stepwell._io import IO
from stepwell._keys import hash_keys, shard_keys
from stepwell._native import version as _version
from stepwell._optimizers import FTRL, SGD, Adagrad, Adam, Optimizer, RowWiseAdagrad
from stepwell._options import Normal, Uniform, estimate
from stepwell._table import Table
from stepwell._tensor import Tensor

__version__ = _version()

__all__ = [
    "FTRL",
    "IO",
    "SGD",
    "Adagrad",
    "Adam",
    "BudgetError",
    "Checkpoint",
    "Context",
    "CorruptError",
    "Normal",
    "Optimizer",
    "RowWiseAdagrad",
    "Table",
    "Tensor",
    "UnavailableError",
    "Uniform",
    "compact",
    "convert",
    "estimate",
    "get_offload_context",
    "hash_keys",
    "load",
    "load_mindspore",
    "restore",
    "save",
    "save_mindspore",
    "set_offload_context",
    "shard_keys",
    "verify",
]

# So that they print and pickle under names that every release has.
for _name in __all__:
    globals()[_name].__module__ = __name__
