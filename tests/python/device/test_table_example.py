"""examples/dlrm.py on a device."""

import gc

import pytest
from examples import dlrm

import stepwell as sw


def test_the_dlrm_learns_what_it_does_on_the_cpu(device, capsys):
    def score(where):
        dlrm.run(dlrm.read_arguments(["--rows", "1500", "--dim", "4", "--device", where]))
        peak = sw.Table(1).context.stats()["device_peak_bytes"]
        gc.collect()
        sw.set_offload_context({"device": None})
        return float(capsys.readouterr().out.split()[-1]), peak

    (ours, peak), (theirs, _) = score(device.type), score("cpu")
    assert peak > 0
    assert ours == pytest.approx(theirs, abs=0.003)
