"""A process group that is as choosy as NCCL, on top of gloo.

It takes only tensors on the first device that it is given, and follows the current stream.
"""

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import _create_work_from_future

NAME = "simcl"


def _done(result):
    future = torch.futures.Future()
    future.set_result(result)
    return _create_work_from_future(future)


class Group(dist.ProcessGroup):
    waits = 0  # Its own, which NCCL would not have.

    def __init__(self, store, rank, size, timeout):
        super().__init__(rank, size)
        self._gloo = dist.ProcessGroupGloo(store, rank, size, timeout)
        self._device = None

    def getBackendName(self):
        return NAME

    def _check(self, tensor):
        if not tensor.is_contiguous():
            raise ValueError("Tensors must be contiguous")
        if not tensor.is_cpu:
            self._device = self._device or tensor.device
            if not tensor.device == self._device == torch.device("sim", self.rank() % 2):
                raise RuntimeError(f"Duplicate GPU detected: rank {self.rank()}, {tensor.device}")
        # PyTorch hands all of a group's work to a back end that is written in Python.
        elif "cpu:gloo" not in dist.get_backend_config(self):
            raise RuntimeError("No backend type associated with device type cpu")

    def _run(self, outputs, inputs, collective):
        before = torch.sim.waits()
        for tensor in (*outputs, *inputs):
            self._check(tensor)
        copies = [tensor.detach().to("cpu", copy=True) for tensor in (*outputs, *inputs)]
        collective(*copies).wait()
        for tensor, copy in zip(outputs, copies, strict=False):
            tensor.detach().copy_(copy.pin_memory(), non_blocking=True)
        Group.waits += torch.sim.waits() - before
        return _done(outputs)

    def alltoall_base(self, output, input, received, sent, options=None):
        return self._run([output], [input], lambda *t: self._gloo.alltoall_base(*t, received, sent))

    all_to_all_single = alltoall_base

    def allreduce(self, tensors, options):
        return self._run(tensors, [], lambda *t: self._gloo.allreduce(list(t), options))

    def broadcast(self, tensors, options):
        return self._run(tensors, [], lambda *t: self._gloo.broadcast(list(t), options))

    def allgather(self, outputs, inputs, options=None):
        return self._run(outputs[0], inputs, lambda *t: self._gloo.allgather([[*t[:-1]]], [t[-1]]))


def register():
    dist.Backend.register_backend(NAME, Group, devices=["sim"])
    return NAME
