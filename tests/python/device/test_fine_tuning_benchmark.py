import re
import runpy
from pathlib import Path

SCRIPT = Path(__file__).parents[3] / "bench" / "device" / "fine_tuning.py"


def test_the_benchmark_checks_its_losses_and_reports_what_moved(device, capsys):
    assert runpy.run_path(str(SCRIPT))["main"](["--tiny", f"--device={device}"]) == 0
    report = capsys.readouterr().out
    state, quarter = re.search(r"to the device \| +\| (\S+) \| (\S+) \|", report).groups()
    assert 0 < float(state) < float(quarter)
    assert "The losses agree" in report
