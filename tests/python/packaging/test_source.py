"""Building the package from source."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[3]


def test_a_build_without_its_libraries_names_the_packages_to_install(tmp_path):
    pytest.importorskip("scikit_build_core")
    failed = subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "--no-build-isolation", "--no-deps", SOURCE],
        cwd=tmp_path,
        env=os.environ | {"PKG_CONFIG_LIBDIR": str(tmp_path), "PKG_CONFIG_PATH": ""},
        capture_output=True,
        text=True,
        check=False,
    )
    assert failed.returncode != 0
    named = re.search(r"apt-get install (.*)", failed.stdout + failed.stderr)[1]
    makefile = (SOURCE / "Makefile").read_text().replace("\\\n", "")
    assert named.split() == re.search(r"BUILD_PACKAGES := (.*)", makefile)[1].split()
