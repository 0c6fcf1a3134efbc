"""The tests in `device` have a process of their own, as they may give PyTorch another device."""

import subprocess
import sys
from pathlib import Path

import pytest


def test_on_a_device(pytestconfig, capsys):
    pytest.importorskip("torch")
    command = [sys.executable, "-m", "pytest", "-q", Path(__file__).with_name("device")]
    run = subprocess.run(
        command, cwd=pytestconfig.rootpath, capture_output=True, text=True, check=False
    )
    assert run.returncode == 0, run.stdout + run.stderr
    summary = run.stdout.splitlines()[-1]
    if "passed" not in summary:
        pytest.skip(run.stdout)
    with capsys.disabled():
        print(f" [{summary}] ", end="")
