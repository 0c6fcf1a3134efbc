"""What is public: in the headers, in the Python package, and among the settings."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import cffi

import stepwell
import stepwell.torch

SOURCE = Path(__file__).resolve().parents[2]
HEADERS = SOURCE / "include/stepwell"
MODULES = (stepwell, stepwell.torch)


def load_library(build: Path) -> tuple[Any, Any]:
    """cffi's declarations of every public header, and the library that was built."""
    sys.path.append(str(SOURCE / "python"))
    from generate_ffi import declarations

    seen: set[str] = set()
    ffi = cffi.FFI()
    for header in sorted(HEADERS.glob("*.h")):
        ffi.cdef(declarations(HEADERS.parent, f"stepwell/{header.name}", seen))
    return ffi, ffi.dlopen(str(build / "src/libstepwell.so"))


@dataclass(frozen=True)
class Setting:
    name: str
    kind: str
    default: str
    help: str
    read_only: bool


def settings(build: Path) -> Iterator[Setting]:
    ffi, library = load_library(build)
    info = ffi.new("sw_setting_info *", {"size": ffi.sizeof("sw_setting_info")})
    for index in range(library.sw_setting_count()):
        if library.sw_setting_describe(index, info) != library.SW_OK:
            sys.exit(ffi.string(library.sw_last_error()).decode())
        kind = ffi.string(ffi.cast("sw_setting_type", info.type))
        name, default, text = (
            ffi.string(each).decode() for each in (info.name, info.default_help, info.help)
        )
        yield Setting(name, kind.removeprefix("SW_SETTING_").lower(), default, text, info.read_only)


def exported(module: ModuleType) -> dict[str, Any]:
    return {name: getattr(module, name) for name in module.__all__}


def is_ours(kind: type) -> bool:
    return kind.__module__.partition(".")[0] == "stepwell"


def public_bases(kind: type) -> list[type]:
    named = [value for module in MODULES for value in exported(module).values()]
    return [base for base in kind.__mro__[1:-1] if base in named or not is_ours(base)]


def members(kind: type) -> dict[str, Any]:
    """A class's public methods and properties, without PyTorch's and Python's; None for a field."""
    found: dict[str, Any] = {}
    for base in filter(is_ours, reversed(kind.__mro__)):
        found |= dict.fromkeys(inspect.get_annotations(base))
        found |= {
            name: value
            for name, value in vars(base).items()
            if isinstance(value, property | classmethod | staticmethod) or inspect.isfunction(value)
        }
    protocols = re.compile(r"__(enter|exit|len|contains|getitem|setitem|delitem|iter)__")
    return {k: v for k, v in found.items() if not k.startswith("_") or protocols.fullmatch(k)}


def parameters(function: Any) -> list[inspect.Parameter] | None:
    """Without `self`, and those that only catch mistakes. None if only Python's own are there."""
    if inspect.isclass(function) and not inspect.isfunction(function.__init__):
        return None
    listed = inspect.signature(getattr(function, "__func__", function)).parameters.values()
    return [each for each in listed if each.name not in ("self", "cls") and each.name[0] != "_"]
