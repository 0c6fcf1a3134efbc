"""Which budgets would do for tensors that a context has refused.

The library's own error tells only what the next tensor needs. This tries them all, in contexts of
its own, where tensors of zeros take next to no memory or disk.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

from torch import Tensor

from stepwell import _tensor
from stepwell._context import Context
from stepwell._errors import BudgetError
from stepwell._table import Table
from stepwell.torch._common.devices import setting_of
from stepwell.torch._dense.backing import READ

_MIB = 1 << 20
_HOST, _DISK, _DEVICE = "offload_cpu_size", "offload_disk_size", "device_mem_size"
_MOST_TRIALS, _GROWTH = 200, 1.0625


class Need(NamedTuple):
    role: str
    nbytes: int
    held_in: str | None = None  # The budget that must hold all of it at once, if one must.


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
        for role, nbytes, held_in in needs:
            kept.append(made := _tensor.Tensor.empty(nbytes, "uint8", role=role, context=context))
            if held_in is not None:
                default_stream = (lambda: 0) if held_in == _DEVICE else None
                kept.append(made._pin(0, nbytes, READ, default_stream))
    except BudgetError as error:
        return next((name for name in (_DISK, _DEVICE) if name in str(error)), _HOST)
    return None


def _present_needs(context: Context) -> list[Need]:
    needs = []
    for each in list(context._residents):
        if isinstance(each, Table):
            stats = each.stats()
            # Its index stays in memory, and its log has room to be cleaned in.
            needs += [
                Need("other", stats["index_bytes"], _HOST),
                Need("other", 2 * stats["table_bytes"]),
            ]
        elif isinstance(each, _tensor.Tensor):
            needs.append(Need(each.role, each.nbytes))
    return needs


def advice(context: Context, needs: list[Need]) -> str | None:
    """What to set for these beside the context's present contents, with an eighth to spare."""
    needs = needs + _present_needs(context)
    needs.sort(key=lambda need: (need.role != "parameter", -need.nbytes))
    if needs and needs[0].role == "parameter":
        needs[0] = needs[0]._replace(held_in=_HOST if setting_of(context) is None else _DEVICE)
    total = sum(need.nbytes for need in needs)
    needs.append(Need("activation", total // 8))
    floors = {name: sum(n.nbytes for n in needs if n.held_in == name) for name in (_HOST, _DEVICE)}
    floors[_DISK] = total // 2
    with_table = any(isinstance(each, Table) for each in list(context._residents))

    given = context.settings
    # Unless the block size was set, it follows the budget.
    settings: dict[str, Any] = {**given, "host_mem_block_size": None}
    if _trial(settings).settings["host_mem_block_size"] != given["host_mem_block_size"]:
        settings = dict(given)
    raised: dict[str, int] = {}
    for _ in range(_MOST_TRIALS):
        if (name := _lacking(settings, needs, with_table)) is None:
            sizes = [f"{name} to at least {mib} MiB" for name, mib in sorted(raised.items())]
            return f"set {' and '.join(sizes)}" if sizes else None
        raised[name] = int(max(settings[name] * _GROWTH, floors[name])) // _MIB + 1
        settings[name] = raised[name] * _MIB
    return None
