"""Contexts and their settings."""

from __future__ import annotations

import ctypes
import numbers
import os
import sys
import threading
import warnings
import weakref
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from stepwell._advice import advised
from stepwell._device import as_setting
from stepwell._native import (
    CData,
    StrPath,
    check,
    encode,
    encode_path,
    ffi,
    lib,
    new_handle,
    new_struct,
    notes,
    read_struct,
)

if TYPE_CHECKING:
    from stepwell._resident import Resident

_READERS: dict[int, Callable[[str], object]] = {
    lib.SW_SETTING_SIZE: int,
    lib.SW_SETTING_INTEGER: int,
    lib.SW_SETTING_NUMBER: float,
    lib.SW_SETTING_BOOLEAN: "true".__eq__,
    lib.SW_SETTING_TEXT: str,
}


def _list_settings() -> dict[str, Callable[[str], object]]:
    """Each setting's name, and what makes a value of its text."""
    info, readers = new_struct("sw_setting_info"), {}
    for index in range(lib.sw_setting_count()):
        check(lib.sw_setting_describe(index, info))
        readers[ffi.string(info.name).decode()] = _READERS[info.type]
    return readers


SETTINGS = _list_settings()
_starting = threading.local()


def _log(_user: CData, level: int, message: CData) -> None:
    """Warnings of a context that this thread is making wait to be raised as Python's own."""
    note = os.fsdecode(ffi.string(message))
    if level == lib.SW_LOG_WARNING and hasattr(_starting, "warnings"):
        _starting.warnings.append(note)
    else:
        notes.append((level, note))


_LOG_CALLBACK = ffi.callback("sw_log_callback", _log)
# A context may outlive this module at the interpreter's exit.
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_LOG_CALLBACK))


