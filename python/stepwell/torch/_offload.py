"""Moving a model's parameters into a context."""

from __future__ import annotations

import itertools
import weakref
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from stepwell._context import Context, resolve
from stepwell._errors import BudgetError
from stepwell._native import StrPath
from stepwell.torch._common.compiling import uncompiled
from stepwell.torch._common.devices import CPU, runtime
from stepwell.torch._dense.access import backing, context_of
from stepwell.torch._dense.backing import READ, extent
from stepwell.torch._dense.budget_advice import advice, training_needs
from stepwell.torch._dense.checks import check_offloadable, check_version
from stepwell.torch._dense.device_memory import check_device, current_stream, device_of
from stepwell.torch._dense.forward import follow_passes
from stepwell.torch._dense.gradient_hooks import offload_gradients
from stepwell.torch._dense.heap import trim
from stepwell.torch._dense.offloaded import Offloaded, fill, offloaded_zeros
from stepwell.torch._dense.overruns import watch_optimizers
from stepwell.torch._dense.recurrent import without_recurrent_references
from stepwell.torch._files.load_weights import Weights, reading
from stepwell.torch._files.save_pretrained import reroute_save_pretrained

M = TypeVar("M", bound=nn.Module)


def _check_modules(model: nn.Module) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"the model must be an nn.Module, not {type(model).__name__}")
    for path, module in model.named_modules():
        kinds = {kind.__name__ for kind in type(module).__mro__}
        if kinds & {"FullyShardedDataParallel", "FSDPModule"}:
            problem = "is sharded by FSDP, which is not supported; use one or the other"
        elif "DistributedDataParallel" in kinds:
            problem = "is a DistributedDataParallel; offload the model first, and then wrap it"
        elif "_hf_hook" in vars(module):
            problem = (
                "is placed by accelerate, as with device_map=; build the model on the meta device "
                "instead, and pass weights="
            )
        elif "ScriptModule" in kinds:
            problem = "is TorchScript, which is not supported; offload the Python module"
        elif any(".quantized." in f"{kind.__module__}." for kind in type(module).__mro__):
            problem = "is quantized, which is not supported; offload the model unquantized"
        else:
            continue
        raise TypeError(f"{f'the module {path!r}' if path else 'the model'} {problem}")


def _check_unused(name: str, parameter: Any) -> None:
    """A parameter changes its kind in place, which PyTorch allows only while nothing holds it."""
    users = parameter._use_count()
    if users == 2 and parameter.requires_grad:
        # The node that accumulates its gradient does no harm. If there was none, this makes one.
        edge = torch.autograd.graph.get_gradient_edge(parameter)
        users = parameter._use_count() - 1
        del edge
    if users > 1 or weakref.getweakrefs(parameter):
        raise RuntimeError(
            f"the parameter {name!r} is held by a view, a graph or a weak reference; offload the "
            "model before it is run, compiled or wrapped, or drop those first"
        )


def _check_overlaps(parameters: dict[str, Tensor], buffers: dict[str, Tensor]) -> None:
    spans = sorted(
        (str(t.device), t.data_ptr(), extent(t.shape, t.stride()) * t.itemsize, name)
        for name, t in (parameters | buffers).items()
        if type(t) in (Tensor, nn.Parameter)
        and not t.is_meta
        and t.layout == torch.strided
        and t.numel()
    )
    for index, (device, first, size, name) in enumerate(spans):
        for other_device, start, _, other in itertools.islice(spans, index + 1, None):
            if other_device != device or start >= first + size:
                break
            if name in parameters or other in parameters:
                raise ValueError(
                    f"{name!r} and {other!r} share memory without being one parameter; to tie "
                    "them, assign one Parameter to both, and otherwise clone one"
                )


def _context_for(model: nn.Module, context: Context | None) -> Context:
    """The one that is given, or else the one that the model is in already."""
    for name, parameter in model.named_parameters():
        if isinstance(parameter, Offloaded):
            own = context_of(parameter)
            context = own if context is None else resolve(context)
            if own._open() is not context._open():
                raise ValueError(
                    f"the parameter {name!r} is offloaded to another context; use that one"
                )
    return resolve(context)


