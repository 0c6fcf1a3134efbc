"""AdamW whose state lives within a context's budgets."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import torch
from torch import Tensor

from stepwell._context import Context, resolve
from stepwell._dtypes import DTYPE_NAMES
from stepwell._errors import BudgetError
from stepwell._native import CData, check, ffi, lib, new_struct, refuse_copy
from stepwell.torch._common.compiling import uncompiled
from stepwell.torch._common.devices import CPU, refuse_capture, stream_handle
from stepwell.torch._common.scaling import ScalingOptimizer
from stepwell.torch._dense.access import backing, context_of, is_run_of_bytes, is_whole
from stepwell.torch._dense.backing import DTYPES, Backing
from stepwell.torch._dense.budget_advice import advice, state_needs
from stepwell.torch._dense.checks import check_offloadable, check_version
from stepwell.torch._dense.device_memory import check_device, has_plain_format
from stepwell.torch._dense.offloaded import Offloaded, fill, offloaded_zeros

_FLOATS = (torch.float32, torch.bfloat16, torch.float16)
_ROLE = "optimizer_state"
# A parameter's state that lives within the budgets. Only one of 16 bits has the last.
OFFLOADED_STATE = ("exp_avg", "exp_avg_sq", "master")


def _check_group(group: dict[str, Any]) -> None:
    if group.get("amsgrad"):
        raise ValueError("swt.AdamW does not support amsgrad; use torch.optim.AdamW for it")
    for name in ("lr", "eps", "weight_decay"):
        if not 0 <= float(group[name]) < math.inf:
            raise ValueError(f"{name} is {group[name]}; use a number from 0 up")
    if len(group["betas"]) != 2 or not all(0 <= float(beta) < 1 for beta in group["betas"]):
        raise ValueError(f"betas is {group['betas']}; use two numbers from 0 up to below 1")


def _with_numbers(group: dict[str, Any]) -> dict[str, Any]:
    """The host waits for each look at a rate that is a tensor on a device."""
    return {**group, "lr": float(group["lr"]), "betas": tuple(map(float, group["betas"]))}


def _check_tensor(tensor: Tensor, what: str) -> None:
    check_offloadable(tensor, what)
    if tensor.dtype not in _FLOATS:
        raise TypeError(
            f"{what} is of {tensor.dtype}, but swt.AdamW takes float32, bfloat16 and float16; "
            "convert it, or use torch.optim.AdamW"
        )
    if not (isinstance(tensor, Offloaded) or has_plain_format(tensor)):
        raise TypeError(
            f"{what} is in one of Ascend's internal formats; set "
            "torch.npu.config.allow_internal_format = False before making the model"
        )


def _describe(group: dict[str, Any], index: int) -> str:
    if "param_names" in group:
        return f"the parameter {group['param_names'][index]!r}"
    return f"the parameter of shape {tuple(group['params'][index].shape)}"


def _state_names(parameter: Tensor) -> tuple[str, ...]:
    return OFFLOADED_STATE[:2] if parameter.dtype == torch.float32 else OFFLOADED_STATE


def _others_part(state: Any) -> Any:
    """What hooks and wrappers keep in an entry of the state."""
    if not isinstance(state, dict):
        return state
    return {name: value for name, value in state.items() if name not in OFFLOADED_STATE}


def _check_shapes(parameter: Any, state: dict[str, Any], what: str) -> None:
    """Assigning to `.data` changes a shape alone, and the library trusts that of plain memory."""
    others = {"its gradient": parameter.grad, "its state": state.get("exp_avg")}
    for name, other in others.items():
        if other is not None and other.shape != parameter.shape:
            raise ValueError(
                f"{what} has been resized, but {name} still has the shape {tuple(other.shape)}; "
                "call zero_grad() and make a new optimizer after resizing"
            )


def _is_stored_in(tensor: Tensor, context: Context) -> bool:
    return (
        isinstance(tensor, Offloaded)
        and is_whole(tensor)
        and context_of(tensor)._open() is context._open()
    )


def _as_state(values: Tensor | None, parameter: Tensor, context: Context) -> Tensor:
    """The update is computed on the CPU, so the state is there whatever the parameter's device."""
    if (
        values is not None
        and values.dtype == torch.float32
        and values.is_cpu
        and _is_stored_in(values, context)
    ):
        return values
    state = offloaded_zeros(parameter, torch.float32, _ROLE, context, CPU)
    if values is not None:
        fill(state, values)
    return state


