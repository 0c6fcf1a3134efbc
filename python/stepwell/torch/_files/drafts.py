"""A place to write files before they are renamed into a folder, safely against a loss of power."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

_DRAFTS = ".stepwell-weights.tmp"


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _make_folder(folder: Path) -> None:
    """A new folder outlasts a loss of power only once its parent is synced."""
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        with contextlib.suppress(PermissionError):  # One may write where one cannot read.
            sync(folder.parent)


@contextlib.contextmanager
def drafting(folder: Path) -> Iterator[Path]:
    """An empty folder within `folder`. Saves to one place take turns."""
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(
            errno.ENOTDIR, f"'{folder}' is a file; pass a folder, or a name ending in .safetensors"
        )
    _make_folder(folder)
    descriptor, drafts = os.open(folder, os.O_RDONLY), folder / _DRAFTS
    try:
        with contextlib.suppress(OSError):  # Not every file system has locks.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        shutil.rmtree(drafts, ignore_errors=True)
        try:
            drafts.mkdir()
            yield drafts
        finally:
            shutil.rmtree(drafts, ignore_errors=True)
        os.fsync(descriptor)
    finally:
        with contextlib.suppress(OSError):  # A forked child may have the descriptor too.
            fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)
