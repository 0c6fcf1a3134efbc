"""`offload(weights=)`: filling a model from files. All is read before the model changes."""

from __future__ import annotations

import contextlib
import os
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from stepwell._context import Context
from stepwell._native import StrPath
from stepwell.torch._dense.offloaded import Offloaded, offloaded_zeros
from stepwell.torch._files import hugging_face
from stepwell.torch._files.find_weights import Entry, open_entries
from stepwell.torch._files.model_parts import plain_name, unwrapped
from stepwell.torch._files.tensors import digest, dtype_name, freeing_on_failure, read_into
from stepwell.torch._tables.base import table_modules

_CONVERTIBLE = {"float64", "float32", "bfloat16", "float16"}
_SHOWN = 8


def _some(names: Iterable[str]) -> str:
    listed = list(names)
    rest = f" and {len(listed) - _SHOWN:,} more" if len(listed) > _SHOWN else ""
    return ", ".join(listed[:_SHOWN]) + rest


def _owner(model: nn.Module, name: str) -> tuple[nn.Module, str]:
    path, _, leaf = name.rpartition(".")
    return model.get_submodule(path), leaf


def _is_persistent(model: nn.Module, name: str) -> bool:
    module, leaf = _owner(model, name)
    return leaf not in module._non_persistent_buffers_set


def _check_attributes(model: nn.Module) -> None:
    for path, module in model.named_modules():
        for key, value in vars(module).items():
            if isinstance(value, Tensor) and value.is_meta and value.grad_fn is None:
                raise ValueError(
                    f"{f'{path}.{key}'.lstrip('.')} is on the meta device, and is neither a "
                    "parameter nor a buffer; set it to an ordinary tensor first"
                )


def _have_tables(entries: Iterable[Entry]) -> bool:
    readers = {entry.reader for entry in entries}
    return any(reader.describe(name).is_table for reader in readers for name in reader.names())


