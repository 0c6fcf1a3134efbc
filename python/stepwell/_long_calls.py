"""Saves and loads, in the middle of which Python's signal handlers run."""

from __future__ import annotations

import threading
from collections.abc import Callable

from stepwell._native import CData, check, ffi


class _LongCall(threading.local):
    """Python code that runs within a long call's callback must not wait for that call's locks."""

    # While this thread is within one: the closings that have to wait for its end.
    put_off: list[Callable[[], None]] | None = None


_long_call = _LongCall()


def refuse_within_long_call() -> None:
    if _long_call.put_off is not None:
        raise RuntimeError(
            "a signal handler cannot save, load or change a table or tensor during a save or a "
            "load; let it set a flag, and act on that afterwards"
        )


def outside_long_call(close: Callable[[CData], None], handle: CData) -> None:
    if _long_call.put_off is None:
        close(handle)
    else:
        _long_call.put_off.append(lambda: close(handle))


def interruptible(call: Callable[[CData], int]) -> None:
    """Makes a long call, which takes a progress callback.

    Python's signal handlers run in that callback. What they raise stops the call, and is raised
    here. Only the main thread has handlers, so the others need never wait for the GIL.
    """
    refuse_within_long_call()
    if threading.current_thread() is not threading.main_thread():
        check(call(ffi.NULL))
        return
    raised: list[BaseException] = []
    put_off: list[Callable[[], None]] = []

    def keep(_kind: object, error: BaseException, _traceback: object) -> None:
        raised.append(error)

    try:
        _long_call.put_off = put_off
        status = call(
            ffi.callback("sw_progress_callback", lambda *_: True, error=False, onerror=keep)
        )
        if raised:
            raise raised.pop()
        check(status)
    finally:
        _long_call.put_off = None
        for close in put_off:
            close()