class _Update:
    """One call's arguments, with all that they point to. Running it again finishes it."""

    def __init__(self, context: Context, count: int, loss: Any) -> None:
        self.loss = loss
        self._context = context
        self._entries = ffi.new("sw_adamw_parameter[]", count)
        self._statuses: list[int] = []
        self._kept: list[Any] = []
        self._updated: list[tuple[Any, dict[str, Any], int]] = []
        self._gradients: list[tuple[Any, int]] = []
        self._copies: list[tuple[Tensor, Tensor]] = []
        self._scaled: list[tuple[CData, float, Backing]] = []
        self._device = CPU

    def _point(self, entry: CData, name: str, tensor: Tensor) -> Tensor:
        """Returns what it has pointed at: the tensor, or a copy that the library can take."""
        if _is_stored_in(tensor, self._context):
            setattr(entry, name, backing(tensor).tensor._open(to_change=True))
        else:
            if isinstance(tensor, Offloaded) or not is_run_of_bytes(tensor):
                tensor = tensor.clone(memory_format=torch.contiguous_format)
            setattr(entry, f"{name}_data", ffi.cast("void *", tensor.data_ptr()))
            setattr(entry, f"{name}_dtype", DTYPE_NAMES.index(DTYPES[tensor.dtype]))
        self._kept.append(tensor.untyped_storage())
        return tensor

    def add(
        self, parameter: Any, group: dict[str, Any], state: dict[str, Any], scale: float
    ) -> None:
        entry, gradient = self._entries[len(self._updated)], parameter.grad
        entry.size, entry.step = ffi.sizeof(entry), int(state["step"]) + 1
        if not parameter.is_cpu:
            entry.data_on_device, self._device = True, parameter.device
        if (values := self._point(entry, "values", parameter)) is not parameter:
            self._copies.append((parameter, values))
        for name in _state_names(parameter):
            self._point(entry, name, state[name])
        entry.group = options = new_struct(
            "sw_adamw_group",
            lr=float(group["lr"]),
            beta1=float(group["betas"][0]),
            beta2=float(group["betas"][1]),
            eps=float(group["eps"]),
            weight_decay=float(group["weight_decay"]),
            gradient_scale=scale,
            maximize=bool(group["maximize"]),
        )
        self._kept.append(options)
        if isinstance(self._point(entry, "gradient", gradient), Offloaded):
            self._scaled.append((options, scale, backing(gradient)))
        self._updated.append((parameter, state, entry.step))
        self._gradients.append((gradient, gradient._version))

    def gradients_are_new(self) -> bool:
        return any(
            parameter.grad is not gradient or gradient._version != version
            for (parameter, _, _), (gradient, version) in zip(
                self._updated, self._gradients, strict=True
            )
        )

    def run(self) -> None:
        # Each time, since a look at a gradient after a failure applies its factor.
        factors = Backing.whole_factors([gradient for _, _, gradient in self._scaled])
        for (options, scale, _), factor in zip(self._scaled, factors, strict=True):
            options.gradient_scale = scale * factor
        if self._device != CPU:
            stream = ffi.cast("void *", stream_handle(self._device))
            for entry in self._entries:
                entry.stream = stream
        torch.autograd.graph.increment_version([entry[0] for entry in self._updated])
        if lib.SW_OK not in self._statuses:
            # One step of the interpreter, so no Ctrl-C comes between the update and its record.
            call = (self._context._open(), self._entries, len(self._entries))
            self._statuses.extend(itertools.starmap(lib.sw_adamw_step, [call]))
            check(self._statuses[-1])
        for parameter, values in self._copies:
            parameter.copy_(values)
        for _, state, step in self._updated:
            state["step"] = torch.tensor(float(step), dtype=torch.float32, device="cpu")