class Weights:
    """Where each of a model's parameters and buffers is to come from. It starts with none."""

    def __init__(self, model: nn.Module, context: Context) -> None:
        self._model, self._context = model, context
        self._tensors: dict[str, Tensor] = {
            **dict(model.named_parameters(remove_duplicate=False)),
            **dict(model.named_buffers(remove_duplicate=False)),
        }
        # These three go by the `id` of the model's tensors.
        self._entries: dict[int, tuple[Tensor, Entry]] = {}
        self._ties: dict[int, Tensor] = {}
        self._values: dict[int, Tensor] = {}
        self._generation_config: Any = None

    def fills(self, parameter: Tensor) -> bool:
        return id(parameter) in self._entries

    def replaces(self, parameter: Tensor) -> bool:
        """Whether it gives way to the one that it should have been tied to."""
        return id(parameter) in self._ties

    def provides(self, tensor: Tensor) -> bool:
        return self.fills(tensor) or self.replaces(tensor) or id(tensor) in self._values

    def take_values(self, parameter: Tensor) -> Tensor:
        """For one that no file fills: a new head's first values, or else its own."""
        return self._values.pop(id(parameter), parameter)

    # Planning

    def _check_entry(self, path: StrPath, name: str, entry: Entry) -> str | None:
        """Returns what is wrong with its shape, to be told with the others'."""
        saved, tensor = entry.reader.describe(entry.name), self._tensors[name]
        if saved.dtype != (own := dtype_name(tensor)) and not {saved.dtype, own} <= _CONVERTIBLE:
            raise ValueError(
                f"{name} is {saved.dtype} in '{path}', but {own} here, and only floats of 16 bits "
                "or more are converted; use unquantized weights, or make the types match"
            )
        if saved.shape != tensor.shape:
            return f"{name} is {saved.shape} there but {tuple(tensor.shape)} here"
        first = self._entries.setdefault(id(tensor), (tensor, entry))[1]
        if first != entry and digest(first.reader, first.name) != digest(entry.reader, entry.name):
            raise ValueError(
                f"{first.name} and {entry.name} differ in '{path}', but are tied here; build the "
                "model untied, as with tie_word_embeddings=False"
            )
        return None

    def _match(self, path: StrPath, entries: dict[str, Entry]) -> list[str]:
        """Returns the names in the files that the model has no place for."""
        root, used, misshapen = unwrapped(self._model), set(), []
        own = {name: plain_name(self._model, name) for name in self._tensors}
        wanted = {own[name] for name in own if _is_persistent(self._model, name)}
        renamed = hugging_face.names_in_model(root, wanted, entries)
        entries = {renamed.get(name, name): entry for name, entry in entries.items()}
        for name, tensor in self._tensors.items():
            names = hugging_face.spellings(root, own[name])
            found = next((each for each in names if each in entries), None)
            if found is None or nn.parameter.is_lazy(tensor):
                continue
            used.add(found)
            if _is_persistent(self._model, name):
                misshapen.append(self._check_entry(path, name, entries[found]))
        if any(misshapen):
            raise ValueError(
                f"the shapes in '{path}' are not the model's: {_some(filter(None, misshapen))}; "
                "build the model from the configuration that goes with these weights"
            )
        return [n for n in entries if n not in used and not hugging_face.is_obsolete(root, n)]

    def _restore_ties(self) -> None:
        """Some ways to build a model on the meta device lose the ties that it declares."""
        for pair in hugging_face.declared_ties(self._model).items():
            if not all(name in self._tensors for name in pair):
                continue
            tied, source = (self._tensors[name] for name in pair)
            if not self.fills(source):
                tied, source = source, tied
            if tied is source or not self.fills(source) or tied.shape != source.shape:
                continue
            if not self.fills(tied) or self._entries[id(tied)][1] == self._entries[id(source)][1]:
                self._entries.pop(id(tied), None)
                self._ties[id(tied)] = source

    def _compute_buffers(self) -> None:
        for name, buffer in self._model.named_buffers():
            if not buffer.is_meta or _is_persistent(self._model, name):
                continue
            if (values := hugging_face.compute_buffer(self._model, name)) is None:
                raise ValueError(
                    f"the buffer {name} is on the meta device, and is of the kind that is never "
                    "saved; set it to an ordinary tensor first, or build the model under "
                    "accelerate.init_empty_weights(), which leaves buffers in memory"
                )
            self._values[id(buffer)] = values

    def _make_head(self, empty: dict[str, Tensor]) -> bool:
        """Whether those that the files lack are a new head, which then has its first values."""
        lacking = {plain_name(self._model, name): tensor for name, tensor in empty.items()}
        head = hugging_face.new_head(unwrapped(self._model), lacking)
        self._values |= {id(lacking[name]): values for name, values in (head or {}).items()}
        return head is not None

    def plan(self, path: StrPath, entries: dict[str, Entry]) -> None:
        unexpected = self._match(path, entries)
        self._restore_ties()
        missing = {
            name: tensor
            for name, tensor in self._tensors.items()
            if _is_persistent(self._model, name) and not self.provides(tensor)
        }
        empty = {name: tensor for name, tensor in missing.items() if tensor.is_meta}
        surplus = f"the model has no place for {_some(unexpected)}"
        if (missing and not self._entries) or (empty and not self._make_head(empty)):
            raise ValueError(
                f"'{path}' lacks {_some(empty or missing)}{f', and {surplus}' * bool(unexpected)}; "
                "build the model that these weights are for, and add new layers or adapters "
                "afterwards, or off the meta device. Weights that from_pretrained fuses need one "
                "pass through it and swt.save_weights"
            )
        _check_attributes(self._model)
        self._compute_buffers()
        root = unwrapped(self._model)
        self._generation_config = hugging_face.read_generation_config(root, Path(os.fsdecode(path)))
        told = [
            n for n in missing if not hugging_face.may_be_absent(root, plain_name(self._model, n))
        ]
        if new := [name for name in told if name in empty]:
            _warn(f"'{path}' lacks {_some(new)}, which are newly initialized; train them")
        if kept := [name for name in told if name not in empty]:
            _warn(f"'{path}' lacks {_some(kept)}, which keep the values that they have")
        if unexpected:
            _warn(f"not all of '{path}' is used: {surplus}")
        if table_modules(self._model) and _have_tables(entries.values()):
            _warn(f"weights= fills no table; use swt.load for the rows that '{path}' has")

    # Reading

    def read(self, parameters: dict[str, Tensor], places: dict[str, Offloaded]) -> None:
        """Fills the places of `parameters`, and new tensors for the model's others."""
        targets: dict[int, Tensor] = {id(p): places[name] for name, p in parameters.items()}
        try:
            for key, (tensor, entry) in self._entries.items():
                if key not in targets:
                    targets[key] = self._values[key] = self._make_like(tensor)
                read_into(entry.reader, entry.name, targets[key])
        except BaseException:
            places.clear()
            self._values.clear()
            raise

    def _make_like(self, tensor: Tensor) -> Tensor:
        if isinstance(tensor, Offloaded):
            return offloaded_zeros(tensor, tensor.dtype, "parameter", self._context, tensor.device)
        return torch.empty_like(tensor, device="cpu" if tensor.is_meta else None)

    def finish(self) -> None:
        """Gives the model what did not go to a place."""
        for name, tensor in self._tensors.items():
            source = self._ties.get(id(tensor), tensor)
            values = self._values.get(id(source), source)
            module, leaf = _owner(self._model, name)
            if leaf in module._buffers:
                module._buffers[leaf] = values
            elif source is not tensor:
                setattr(module, leaf, source)
            elif values is not tensor:
                tensor.data = values
        if self._generation_config is not None:
            unwrapped(self._model).generation_config = self._generation_config


def _warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=7)


@contextlib.contextmanager
def reading(model: nn.Module, path: StrPath | None, context: Context) -> Iterator[Weights]:
    """The model's parameters are to be offloaded within this block. `path` may be None."""
    weights = Weights(model, context)
    if path is None:
        yield weights
        return
    with contextlib.ExitStack() as stack, freeing_on_failure():
        weights.plan(path, open_entries(path, context, stack))
        yield weights
    weights.finish()
