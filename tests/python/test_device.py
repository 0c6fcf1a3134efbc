"""The tests in `device` have a process of their own, as they may give PyTorch another device."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("name", "marked"), [("sim", ""), ("npu", "ascend")], ids=["cuda", "ascend"]
)
def test_on_a_device(name, marked, pytestconfig, capsys):
    pytest.importorskip("torch")
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-m", marked, Path(__file__).with_name("device")],
        cwd=pytestconfig.rootpath,
        env={**os.environ, "STEPWELL_TEST_DEVICE": name},
        capture_output=True,
        text=True,
        check=False,
    )
    assert run.returncode == 0, run.stdout + run.stderr
    summary = run.stdout.splitlines()[-1]
    if "passed" not in summary:
        pytest.skip(run.stdout)
    with capsys.disabled():
        print(f" [{summary}] ", end="")
