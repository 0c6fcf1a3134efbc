"""Starting the peers that several workloads use: fio and DeepSpeed."""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import subprocess
import sys
from typing import Any


def fio_rate(path: str, size: int, way: str, flags: list[str]) -> float:
    """Bytes read and written a second, by fio's own clock, which leaves out its start."""
    command = ["fio", "--name=io", "--thread", "--direct=1", "--output-format=json", *flags]
    command += [f"--filename={path}", f"--size={size}", f"--rw={way}", "--gtod_reduce=1"]
    # Buffers on huge pages, as Stepwell's are, can double its rate.
    environment = {**os.environ, "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
    output = subprocess.run(command, check=True, capture_output=True, env=environment).stdout
    job = json.loads(output)["jobs"][0]
    assert job["read"]["io_bytes"] + job["write"]["io_bytes"] == size
    return float(job["read"]["bw_bytes"] + job["write"]["bw_bytes"])


def fio_settings(path: str, size: int) -> dict[str, list[str]]:
    """The flags worth trying, by name, less those of an engine that is forbidden here."""
    settings = {}
    for engine in ("io_uring", "libaio"):
        with contextlib.suppress(subprocess.CalledProcessError):
            fio_rate(path, size, "read", [f"--ioengine={engine}", "--bs=1M", "--iodepth=8"])
            for block, depth in (("1M", 8), ("1M", 32), ("4M", 8), ("4M", 32)):
                flags = [f"--ioengine={engine}", f"--bs={block}", f"--iodepth={depth}"]
                settings[f"{engine}, {block}, depth {depth}"] = flags
    return settings


def deepspeed_operator(builder: str) -> Any:
    """One of its modules, which is compiled at its first use; or None."""
    os.environ["DS_ACCELERATOR"] = "cpu"
    os.environ["PATH"] = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
    os.environ.setdefault("TORCH_EXTENSIONS_DIR", os.path.join(sys.prefix, "torch-extensions"))
    try:
        with contextlib.redirect_stdout(sys.stderr):
            builders = importlib.import_module("deepspeed.ops.op_builder")
            return getattr(builders, builder)().load(verbose=False)
    except (ImportError, RuntimeError) as error:
        print(f"DeepSpeed does not load: {error}", file=sys.stderr)
        return None
