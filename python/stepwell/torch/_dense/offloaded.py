"""A PyTorch tensor whose bytes are a Stepwell tensor's, and are in memory only while it is used.

Its storage has no memory, and raises an error if asked for some. The storage carries the backing,
so PyTorch's own code makes the views and knows the aliases. Any other operator runs on ordinary
tensors over the acquired bytes, which are released when those die.
"""

from __future__ import annotations

import copy
import sys
from collections import OrderedDict
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch._C import DispatchKey

from stepwell import _tensor
from stepwell._context import Context
from stepwell.torch._common.compiling import uncompiled
from stepwell.torch._common.devices import CPU
from stepwell.torch._dense.access import OffloadedBase, backing, context_of, is_whole, plain
from stepwell.torch._dense.backing import READ, Backing
from stepwell.torch._dense.checks import check_offloadable, check_version
from stepwell.torch._dense.device_memory import check_device
from stepwell.torch._dense.gradient_hooks import offload_gradients
from stepwell.torch._dense.operator_kinds import Kind, describe, split_lists
from stepwell.torch._dense.operator_on_shapes import make_like, run_on_shape
from stepwell.torch._dense.operator_on_values import run, run_collective, run_copy
from stepwell.torch._dense.operator_shortcuts import SHORTCUTS, copy_bytes
from stepwell.torch._dense.overruns import note_pickled

_C: Any = torch._C
_rebuilding: Any = torch._utils
_aten = torch.ops.aten

_NO_ADDRESS = (
    "an offloaded tensor has no address, as its bytes may be on disk, so it cannot be shared, or "
    "sharded by FSDP or DTensor. Its clone() is an ordinary tensor; to save a model, use "
    "swt.save_weights or swt.save"
)


class _NoAddress(NotImplementedError, BufferError):
    """PEFT's merge takes a RuntimeError as "cannot tell", and DLPack asks for a BufferError."""


