"""Sequential reads and writes of one file through `sw.IO`, fio and DeepSpeed's `aio_handle`."""

from __future__ import annotations

import ctypes
import functools
import itertools
import mmap
import os
import tempfile
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from options import Options
from peers import deepspeed_operator, fio_rate, fio_settings
from report import Report

import stepwell as sw

MIB, PAGE = 2**20, mmap.PAGESIZE
PIECES, PIECE_BYTES = 16, 64 * MIB
FINALISTS = 4
MADV_COLLAPSE = 25  # Since Linux 6.1.
Words = NDArray[np.uint64]


class Contender(NamedTuple):
    """`move` transfers the whole file, writing or not, and returns its seconds."""

    move: Callable[[bool], float]
    buffer: Words | None  # None if it moves bytes of its own.


def timed(write: Callable[[], object], read: Callable[[], object], buffer: Words) -> Contender:
    def move(writing: bool) -> float:
        start = time.perf_counter()
        write() if writing else read()
        return time.perf_counter() - start

    return Contender(move, buffer)


def stepwell(io: sw.IO, path: str, buffer: Words) -> Contender:
    return timed(lambda: io.write(path, buffer), lambda: io.read(path, buffer), buffer)


def fio(path: str, size: int, flags: list[str]) -> Contender:
    return Contender(
        lambda writing: size / fio_rate(path, size, "write" if writing else "read", flags), None
    )


def deepspeed_choices(module: Any, path: str, locked: Any, buffer: Words) -> dict[str, Contender]:
    choices = {}
    for block, depth, threads, overlap in itertools.product((1, 4), (8, 32), (1, 2, 4), (0, 1)):
        handle = module.aio_handle(block * MIB, depth, False, bool(overlap), threads)
        name = f"{block}M, depth {depth}, threads={threads}, overlap_events={overlap}"
        write = functools.partial(handle.sync_pwrite, locked, path)
        choices[name] = timed(write, functools.partial(handle.sync_pread, locked, path), buffer)
    return choices


def tuned(choices: Mapping[str, Contender], writing: bool) -> str:
    """The fastest of the few that were fastest at a first try."""
    finalists = sorted(choices, key=lambda name: choices[name].move(writing))[:FINALISTS]
    rounds = [[choices[name].move(writing) for name in finalists] for _ in range(3)]
    return finalists[int(np.median(rounds, axis=0).argmin())]


def put_on_huge_pages(buffer: Words, report: Report) -> None:
    """As fio's and NumPy's own are. A disk takes far fewer and larger requests from them."""
    start, size = ctypes.c_void_p(buffer.ctypes.data), ctypes.c_size_t(buffer.nbytes)
    if ctypes.CDLL(None, use_errno=True).madvise(start, size, MADV_COLLAPSE) != 0:
        report.add_fact("The aligned buffer has small pages", os.strerror(ctypes.get_errno()))


def read_plainly(path: str, buffer: Words) -> None:
    with open(os.open(path, os.O_RDONLY | os.O_DIRECT), "rb", buffering=0) as file:
        for part in np.split(buffer, buffer.nbytes // (16 * MIB)):
            assert file.readinto(part.data) == part.nbytes


def checked_turn(one: Contender, writing: bool, path: str, data: Words, spare: Words) -> float:
    """Seconds. Before reads, the file holds `data`. Each write is of new bytes."""
    if one.buffer is None:
        return one.move(writing)
    if writing:
        data += np.uint64(1)
    one.buffer[:] = data if writing else 0
    seconds = one.move(writing)
    if writing:
        read_plainly(path, spare)
    assert np.array_equal(spare if writing else one.buffer, data)
    return seconds


def add_figures(rates: Mapping[str, list[float]], column: str, report: Report) -> None:
    title = "Swap I/O: GiB/s"
    for name, samples in rates.items():
        report.add((title, name, column), samples)
    for ours in (name for name in rates if name.startswith("Stepwell")):
        for peer, least in (("fio", 0.9), ("DeepSpeed", 1)):
            place = (title, f"{ours}, over {peer}", column)
            if peer in rates:
                report.add_ratio(place, rates[ours], rates[peer], at_least=least)
            else:
                report.add_missing(place, f"{peer} does not load")


def measure(io: sw.IO, path: str, size: int, repeats: int, report: Report) -> None:
    data = np.random.default_rng(0).integers(2**63, size=size // 8, dtype=np.uint64)
    spare, aligned = (
        np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), np.uint64) for _ in range(2)
    )
    ordinary = np.empty(data.size + 2, np.uint64)
    ordinary = ordinary[2:] if ordinary.ctypes.data % PAGE == 0 else ordinary[:-2]
    io.write(path, data)
    settings = fio_settings(path, size)
    peers = {"fio": {name: fio(path, size, flags) for name, flags in settings.items()}}
    if module := deepspeed_operator("AsyncIOBuilder"):
        import torch

        owner = module.aio_handle()
        locked = owner.new_cpu_locked_tensor(data.size, torch.empty(0, dtype=torch.int64))
        aligned = locked.numpy().view(np.uint64)
        peers["DeepSpeed"] = deepspeed_choices(module, path, locked, aligned)
    aligned[:] = data
    put_on_huge_pages(aligned, report)

    for column, writing in (("write", True), ("read", False)):
        field = {
            "Stepwell, aligned buffer": stepwell(io, path, aligned),
            "Stepwell, NumPy array": stepwell(io, path, ordinary),
        }
        for peer, choices in peers.items():
            best = tuned(choices, writing)
            field[peer] = choices[best]
            report.add_fact(f"{peer}'s best for {column}s", best)
        io.write(path, data)
        names = list(field)
        rates: dict[str, list[float]] = {name: [] for name in names}
        for repeat in range(repeats + 1):
            for name in names[repeat % len(names) :] + names[: repeat % len(names)]:
                seconds = checked_turn(field[name], writing, path, data, spare)
                rates[name] += [size / seconds / 2**30] if repeat > 0 else []
        add_figures(rates, column, report)


def run(options: Options, report: Report) -> None:
    size = options.scaled(PIECES) * PIECE_BYTES
    context = sw.Context(offload_cpu_size="2GB")
    folder = context.settings["offload_path"]
    with sw.IO(context=context) as io, tempfile.TemporaryDirectory(dir=folder) as scratch:
        measure(io, os.path.join(scratch, "data"), size, options.repeats, report)
        assert io.stats()["cached_bytes"] == 0, f"{folder} has no direct I/O"
