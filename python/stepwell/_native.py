"""The C library: its functions, failures, handles and structs. Every call releases the GIL."""

from __future__ import annotations

import ctypes
import logging
import os
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn, TypeAlias

from stepwell import _ffi
from stepwell._errors import BudgetError, CorruptError, UnavailableError
from stepwell._ffi import ffi as ffi

CData: TypeAlias = Any
StrPath: TypeAlias = "str | os.PathLike[str]"

# Where the build put what it made. In an editable install, that is not this file's folder.
BUILT = Path(_ffi.__file__).parent

# cffi would unload it during the interpreter's exit, while its threads run and handles are open.
lib = ffi.dlopen(str(BUILT / "libstepwell.so"), ffi.RTLD_NOW | ffi.RTLD_NODELETE)

_EXCEPTIONS: dict[int, type[Exception]] = {
    lib.SW_ERROR_ARGUMENT: ValueError,
    lib.SW_ERROR_BUDGET: BudgetError,
    lib.SW_ERROR_IO: OSError,
    lib.SW_ERROR_CORRUPT: CorruptError,
    lib.SW_ERROR_SYSTEM: MemoryError,
    lib.SW_ERROR_UNAVAILABLE: UnavailableError,
}


def text(pointer: CData) -> str:
    return str(ffi.string(pointer).decode("utf-8", "replace"))


def version() -> str:
    return text(lib.sw_version())


def failure(status: int) -> Exception:
    """The exception for the call that this thread has just made."""
    message, errno = text(lib.sw_last_error()), lib.sw_last_errno()
    kind = _EXCEPTIONS.get(status, RuntimeError)
    return OSError(errno, message) if kind is OSError and errno else kind(message)


# What the library has logged, as a level and a text. Its callback must neither call the library nor
# wait for a thread that does, and a logging handler may do both.
notes: deque[tuple[int, str]] = deque()
os.register_at_fork(after_in_child=notes.clear)


def log_notes() -> None:
    while notes:
        try:
            level, note = notes.popleft()
        except IndexError:  # Another thread has taken it.
            return
        severity = logging.WARNING if level == lib.SW_LOG_WARNING else logging.INFO
        logging.getLogger("stepwell").log(severity, "%s", note)


def check(status: int) -> None:
    try:
        if status:
            raise failure(status)
    finally:
        if notes:
            log_notes()


def encode(value: str, what: str) -> bytes:
    if not isinstance(value, str):
        raise TypeError(f"{what} must be a str, not {type(value).__name__}")
    if "\0" in value:
        raise ValueError(f"{what} {value!r} holds a NUL character; leave that out")
    return value.encode()


def encode_path(path: StrPath) -> bytes:
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise ValueError(f"the path {path!r} holds a NUL character; leave that out")
    return encoded


def new_struct(name: str, **fields: object) -> CData:
    return ffi.new(f"{name} *", {"size": ffi.sizeof(name), **fields})


def read_struct(struct: CData) -> dict[str, Any]:
    """The members of a struct of numbers and strings."""
    values = {name: getattr(struct, name) for name, _ in ffi.typeof(struct).item.fields[1:]}
    return {name: text(v) if isinstance(v, ffi.CData) else v for name, v in values.items()}


_untrack = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyObject_GC_UnTrack", ctypes.pythonapi))


def new_handle(
    kind: str, create: Callable[[CData], int], close: Callable[[CData], None] | None = None
) -> CData:
    """A handle that is closed with its last reference.

    So closing an object only drops its reference, and a call in another thread ends safely first.
    """
    made, close = ffi.new(f"{kind} **"), close or getattr(lib, f"{kind}_close")
    try:
        check(create(made))
    except BaseException:
        if made[0]:  # A Ctrl-C during the call is raised after it has succeeded.
            close(made[0])
        raise
    handle = ffi.gc(made[0], close)
    # The cycle collector finalizes in any order, and would close it under a `__del__` or a
    # `finally` block that still uses it.
    _untrack(handle)
    return handle


def refuse_copy(owner: object) -> NoReturn:
    raise TypeError(
        f"a {type(owner).__name__} cannot be pickled or copied, as it may be bigger than memory; "
        "use stepwell.save and stepwell.load, or for a PyTorch model swt.save and swt.load"
    )