class Offloaded(OffloadedBase):
    """A parameter, gradient or optimizer state that lives within a context's budgets."""

    __torch_function__ = _C._disabled_torch_function_impl

    @classmethod
    @uncompiled
    def __torch_dispatch__(  # type: ignore[override]
        cls, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        operator = describe(op, _device_type(args))
        kind = operator.kind
        if kind is Kind.VIEW:
            return _as_offloaded(run_on_shape(op, args, kwargs))
        if kind is Kind.SHAPE:
            return run_on_shape(op, args, kwargs)
        if kind is Kind.LIKE:
            return make_like(op, args, kwargs)
        if kind is Kind.COMPOSITE:
            return op._op_dk(DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        if kind is Kind.LISTS:
            results = [run(op, operator.written, *item) for item in split_lists(op, args, kwargs)]
            return None if results[0] is None else [result[0] for result in results]
        if kind is Kind.COLLECTIVE:
            return run_collective(op, args, kwargs)
        if op is _aten.set_.source_Tensor and isinstance(args[0], Offloaded):
            args[0].data = args[1]  # As `nn.utils.parametrize` asks.
            return args[0]
        if op is _aten.resize_.default and args[0].shape == tuple(args[1]):
            return args[0]  # As some operators ask of their `out`.
        if kind is Kind.REFUSED:
            raise RuntimeError(
                f"{op.overloadpacket.__name__} cannot take an offloaded tensor; use its clone(), "
                "or assign to its .data"
            )
        if operator.written and (shortcut := SHORTCUTS.get(op)) and shortcut(*args):
            return args[0]
        return (run_copy if kind is Kind.COPY else run)(op, operator.written, args, kwargs)

    def _beside(
        self, values: Tensor, role: str | None = None, device: torch.device | None = None
    ) -> Tensor:
        own = backing(self)
        context = own.tensor.context
        made = offloaded_zeros(
            values, values.dtype, role or own.role, context, device or own.device
        )
        fill(made, values)
        return made

    @property
    def data(self) -> Tensor:
        """Assigning an ordinary tensor offloads a copy of it, for use on that one's device."""
        data: Tensor = _C.TensorBase.data.__get__(self)
        return data

    @data.setter
    def data(self, values: Tensor) -> None:
        if isinstance(values, Tensor) and not isinstance(values, Offloaded):
            what = "the new data of an offloaded tensor"
            check_offloadable(values, what)
            check_device(values.device, context_of(self), what)
            values = self._beside(values, device=values.device)
        _C.TensorBase.data.__set__(self, values)

    def tolist(self) -> Any:
        return plain(self, READ, CPU).tolist()

    def record_stream(self, stream: Any) -> None:
        """Each use is known to the library, on whichever stream."""

    def numpy(self, *, force: bool = False) -> Any:
        """A read-only copy, since a change to it would be lost."""
        values = plain(self, READ, CPU if force else None).clone()
        array = values.requires_grad_(self.requires_grad).numpy(force=force)
        array.flags.writeable = False
        return array

    def _refuse_address(self, *_: Any, **__: Any) -> NoReturn:
        raise _NoAddress(_NO_ADDRESS)

    data_ptr = __dlpack__ = share_memory_ = apply_ = map_ = map2_ = _refuse_address

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        try:
            shown = repr(plain(self).requires_grad_(self.requires_grad))
        except (ValueError, RuntimeError, OSError) as error:
            return f"<Offloaded of {tuple(self.shape)}: {error}>"
        return f"Offloaded {'parameter ' * isinstance(self, nn.Parameter)}containing:\n{shown}"

    def __format__(self, format_spec: str) -> str:
        return format(self.item() if self.dim() == 0 else repr(self), format_spec)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """It is pickled as an ordinary tensor, by way of a copy on the host."""
        if isinstance(self, nn.Parameter):
            state = {name: value for name, value in vars(self).items() if name != "_is_param"}
            parts = self.detach(), self.requires_grad, OrderedDict[int, Any]()
            if state:
                return _rebuilding._rebuild_parameter_with_state, (*parts, state)
            return _rebuilding._rebuild_parameter, parts
        values: Any = plain(self, READ, CPU).clone()
        note_pickled(values, context_of(self))
        if self.is_cpu:
            return values.requires_grad_(self.requires_grad).__reduce_ex__(protocol)
        rebuild = _rebuilding._rebuild_device_tensor_from_cpu_tensor
        return rebuild, (values, self.dtype, str(self.device), self.requires_grad)

    def _dress(self, twin: Tensor, attributes: dict[str, Any]) -> Tensor:
        vars(twin).update(attributes)
        if isinstance(self, nn.Parameter):
            offload_gradients(twin)
        return twin.requires_grad_(self.requires_grad)

    def __copy__(self) -> Tensor:
        return self._dress(self.detach(), vars(self))

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        """Tied entries of a state dict stay tied."""
        if is_whole(self) and not isinstance(self, nn.Parameter):
            if (key := id(backing(self))) not in memo:
                memo[key] = self._beside(self)
            twin = memo[key].view(self.shape).detach()
        else:
            twin = self._beside(self)
        memo[id(self)] = twin
        return self._dress(twin, copy.deepcopy(vars(self), memo))


def _device_type(args: Any) -> str:
    """An operator runs on the CPU only if none of its tensors is elsewhere."""
    for value in args:
        if isinstance(value, Tensor) and not value.is_cpu:
            return value.device.type
        if type(value) is list and (found := _device_type(value)) != "cpu":
            return found
    return "cpu"


def _as_offloaded(views: Any) -> Any:
    with _C._DisableTorchDispatch():
        if isinstance(views, Tensor):
            return Tensor._make_subclass(Offloaded, views)
        return [Tensor._make_subclass(Offloaded, view) for view in views]


def wrap(tensor: _tensor.Tensor) -> Offloaded:
    """A PyTorch tensor over a Stepwell tensor, which it keeps."""
    return _over(Backing(tensor))


def _guard_address(tensor: Tensor, storage: Any) -> None:
    """Only PyTorch's builds for a GPU, and torch_npu, can also refuse an address to be read."""
    for library in (_C, getattr(sys.modules.get("torch_npu"), "_C", None)):
        if guard := getattr(library, "_set_storage_data_ptr_access_error_msg", None):
            guard(storage._cdata, _NO_ADDRESS)
            return
    _C._set_throw_on_mutable_data_ptr(tensor)


def _over(own: Backing) -> Offloaded:
    check_version()
    with torch.inference_mode(False):
        made = Tensor._make_wrapper_subclass(
            Offloaded, own.tensor.shape, dtype=own.dtype, device=own.device
        )
    storage: Any = made.untyped_storage()
    storage._stepwell = own
    _guard_address(made, storage)
    return made


def offloaded_zeros(
    like: Tensor, dtype: torch.dtype, role: str, context: Context, device: torch.device
) -> Offloaded:
    return _over(Backing.zeros(like.shape, dtype, role, context, device))


def fill(target: Offloaded, values: Tensor) -> None:
    """Sets a contiguous offloaded tensor to values of its shape, with no need of room for it."""
    with torch.no_grad():
        values = values.detach().to(target.dtype).resolve_conj().resolve_neg().contiguous()
        if not copy_bytes(target, values):
            copy_bytes(target, values.cpu())