def _callers_level() -> int:
    """The `stacklevel` of the nearest code outside the package."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("stepwell."):
        frame, level = frame.f_back, level + 1
    return level


def _setting_text(name: str, value: object) -> bytes:
    if isinstance(value, (bool, np.bool_)):
        return b"true" if value else b"false"
    if isinstance(value, (str, bytes, os.PathLike)):
        return encode_path(os.fsdecode(value))
    if isinstance(value, numbers.Integral):
        return str(int(value)).encode()
    if isinstance(value, numbers.Real):
        return np.format_float_positional(float(value), trim="-").encode()
    raise TypeError(f"{name} must be a number, a bool, a str or a path, not {type(value).__name__}")


def parse_size(size: int | str, name: str) -> int:
    """Bytes, from a number or from a text such as "64MB"."""
    parsed = ffi.new("uint64_t *")
    check(lib.sw_size_parse(name.encode(), _setting_text(name, size), parsed))
    return int(parsed[0])


def _create(config: StrPath | None, values: Mapping[str, object]) -> CData:
    settings = new_handle("sw_settings", lib.sw_settings_create)
    check(lib.sw_settings_set_logger(settings, _LOG_CALLBACK, ffi.NULL))
    if config is not None:
        check(lib.sw_settings_load(settings, encode_path(config)))
    # So that what `settings` gives can be set again.
    if "offload_cpu_size" in values:
        values = {**values, "cpu_size_configured": None}
    if "device" in values:
        values = {**values, "device": as_setting(values["device"])}
    for name, value in values.items():
        encoded = encode(name, "a setting's name")
        if value is not None:
            check(lib.sw_settings_set(settings, encoded, _setting_text(name, value)))
        elif name.lower().replace("-", "_") not in SETTINGS:
            check(lib.sw_settings_set(settings, encoded, b""))  # Fails, and suggests a name.
    return new_handle("sw_context", lambda made: lib.sw_context_create(settings, made))


@advised({}, "Context takes settings by name; for a dict of them, use Context(**settings)")
class Context:
    """A budget each for host memory, disk and perhaps a device, for any tables and tensors.

    Takes the settings as keywords, such as `offload_cpu_size="2GB"` and `offload_path="swap"`; None
    leaves one to the environment and the defaults. `config` is an INI file of settings. With
    `device="cuda:0"`, `"ascend:0"` or a `torch.device`, that accelerator's memory is the top tier.
    """

    _handle: CData = None

    def __init__(self, *, config: StrPath | None = None, **settings: object) -> None:
        self._residents: weakref.WeakSet[Resident] = weakref.WeakSet()
        _starting.warnings = []
        try:
            self._handle = _create(config, settings)
            for note in _starting.warnings:
                warnings.warn(note, RuntimeWarning, stacklevel=_callers_level())
        finally:
            del _starting.warnings
        self._device: str = self.settings["device"]
        # Whether the user knows that an accelerator's rows pass through the host.
        self._copies_knowingly = self._device == "none" and (
            settings.get("device") is not None or "STEPWELL_DEVICE" in os.environ
        )

    def _open(self) -> CData:
        handle = self._handle
        if handle is None:
            raise ValueError("the context is closed; make another")
        return handle

    def _reopened(self, handle: CData) -> Context:
        """A context for a table or tensor that outlives this one's closing."""
        other = Context.__new__(Context)
        vars(other).update(vars(self), _handle=handle)
        return other

    @property
    def settings(self) -> dict[str, Any]:
        """The value in force of each setting, with sizes in bytes."""
        handle, value, settings = self._open(), ffi.new("char **"), {}
        for name, read in SETTINGS.items():
            check(lib.sw_context_get_setting(handle, name.encode(), value))
            settings[name] = read(os.fsdecode(ffi.string(value[0])))
        return settings

    def stats(self) -> dict[str, Any]:
        """The members of C's `sw_context_stats`: `host_bytes`, `bytes_written` and more."""
        stats = new_struct("sw_context_stats")
        check(lib.sw_context_get_stats(self._open(), stats))
        return read_struct(stats)

    def step(self) -> None:
        """Marks the end of a step. The planner expects its order of tensors again."""
        check(lib.sw_context_step(self._open()))

    def close(self) -> None:
        """Gives the context up. Its tables and tensors go on working; it is freed with the last."""
        self._handle = None

    def __enter__(self) -> Context:
        self._open()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        try:
            settings = self.settings
        except (ValueError, RuntimeError) as error:
            return f"<Context: {error}>"
        shown = ["offload_cpu_size", "offload_disk_size", "offload_path"]
        shown += [] if self._device == "none" else ["device", "device_mem_size"]
        return f"Context({', '.join(f'{name}={settings[name]!r}' for name in shown)})"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Context cannot be pickled or copied; make another from its settings")


class _Default:
    """The context that is used where none is given, made when it is first needed."""

    def __init__(self) -> None:
        self.settings: dict[str, Any] = {}
        self.forget()

    def forget(self) -> None:
        self.lock = threading.RLock()
        self.context: Context | None = None


_default = _Default()
os.register_at_fork(after_in_child=_default.forget)


def resolve(context: Context | None) -> Context:
    if isinstance(context, Context):
        return context
    if context is not None:
        raise TypeError(f"context must be a Context or None, not {type(context).__name__}")
    with _default.lock:
        if _default.context is not None and _default.context._handle is None:
            # While it has tables or tensors, a new one would double the budgets.
            _default.context = next((each.context for each in _default.context._residents), None)
        if _default.context is None:
            _default.context = Context(**_default.settings)
        return _default.context


def set_offload_context(offload_config: Mapping[str, object]) -> None:
    """Changes settings of the context that is used where `context` is None, and keeps the others.

    Raises RuntimeError while that context has tables or tensors. A failure changes nothing.
    """
    if not isinstance(offload_config, Mapping):
        raise TypeError(f"the settings must be a dict, not {type(offload_config).__name__}")
    with _default.lock:
        if _default.context is not None and _default.context._residents:
            raise RuntimeError(
                "the default context has tables or tensors; "
                "close them first, or give new ones a Context"
            )
        # The new ones go last, and so win over another spelling of the same name.
        settings = {k: v for k, v in _default.settings.items() if k not in offload_config}
        settings.update(offload_config)
        _default.context, _default.settings = Context(**settings), settings


def get_offload_context() -> dict[str, Any]:
    """The settings of the context that is used where `context` is None."""
    return resolve(None).settings
