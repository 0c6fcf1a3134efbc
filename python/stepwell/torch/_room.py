"""Which budgets would do for tensors that a context has refused.

The library's own error tells only what the next tensor needs. This tries them all, in contexts of
its own, where tensors of zeros take next to no memory or disk.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

from torch import Tensor

from stepwell import _tensor
from stepwell._context import Context
from stepwell._errors import BudgetError
from stepwell._table import Table
from stepwell.torch._backing import READ

_MIB = 1 << 20
_HOST, _DISK = "offload_cpu_size", "offload_disk_size"
_MOST_TRIALS = 200


class Need(NamedTuple):
    role: str
    nbytes: int


def state_needs(parameter: Tensor) -> list[Need]:
    """AdamW's two moments, and for 16 bits a master copy."""
    return [Need("optimizer_state", 4 * parameter.numel())] * (2 + (parameter.itemsize == 2))


def training_needs(parameters: Iterable[Tensor]) -> list[Need]:
    needs = []
    for parameter in parameters:
        needs.append(Need("parameter", parameter.nbytes))
        if parameter.requires_grad:
            needs += [Need("gradient", parameter.nbytes), *state_needs(parameter)]
    return needs


def _trial(settings: dict[str, Any]) -> Context:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return Context(**settings)


def _lacking(settings: dict[str, Any], needs: list[Need], with_table: bool) -> str | None:
    """The setting that is too small, if one is."""
    try:
        context = _trial(settings)
        kept: list[object] = [Table(1, context=context)] if with_table else []
        for index, (role, nbytes) in enumerate(needs):
            kept.append(made := _tensor.Tensor.empty(nbytes, "uint8", role=role, context=context))
            if index == 0 and role == "parameter":
                kept.append(made._pin(0, nbytes, READ))
    except BudgetError as error:
        return _DISK if _DISK in str(error) else _HOST
    return None


def _whole_mib(size: float) -> int:
    return math.ceil(size / _MIB) * _MIB


def advice(context: Context, needs: list[Need]) -> str | None:
    """What to set for these beside the context's present contents, with an eighth to spare."""
    residents = list(context._residents)
    tables = [each.stats() for each in residents if isinstance(each, Table)]
    needs = needs + [Need(t.role, t.nbytes) for t in residents if isinstance(t, _tensor.Tensor)]
    # The largest parameter goes first, and is held in memory throughout.
    needs.sort(key=lambda need: (need.role != "parameter", -need.nbytes))
    needs.append(Need("activation", sum(need.nbytes for need in needs) // 8))

    given = context.settings
    settings = {**given, "host_mem_block_size": None}
    if _trial(settings).settings["host_mem_block_size"] != given["host_mem_block_size"]:
        settings = dict(given)
    total = sum(need.nbytes for need in needs)
    floors = {_HOST: needs[0].nbytes if needs[0].role == "parameter" else 0, _DISK: total // 2}
    taken = {
        _HOST: sum(table["index_bytes"] for table in tables) / given["cpu_ratio"],
        _DISK: sum(table["table_bytes"] for table in tables),
    }
    for name, size in taken.items():
        settings[name] = max(int(given[name] - size), min(given[name], _MIB))
    raised = set()
    for _ in range(_MOST_TRIALS):
        if (lacking := _lacking(settings, needs, bool(tables))) is None:
            break
        settings[lacking] = _whole_mib(max(settings[lacking] * 1.0625 + 1, floors[lacking]))
        raised.add(lacking)
    if lacking is not None or not raised:
        return None
    sizes = {name: _whole_mib(settings[name] + taken[name]) // _MIB for name in sorted(raised)}
    return "set " + " and ".join(f"{name} to at least {mib} MiB" for name, mib in sizes.items())
