"""A PyTorch tensor whose bytes are a Stepwell tensor's, and are in memory only while it is used.

Its storage has no memory, and raises an error if asked for some. The storage carries the backing,
so PyTorch's own code makes the views and knows the aliases. Any other operator runs on ordinary
tensors over the acquired bytes, which are released when those die.
"""

from __future__ import annotations

import copy
import math
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch._C import DispatchKey

from stepwell import _tensor
from stepwell._context import Context
from stepwell._errors import BudgetError
from stepwell.torch._backing import DTYPES, READ, WRITE, Backing, extent
from stepwell.torch._compiling import uncompiled
from stepwell.torch._operators import Kind, describe, split_lists

_C: Any = torch._C
_aten = torch.ops.aten

_NO_ADDRESS = (
    "an offloaded tensor has no address, as its bytes may be on disk, so it cannot be shared, or "
    "sharded by FSDP or DTensor. Its clone() is an ordinary tensor; to save a model, use "
    "swt.save_weights or swt.save"
)


class Offloaded(Tensor):
    """A parameter, gradient or optimizer state that lives within a context's budgets."""

    __torch_function__ = _C._disabled_torch_function_impl

    @classmethod
    @uncompiled
    def __torch_dispatch__(  # type: ignore[override]
        cls, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        operator = describe(op)
        kind = operator.kind
        if kind is Kind.VIEW or kind is Kind.SHAPE:
            with _C._DisableTorchDispatch():
                result = op(*args, **kwargs)
                return _as_offloaded(result) if kind is Kind.VIEW else result
        if kind is Kind.COMPOSITE:
            return op._op_dk(DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        if kind is Kind.LISTS:
            results = [_run(op, operator.written, *item) for item in split_lists(op, args, kwargs)]
            return None if results[0] is None else [result[0] for result in results]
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
        if operator.written and (shortcut := _SHORTCUTS.get(op)) and shortcut(*args):
            return args[0]
        return _run(op, operator.written, args, kwargs)

    @property
    def data(self) -> Tensor:
        """Assigning an ordinary tensor offloads a copy of it."""
        data: Tensor = _C.TensorBase.data.__get__(self)
        return data

    @data.setter
    def data(self, values: Tensor) -> None:
        if isinstance(values, Tensor) and not isinstance(values, Offloaded):
            check_offloadable(values, "the new data of an offloaded tensor")
            own = backing(self)
            values = offloaded_copy(values, own.role, own.tensor.context)
        _C.TensorBase.data.__set__(self, values)

    def tolist(self) -> Any:
        return plain(self).tolist()

    def numpy(self, *, force: bool = False) -> Any:
        """A read-only copy, since a change to it would be lost."""
        array = _ordinary_copy(self).numpy(force=force)
        array.flags.writeable = False
        return array

    def _refuse_address(self, *_: Any, **__: Any) -> NoReturn:
        # A kind of RuntimeError, which PEFT's merge takes as "cannot tell" and goes on.
        raise NotImplementedError(_NO_ADDRESS)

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
        """It is pickled as an ordinary tensor."""
        values: Any = _ordinary_copy(self)
        if isinstance(self, nn.Parameter):
            values = nn.Parameter(values, self.requires_grad)
            vars(values).update({k: v for k, v in vars(self).items() if k != "_is_param"})
        return values.__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        own = backing(self)
        twin = memo[id(self)] = offloaded_copy(self, own.role, own.tensor.context)
        vars(twin).update(copy.deepcopy(vars(self), memo))
        if isinstance(self, nn.Parameter):
            offload_gradients(twin)
        return twin.requires_grad_(self.requires_grad)


def backing(tensor: Tensor) -> Backing:
    found: Backing = tensor.untyped_storage()._stepwell  # type: ignore[attr-defined]
    return found


def is_whole(tensor: Tensor) -> bool:
    """Whether an offloaded tensor is all of its backing, in order."""
    own = backing(tensor)
    return (
        tensor.nbytes == own.tensor.nbytes
        and tensor.dtype == own.dtype
        and tensor.is_contiguous()
        and not (tensor.is_conj() or tensor.is_neg())
    )


def stored(tensor: Tensor) -> _tensor.Tensor | None:
    """The Stepwell tensor that has just the elements of `tensor`, in order, if there is one."""
    if not isinstance(tensor, Offloaded) or not is_whole(tensor):
        return None
    own = backing(tensor)
    own.settle()
    return own.tensor if own.tensor.shape == tensor.shape else None


def wrap(tensor: _tensor.Tensor) -> Offloaded:
    """A PyTorch tensor over a Stepwell tensor, which it keeps."""
    return _over(Backing(tensor))


def check_version() -> None:
    if torch.__version__ < "2.8":
        raise RuntimeError(
            f"offloading and swt.AdamW need PyTorch 2.8 or later, not {torch.__version__}; "
            "upgrade it"
        )


def _over(own: Backing) -> Offloaded:
    check_version()
    with torch.inference_mode(False):
        made = Tensor._make_wrapper_subclass(
            Offloaded, own.tensor.shape, dtype=own.dtype, device=torch.device("cpu")
        )
    storage: Any = made.untyped_storage()
    storage._stepwell = own
    _C._set_storage_data_ptr_access_error_msg(storage._cdata, _NO_ADDRESS)
    return made


def offloaded_zeros(like: Tensor, dtype: torch.dtype, role: str, context: Context) -> Offloaded:
    return _over(Backing.zeros(like.shape, dtype, role, context))


def fill(target: Offloaded, values: Tensor) -> None:
    """Sets a contiguous offloaded tensor to values of its shape, with no need of room for it."""
    with torch.no_grad():
        _copy(target, values.detach().to(target.dtype).resolve_conj().resolve_neg().contiguous())


def offloaded_copy(values: Tensor, role: str, context: Context) -> Offloaded:
    made = offloaded_zeros(values, values.dtype, role, context)
    fill(made, values)
    return made


def check_offloadable(tensor: Tensor, what: str, will_be_filled: bool = False) -> None:
    kind = type(tensor)
    if kind.__name__ in ("DTensor", "FlatParameter") or hasattr(tensor, "_fsdp_flattened"):
        problem = "is sharded by FSDP or DTensor, which is not supported; use one or the other"
    elif kind not in (Tensor, nn.Parameter, Offloaded) or tensor.is_quantized:
        name = "quantized tensor" if tensor.is_quantized else kind.__name__
        problem = (
            f"is a {name}; quantized, lazy and other special tensors are not supported, so use an "
            "ordinary one"
        )
    elif tensor.layout != torch.strided or tensor.is_nested:
        problem = "is sparse or nested, which is not supported; make it dense"
    elif tensor.is_meta and not will_be_filled:
        problem = "is on the meta device and has no values; load it, or pass weights="
    elif not (tensor.is_cpu or tensor.is_meta):
        problem = f"is on {tensor.device}, but only CPU tensors are supported; keep it on the CPU"
    elif tensor.dtype not in DTYPES:
        problem = f"is of {tensor.dtype}, which is not supported; convert it"
    else:
        return
    raise TypeError(f"{what} {problem}")


@uncompiled
def _move_gradient(parameter: Tensor) -> None:
    gradient = parameter.grad
    # One that is sparse, or part of a graph, stays as it is.
    if type(gradient) is Tensor and not gradient.is_sparse and not gradient.requires_grad:
        parameter.grad = offloaded_copy(gradient, "gradient", backing(parameter).tensor.context)


def offload_gradients(parameter: Tensor) -> None:
    """Has an offloaded parameter's gradients offloaded too, even if it is frozen for now."""
    hooks = parameter._post_accumulate_grad_hooks or {}
    may_learn = parameter.is_floating_point() or parameter.is_complex()
    if may_learn and _move_gradient not in hooks.values():
        learns = parameter.requires_grad
        parameter.requires_grad_().register_post_accumulate_grad_hook(_move_gradient)  # type: ignore[no-untyped-call]
        parameter.requires_grad_(learns)
        _move_gradient(parameter)


def keep_gradients_ordinary(parameter: Tensor) -> None:
    """Undoes `offload_gradients`."""
    hooks = parameter._post_accumulate_grad_hooks or {}
    for key in [key for key, hook in hooks.items() if hook is _move_gradient]:
        del hooks[key]
    if isinstance(parameter.grad, Offloaded):
        parameter.grad = parameter.grad.clone()


# Running operators


def plain(tensor: Tensor, access: int = READ) -> Tensor:
    """An ordinary tensor with the same values and strides. They stay acquired while it lives."""
    shape, strides = tensor.shape, tensor.stride()
    count = extent(shape, strides)
    if count == 0:
        return torch.empty_strided(shape, strides, dtype=tensor.dtype, device="cpu")
    flat = backing(tensor).elements(int(tensor.storage_offset()), count, tensor.dtype, access)
    result = flat.as_strided(shape, strides, flat.numel() - count)
    if tensor.is_conj():
        result = result.conj()
    return torch._neg_view(result) if tensor.is_neg() else result


def _ordinary_copy(tensor: Tensor) -> Tensor:
    return plain(tensor).clone().requires_grad_(tensor.requires_grad)


def _as_offloaded(views: Any) -> Any:
    if isinstance(views, Tensor):
        return Tensor._make_subclass(Offloaded, views)
    return [Tensor._make_subclass(Offloaded, view) for view in views]


def _unwrapped(value: Any, access: int) -> Any:
    if type(value) is Offloaded:
        return plain(value, access)
    return [_unwrapped(item, access) for item in value] if type(value) is list else value


def _open_to_change(value: Any, copies: list[tuple[Tensor, Tensor]]) -> Any:
    """Where the budget has no room, the operator changes a copy, which is noted in `copies`."""
    if type(value) is list:
        return [_open_to_change(item, copies) for item in value]
    try:
        return _unwrapped(value, WRITE)
    except BudgetError:
        if not _is_run_of_bytes(value):
            raise
    flat = backing(value).copy_out(_start_of(value), value.nbytes)
    copies.append((value, flat.view(value.dtype).view(value.shape)))
    return copies[-1][1]


def _run(op: Any, written: frozenset[int | str], args: Any, kwargs: dict[str, Any]) -> Any:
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
        if key in written and type(given[key]) is Offloaded and value.shape != given[key].shape:
            raise RuntimeError(
                f"{op.overloadpacket.__name__} cannot resize an offloaded tensor; give it one of "
                f"the shape {tuple(value.shape)}"
            )
    for target, values in copies:
        _copy(target, values)
    if type(result) is tuple:
        return tuple(changed.get(id(item), item) for item in result)
    return changed.get(id(result), result)


# Each of these does its operator's work more cheaply if it can, and tells whether it has.


def _start_of(tensor: Tensor) -> int:
    return int(tensor.storage_offset()) * tensor.itemsize


def _is_run_of_bytes(tensor: Tensor) -> bool:
    return (
        type(tensor) in (Offloaded, Tensor, nn.Parameter)
        and tensor.is_cpu
        and tensor.layout == torch.strided
        and tensor.is_contiguous()
        and not (tensor.is_conj() or tensor.is_neg() or tensor._is_zerotensor())
    )


def _copy(target: Tensor, source: Tensor, *_: Any) -> bool:
    if not (
        isinstance(target, Offloaded)
        and (target.shape, target.dtype) == (source.shape, source.dtype)
        and _is_run_of_bytes(target)
        and _is_run_of_bytes(source)
    ):
        return False
    own = backing(target)
    if not isinstance(source, Offloaded):
        own.store(_start_of(target), source, target.nbytes)
    elif backing(source) is not own:
        own.store_from(_start_of(target), backing(source), _start_of(source), target.nbytes)
    else:
        return _start_of(target) == _start_of(source)
    return True


def _zero(target: Tensor) -> bool:
    if not is_whole(target):
        return False
    backing(target).zero()
    return True


def _scale_later(target: Tensor, factor: Any) -> bool:
    """So clipping writes nothing: AdamW takes the factor, and any other use applies it first."""
    if isinstance(factor, Tensor) and factor.dim() == 0 and factor.is_floating_point():
        factor = factor.item()
    if not (isinstance(target, Offloaded) and isinstance(factor, float) and 0 <= factor < math.inf):
        return False
    own = backing(target)
    if own.role != "gradient" or not is_whole(target):
        return False
    if factor != 1:
        own.settle()
        own.factor = factor
    return True


_SHORTCUTS: dict[Any, Any] = {
    _aten.copy_.default: _copy,
    _aten.zero_.default: _zero,
    _aten.mul_.Tensor: _scale_later,
    _aten.mul_.Scalar: _scale_later,
}
