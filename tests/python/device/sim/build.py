"""Compiling the back end against the installed PyTorch, once for each state of its sources."""

import fcntl
import hashlib
import os
import subprocess
from pathlib import Path

import torch

HERE = Path(__file__).parent
ROOT = HERE.parents[3]
TORCH = Path(torch.__file__).parent

_FLAGS = ["-shared", "-fPIC", "-Wall", "-Wextra", f"-I{ROOT}/include", f"-I{ROOT}/src"]


def _build(command: list, inputs: list[Path], double: Path) -> Path:
    """The library, which is kept beside the double that it links to."""
    state = b"".join([f"{command} {torch.__version__}".encode(), *map(Path.read_bytes, inputs)])
    library = double.with_name(f"torch_sim_{hashlib.sha256(state).hexdigest()[:16]}.so")
    with open(double.with_name("torch_sim.lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not library.exists():
            unfinished = library.with_suffix(".part")
            subprocess.run([*command, *_FLAGS, double, "-o", unfinished], check=True)
            unfinished.rename(library)
    return library


def build_backend(cuda_double: Path) -> Path:
    command = [
        *(os.environ.get("CXX", "c++"), "-std=c++20", "-DNDEBUG"),
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *("-isystem", TORCH / "include", HERE / "backend.cpp"),
        *(f"-L{TORCH}/lib", "-lc10", "-ltorch_cpu"),
    ]
    inputs = [*sorted(HERE.glob("*.?pp")), ROOT / "src/device/cuda/driver.h"]
    return _build(command, inputs, cuda_double)


def build_over_cann(cann_double: Path) -> Path:
    source = HERE / "over_cann.c"
    command = [os.environ.get("CC", "cc"), f"-I{ROOT}/tests/device", source]
    return _build(command, [source, ROOT / "src/device/ascend/symbols.h"], cann_double)
