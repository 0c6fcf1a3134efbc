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


def build(double: Path) -> Path:
    """The library, which is kept beside the double that it links to."""
    sources = [*sorted(HERE.glob("*.?pp")), ROOT / "src/device/cuda/driver.h"]
    state = b"".join([f"{TORCH} {torch.__version__}".encode(), *map(Path.read_bytes, sources)])
    library = double.with_name(f"torch_sim_{hashlib.sha256(state).hexdigest()[:16]}.so")
    with open(double.with_name("torch_sim.lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not library.exists():
            unfinished = library.with_suffix(".part")
            command = [
                *(os.environ.get("CXX", "c++"), "-std=c++20", "-shared", "-fPIC", "-DNDEBUG"),
                f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
                *("-Wall", "-Wextra", f"-I{ROOT}/include", f"-I{ROOT}/src"),
                *("-isystem", TORCH / "include", HERE / "backend.cpp", "-o", unfinished),
                *(double, f"-L{TORCH}/lib", "-lc10", "-ltorch_cpu"),
            ]
            subprocess.run(command, check=True)
            unfinished.rename(library)
    return library
