"""An offloaded model under DDP on NCCL, or on its stand-in."""

import os

import torch
from tests.python.device.offloading import loss_of, tight, train, weights
from tests.python.device.sim import collectives
from tests.python.device.support import find_device, runtime
from tests.python.distributed.team import Team, rank
from tests.python.offload.support import adamw, assert_same_bits, mlp
from torch.nn.parallel import DistributedDataParallel

import stepwell.torch as swt


def start(own):
    os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    device = find_device()
    runtime(device).set_device(own)
    return "nccl" if device.type == "cuda" else collectives.register()


def train_in_parallel(offloads):
    device = torch.device(find_device().type, rank())
    model, budgets = mlp(), tight(device)
    with torch.no_grad():
        model[1].weight += rank()  # DDP gives every rank the first one's.
    model = swt.offload(model, context=budgets) if offloads else model.to(device)
    parallel = DistributedDataParallel(model, device_ids=[rank()])
    optimizer = adamw(model.parameters(), context=budgets)
    for step in range(2):
        with parallel.no_sync():
            loss_of(parallel, 100 * rank() + step).backward()
        train(parallel, optimizer, 1, 100 * rank() + step + 10)
    return {name: values.numpy() for name, values in weights(model).items()}


def test_ddp_averages_the_gradients_of_offloaded_parameters(device):
    team = Team(min(2, runtime(device).device_count()), start)
    try:
        offloaded, plain = (team.run(train_in_parallel, offloads) for offloads in (True, False))
    finally:
        team.close()
    assert_same_bits(offloaded[0], offloaded[-1])
    assert_same_bits(offloaded, plain)
