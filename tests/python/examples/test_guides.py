"""The Python and shell blocks of the guides to MindSpore, swap I/O and Ascend."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from tests.python.core.support import run
from tests.python.manual import blocks

import stepwell as sw

ROOT = Path(__file__).parents[3]


def code_of(page: str, language: str) -> str:
    found = blocks(page, language)
    assert found
    return "\n".join(found)


def built(name: str) -> Path:
    path = Path(os.environ.get("STEPWELL_BUILD_DIR", "build"), name).resolve()
    if not path.exists():
        pytest.skip(f"STEPWELL_BUILD_DIR does not name a build that has {name}")
    return path


def run_commands(page: str, folder: Path) -> str:
    """What they print, in a folder that looks like a checkout with Stepwell installed."""
    build = built("stepwell").parent
    (folder / "build").symlink_to(build)
    (folder / "examples").symlink_to(ROOT / "examples")
    package = f"Name: stepwell\nDescription:\nVersion: 1\nCflags: -I{ROOT}/include\n"
    (folder / "stepwell.pc").write_text(package, encoding="utf-8")
    environment = {**os.environ, "PATH": f"{build}:{os.environ['PATH']}", "PKG_CONFIG_PATH": "."}
    command = ["sh", "-ec", code_of(page, "sh")]
    return subprocess.check_output(command, cwd=folder, env=environment, text=True, timeout=120)


def test_a_map_parameter_is_trained_and_converted_as_the_guide_says(tmp_path: Path) -> None:
    run(code_of("from-mindspore.md", "python"), prelude="", cwd=tmp_path)
    run_commands("from-mindspore.md", tmp_path)
    with sw.load_mindspore(tmp_path / "again.ckpt")["embedding"] as table:
        # By hand: Adagrad's first step is its rate, and row 2 had one step of SGD at 0.5.
        assert table.get([1, 2], insert=False)[:, 0].tolist() == [0.75, 0.5]


def test_the_plugin_is_built_and_used_as_the_guide_says(tmp_path: Path) -> None:
    assert re.search(r"io_engine +plugin\n", run_commands("io.md", tmp_path))


def test_the_double_of_cann_is_found_as_the_guide_says(tmp_path: Path) -> None:
    built("tests/device/ascend_double/lib64/libascendcl.so")
    assert "ascend_double/lib64/libopapi" in run_commands("ascend.md", tmp_path)
