"""The sdist."""

import subprocess
import tarfile
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[3]
BUILT_FROM = ["CMakeLists.txt", "cli", "cmake", "include", "man", "pyproject.toml", "python", "src"]
READ = ["LICENSE", "README.md", "docs", "examples"]


def test_the_sdist_has_what_builds_and_the_manual_and_nothing_else(tmp_path, monkeypatch):
    backend = pytest.importorskip("scikit_build_core.build")
    if not (SOURCE / ".git").exists():
        pytest.skip("only a checkout knows its own files")
    monkeypatch.chdir(SOURCE)
    with tarfile.open(tmp_path / backend.build_sdist(str(tmp_path))) as sdist:
        packed = {name.partition("/")[2] for name in sdist.getnames()}
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard", *BUILT_FROM, *READ]
    files = map(Path, subprocess.check_output(listing, text=True).splitlines())
    assert packed == {"PKG-INFO", *(str(it) for it in files if it.exists() and it.name[0] != ".")}