class AdamW(ScalingOptimizer):
    """As `torch.optim.AdamW`, in one pass over state that lives within a context's budgets.

    It computes on the CPU, and its state never is on a device.

    Args:
        params: Parameters, or groups of them: offloaded or ordinary, on the CPU or on the context's
            device. Those of 16 bits get float32 master copies.
        lr: The learning rate.
        betas: How slowly the averages of the gradient and of its square change.
        eps: What is added to the denominator.
        weight_decay: Each step shrinks a weight by this share, times `lr`.
        amsgrad: Must be false.
        maximize: Whether to climb the gradient.
        foreach: Has no effect; it is there for code that was written for PyTorch's.
        fused: Likewise.
        context: Where the state lives. By default, where the parameters are offloaded to, or else
            in the default context.
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
        context: Context | None = None,
    ) -> None:
        check_version()
        self._given = None if context is None else (resolve(context), context._open())
        self._unfinished: _Update | None = None
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, {**defaults, "amsgrad": amsgrad, "maximize": maximize})

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """As any optimizer's. It refuses what a step would."""
        super().add_param_group(param_group)
        group = self.param_groups.pop()
        _check_group(group)
        if len(set(group["params"])) < len(group["params"]):
            raise ValueError("a parameter comes twice in one group; list a tied one once")
        for index, parameter in enumerate(group["params"]):
            # One that is on the meta device may yet be filled.
            if parameter.requires_grad and not parameter.is_meta:
                _check_tensor(parameter, _describe(group, index))
        self.param_groups.append(group)

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    @property
    def context(self) -> Context:
        """The context whose budgets the state uses."""
        if self._given is not None:
            context, handle = self._given
            return context._reopened(handle) if context._handle is None else context
        parameters = self._parameters()
        tensors = (*parameters, *(self.state.get(p, {}).get("exp_avg") for p in parameters))
        offloaded = (context_of(t) for t in tensors if isinstance(t, Offloaded))
        return resolve(next(offloaded, None))

    def _complete(self, parameter: Tensor, state: dict[str, Any], context: Context) -> None:
        for name in _state_names(parameter):
            state[name] = _as_state(state.get(name), parameter, context)
        state.setdefault("step", torch.zeros((), dtype=torch.float32, device="cpu"))

    def _make_state(self, parameters: list[Tensor], context: Context) -> None:
        new = [parameter for parameter in parameters if not self.state.get(parameter)]
        try:
            for parameter in parameters:
                self._complete(parameter, self.state[parameter], context)
            return
        except BudgetError as error:
            # Raised apart from the first, whose traceback would keep a share of the budgets.
            cause = str(error)
        for parameter in new:
            self.state.pop(parameter, None)
        remedy = advice(context, [need for parameter in new for need in state_needs(parameter)])
        raise BudgetError(f"the budgets are too small for AdamW's state; {remedy or cause}")

    def _prepare(self, loss: Any, loss_scale: Tensor | None) -> _Update:
        context, chosen, devices = self.context, [], {CPU}
        for group in map(_with_numbers, self.param_groups):
            _check_group(group)
            for index, parameter in enumerate(group["params"]):
                if parameter.grad is None:
                    continue
                what = _describe(group, index)
                _check_tensor(parameter, what)
                _check_tensor(parameter.grad, f"the gradient of {what}")
                _check_shapes(parameter, self.state.get(parameter, {}), what)
                if parameter.device not in devices:
                    check_device(parameter.device, context, what)
                    refuse_capture(parameter.device)
                    devices.add(parameter.device)
                own = context_of(parameter) if type(parameter) is Offloaded else context
                if own._open() is not context._open():
                    raise ValueError(
                        f"{what} is offloaded to another context; give swt.AdamW the same one"
                    )
                chosen.append((parameter, group))
        self._make_state([parameter for parameter, _ in chosen], context)
        update = _Update(context, len(chosen), loss)
        scale = 1.0 if loss_scale is None else 1 / float(loss_scale)
        for parameter, group in chosen:
            update.add(parameter, group, self.state[parameter], scale)
        return update

    def _run(self, update: _Update) -> None:
        self._unfinished = update
        try:
            update.run()
        except ValueError:  # A bad argument has changed nothing.
            self._unfinished = None
            raise
        self._unfinished = None

    @uncompiled
    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates the parameters that have gradients. If it fails, calling it again finishes it."""
        with self._scaling() as scaling:
            if (unfinished := self._unfinished) is not None:
                self._run(unfinished)
                if not unfinished.gradients_are_new():
                    return unfinished.loss
            with torch.enable_grad():
                loss = None if closure is None else closure()
            if not scaling.found_inf:
                self._run(self._prepare(loss, scaling.grad_scale))
        return loss

    def state_dict(self) -> dict[str, Any]:
        """As any optimizer's. Its tensors are the offloaded ones themselves."""
        if self._unfinished is not None:
            raise RuntimeError("the last step failed midway; call step() again to finish it")
        return super().state_dict()

    def _own_state(self, state_dict: dict[str, Any]) -> dict[Tensor, dict[str, Any]]:
        """The entries that an update uses, checked and within the budgets."""
        groups = state_dict["param_groups"]
        sizes = [[len(group["params"]) for group in each] for each in (groups, self.param_groups)]
        if sizes[0] != sizes[1]:
            raise ValueError(
                f"the state's groups have {sizes[0]} parameters, and the optimizer's {sizes[1]}; "
                "make the optimizer as it was"
            )
        for group in groups:
            _check_group(group)
        context, states = self.context, {}
        keys = (key for group in groups for key in group["params"])
        for key, parameter in zip(keys, self._parameters(), strict=True):
            if not (saved := state_dict["state"].get(key)):
                continue
            state = states[parameter] = {n: saved[n] for n in _state_names(parameter) if n in saved}
            for name, values in state.items():
                if values.shape != parameter.shape:
                    raise ValueError(
                        f"{name} of parameter {key} has the shape {tuple(values.shape)}, not "
                        f"{tuple(parameter.shape)}; make the optimizer as it was"
                    )
            step = float(saved.get("step", 0))
            state["step"] = torch.tensor(step, dtype=torch.float32, device="cpu")
            self._complete(parameter, state, context)
        return states

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Takes its own or `torch.optim.AdamW`'s. The state stays float32."""
        own: dict[Tensor, dict[str, Any]] = {}

        def take_out(_: object, given: dict[str, Any]) -> dict[str, Any]:
            own.update(self._own_state(given))
            return {**given, "state": {k: _others_part(v) for k, v in given["state"].items()}}

        def put_back(_: object) -> None:
            for parameter, state in own.items():
                self.state[parameter].update(state)
            self._unfinished = None

        # PyTorch would cast it to each parameter's type. The user's hooks see all of it.
        with (
            self.register_load_state_dict_pre_hook(take_out),
            self.register_load_state_dict_post_hook(put_back, prepend=True),
        ):
            super().load_state_dict(state_dict)

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        refuse_copy(self)
