"""The code of docs/offload.md for a device, on the one under test and with small budgets."""

import pytest
from tests.python.device.offloading import train
from tests.python.manual import blocks
from tests.python.offload.support import mlp

import stepwell as sw
import stepwell.torch as swt
from stepwell.torch._common.devices import setting_for

WHOLE_MODEL, STATE_ALONE = blocks("offload.md", "py")


@pytest.mark.parametrize("code", [WHOLE_MODEL, STATE_ALONE], ids=["model", "state"])
def test_the_guides_model_learns_on_the_device(device, code):
    code = code.replace('"cuda"', repr(setting_for(device))).replace("GB", "MB")
    names = {"sw": sw, "swt": swt, "model": mlp(layers=1), "device": device}
    exec(code.replace(".cuda()", ".to(device)"), names)
    before, after = (train(names["model"], names["optimizer"], 1)[0] for _ in range(2))
    assert after.device == device
    assert after < before
    assert names["optimizer"].context.stats()["bytes_from_device"] > 0
