"""examples/dlrm.py and the manual's code, on a device."""

import gc

import pytest
from examples import dlrm
from tests.python.manual import blocks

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


def run_on(device, page, names):
    (block,) = blocks(page, "py")
    exec(block.replace("cuda:0", str(device)), names)


def test_the_python_pages_rows_stay_on_the_device(device):
    names = {"sw": sw}
    run_on(device, "python.md", names)
    assert (names["table"].clock, names["table"].stats()["device_rows"]) == (1, 2)


@pytest.mark.filterwarnings("ignore:An output with one or more")  # The double's mse_loss does that.
def test_the_pytorch_pages_model_trains_on_the_device(device):
    names = {}
    exec(blocks("pytorch.md")[0], names)
    run_on(device, "pytorch.md", names)
    table = names["model"][0].table
    assert (table.clock, table.stats()["device_rows"]) == (8, 8 * 32 * 5)