def _make_places(
    parameters: dict[str, Tensor], context: Context, device: torch.device
) -> dict[str, Offloaded]:
    """Zeros for each parameter, once the budgets are known to do."""
    places: dict[str, Offloaded] = {}
    if not parameters:
        return places
    largest = max(parameters, key=lambda name: parameters[name].nbytes)
    size = parameters[largest].nbytes
    try:
        for name, parameter in parameters.items():
            places[name] = offloaded_zeros(parameter, parameter.dtype, "parameter", context, device)
        backing(places[largest]).tensor._pin(
            0, size, READ, None if device == CPU else current_stream(device)
        )
    except BudgetError as error:
        places.clear()
        # Raised apart from the first, whose traceback would keep a share of the budgets.
        cause = str(error)
    else:
        return places
    remedy = advice(context, training_needs(parameters.values()))
    raise BudgetError(
        f"the budgets are too small for the model, whose largest parameter, {largest!r}, has "
        f"{size:,} bytes" + (f"; to train it, {remedy}" if remedy else f": {cause}")
    )


def _become(parameter: Any, place: Any) -> None:
    """Makes `parameter` the offloaded one, so whatever refers to it still does."""
    gradient, parameter.grad = parameter.grad, None
    vars(place).update(vars(parameter), _is_param=True)
    place.requires_grad_(parameter.requires_grad)
    if getattr(parameter, "grad_dtype", parameter.dtype) != parameter.dtype:
        place.grad_dtype = parameter.grad_dtype
    torch.utils.swap_tensors(parameter, place)  # type: ignore[no-untyped-call]
    for hooks in ("_backward_hooks", "_post_accumulate_grad_hooks"):
        if getattr(parameter, hooks) is not None:
            setattr(parameter, hooks, getattr(parameter, hooks))  # Registers them anew.
    if gradient is not None and gradient.device != parameter.device:
        dense = gradient.layout == torch.strided
        gradient = (
            parameter._beside(gradient, "gradient") if dense else gradient.to(parameter.device)
        )
    parameter.grad = gradient
    offload_gradients(parameter)


def _check_buffers(model: nn.Module, files: Weights) -> None:
    for name, buffer in model.named_buffers():
        if buffer.is_meta and not files.provides(buffer):
            raise TypeError(
                f"the buffer {name!r} is on the meta device and has no values; load it, or pass "
                "weights="
            )


def _check_tensors(
    model: nn.Module, parameters: dict[str, Tensor], files: Weights, context: Context
) -> None:
    for name, parameter in parameters.items():
        check_offloadable(parameter, f"the parameter {name!r}", files.provides(parameter))
        check_device(parameter.device, context, f"the parameter {name!r}")
        _check_unused(name, parameter)
    if device_of(context) != CPU:
        _check_buffers(model, files)
    _check_overlaps(parameters, dict(model.named_buffers()))


@uncompiled
def offload(model: M, *, context: Context | None = None, weights: StrPath | None = None) -> M:
    """Moves the model's parameters, gradients and saved activations within a context's budgets.

    It works in place, and returns the model. Each parameter stays the same object, and can be used
    as before. A second call offloads those that have been added since. If the context has a device,
    the model computes there, wherever it was before. If the largest parameter does not fit the
    budget of where it computes, it raises BudgetError with the size needed, and changes nothing.

    Args:
        model: Any module, before it is run, compiled or wrapped.
        context: Whose budgets to use. By default, the one that the model is offloaded to already,
            or else the default one.
        weights: A safetensors file, a folder with one or with shards, or a checkpoint, from which
            the parameters and buffers get their values. They may then be on the meta device.
            It fills no table; `load` does.
    """
    check_version()
    _check_modules(model)
    context = _context_for(model, context)
    device = device_of(context)
    with without_recurrent_references(model), reading(model, weights, context) as files:
        parameters: dict[str, Tensor] = {
            name: p
            for name, p in model.named_parameters()
            if not (isinstance(p, Offloaded) or files.replaces(p))
        }
        _check_tensors(model, parameters, files, context)
        frees_device_memory = any(p.device == device != CPU for p in parameters.values())
        places = _make_places(parameters, context, device)
        files.read(parameters, places)
        follow_passes(model, context)
        for name, parameter in parameters.items():
            if not files.fills(parameter):
                fill(places[name], files.take_values(parameter))
            _become(parameter, places.pop(name))
    if device != CPU:
        model.to(device)  # The buffers, and parameters that were offloaded for the CPU.
    for each in model.parameters():
        offload_gradients(each)
    reroute_save_pretrained(model)
    watch_optimizers()
    if frees_device_memory:
        runtime(device).empty_cache()  # The context cannot use what PyTorch keeps.
    trim()
    return model
