"""Real ranks on loopback, which stay up and run one function after another."""

import multiprocessing
import os
import tempfile
import traceback
import warnings
from concurrent.futures import ProcessPoolExecutor
from datetime import timedelta

import torch
import torch.distributed as dist

PATIENCE = 60

# A fork of a process that has only imported PyTorch starts at once, and inherits no threads.
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(["torch._dynamo", "stepwell.torch", "ml_dtypes", "pytest"])


def in_new_process(function, *arguments):
    """Returns its exit status."""
    process = _processes.Process(target=function, args=arguments)
    process.start()
    process.join(PATIENCE)
    process.kill()
    process.join()
    return process.exitcode


def result_in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, _processes) as pool:
        return pool.submit(function, *arguments).result()


def rank():
    return dist.get_rank() if dist.is_initialized() else 0


def ranks():
    return dist.get_world_size() if dist.is_initialized() else 1


def _work(pipe, store, own, count, start):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    patience = timedelta(seconds=PATIENCE)
    backend = "gloo" if start is None else start(own)
    dist.init_process_group(backend, f"file://{store}", patience, world_size=count, rank=own)
    while True:
        try:
            function, arguments = pipe.recv()
        except EOFError:
            return
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("error", module="stepwell")
                pipe.send((function(*arguments), None))
        except BaseException:
            pipe.send((None, traceback.format_exc()))


class Team:
    def __init__(self, count, start=None):
        """`start(rank)` prepares a rank and names its back end, which is otherwise gloo."""
        self.count = count
        self._folder = tempfile.TemporaryDirectory()
        self._pipes, self._workers = [], []
        for own in range(count):
            near, far = _processes.Pipe()
            arguments = (far, f"{self._folder.name}/store", own, count, start)
            worker = _processes.Process(target=_work, args=arguments, daemon=True)
            worker.start()
            far.close()
            self._pipes.append(near)
            self._workers.append(worker)

    @property
    def closed(self):
        return not self._workers

    def _outcome(self, own):
        if not self._pipes[own].poll(PATIENCE):
            return None, "it hangs"
        try:
            return self._pipes[own].recv()
        except EOFError:
            self._workers[own].join()
            return None, f"it died with status {self._workers[own].exitcode}"

    def attempt(self, function, *arguments):
        """For each rank, its result and the text of its failure."""
        for pipe in self._pipes:
            pipe.send((function, arguments))
        outcomes = [self._outcome(own) for own in range(self.count)]
        if any(failure for _, failure in outcomes):
            self.close()
        return outcomes

    def run(self, function, *arguments):
        """Each rank's result."""
        outcomes = self.attempt(function, *arguments)
        failures = [f"rank {own}: {text}" for own, (_, text) in enumerate(outcomes) if text]
        assert not failures, "\n".join(failures)
        return [result for result, _ in outcomes]

    def close(self):
        for worker in self._workers:
            worker.kill()
            worker.join()
        self._workers = []
        self._folder.cleanup()
