"""The installed package, as a user has it."""

import importlib.metadata
import json
import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import stepwell

SOURCE = Path(__file__).parents[3]
PACKAGE = Path(stepwell.__file__).resolve().parent
COMMAND = Path(sysconfig.get_path("scripts"), "stepwell")
LIBC = {"libc", "libdl", "libm", "libpthread", "librt"}
EXAMPLES = re.findall(
    r"^```python\n(.*?)^```", (SOURCE / "README.md").read_text("utf-8"), re.MULTILINE | re.DOTALL
)

pytestmark = pytest.mark.skipif(
    SOURCE.resolve() / "python/stepwell" == PACKAGE, reason="the package is not from a wheel"
)


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*command, **environment):
    return subprocess.check_output(command, text=True, env=os.environ | environment, timeout=300)


def binaries():
    return [PACKAGE / "libstepwell.so", PACKAGE / "stepwell", *PACKAGE.glob("_libraries/*")]


def symbols(binary, kind):
    rows = map(str.split, run("nm", "--dynamic", kind, binary).splitlines())
    return {row[-1].partition("@")[0] for row in rows if row[-2] != "A"}


def test_one_wheel_serves_every_python_and_has_the_librarys_version():
    distribution = importlib.metadata.distribution("stepwell")
    assert re.search(
        r"^Tag: py3-none-(many)?linux_\w+$", distribution.read_text("WHEEL"), re.MULTILINE
    )
    assert distribution.version == stepwell.__version__


def test_the_wheel_is_typed_and_has_nothing_for_c_programs():
    files = importlib.metadata.files("stepwell")
    assert "stepwell/py.typed" in map(str, files)
    assert not [file for file in files if file.suffix in {".h", ".a", ".pc", ".cmake"}]


def test_binaries_need_only_the_wheel_and_libc():
    for binary in binaries():
        found = dict(re.findall(r"(\S+) => (.*?)(?: \(0x|$)", run("ldd", binary), re.MULTILINE))
        outside = {name for name, path in found.items() if PACKAGE not in Path(path).parents}
        assert {name.partition(".so")[0] for name in outside} <= LIBC, binary


def test_bundled_libraries_have_private_names_and_symbols():
    bundled = list(PACKAGE.glob("_libraries/*"))
    assert any("jansson" in library.name for library in bundled)
    for library in bundled:
        assert "soname: [libstepwell_" in run("readelf", "--dynamic", library, LC_ALL="C")
        assert all(name.startswith("stepwell_") for name in symbols(library, "--defined-only"))


def test_another_jansson_or_xxhash_in_the_process_is_never_called():
    used = symbols(PACKAGE / "libstepwell.so", "--undefined-only")
    names = {name.removeprefix("stepwell_") for name in used if re.search("json_|XXH", name)}
    assert "json_load_callback" in names
    Path("other.c").write_text("".join(f"void {n}(void) {{ __builtin_trap(); }}" for n in names))
    run("cc", "-shared", "-fPIC", "-Wl,-soname,libjansson.so.4", "other.c", "-o", "other.so")
    program = """
import ctypes, numpy
ctypes.CDLL("./other.so", ctypes.RTLD_GLOBAL)
import stepwell
stepwell.save("saved", {"bias": numpy.arange(3)})
print(stepwell.load("saved")["bias"])
"""
    assert run(sys.executable, "-c", program) == "[0 1 2]\n"


@pytest.mark.skipif(not Path("/etc/debian_version").exists(), reason="licences come from dpkg")
def test_each_bundled_library_has_a_licence_that_the_metadata_and_the_manual_name():
    files = {it.name: it for it in importlib.metadata.files("stepwell") if "licenses" in it.parts}
    notices = dict(re.findall(r"^  lib(\S+) +(.+)$", files["NOTICE"].read_text(), re.MULTILINE))
    bundled = {path.name.removeprefix("libstepwell_") for path in PACKAGE.glob("_libraries/*")}
    assert {name for name in notices if "nanopb" not in name} == bundled
    for name in [*notices.values(), "LGPL-2.1"]:
        assert "Copyright" in files[name].read_text(), name

    manual = (SOURCE / "docs/install.md").read_text("utf-8")
    rows = re.search(r"Licence \|\n.*?\n(.*?)\n\n", manual, re.DOTALL)[1].splitlines()
    assert len(rows) == len(notices)
    declared = importlib.metadata.metadata("stepwell")["License-Expression"].split(" AND ")
    assert set(declared) == {"Apache-2.0", *(row.split("|")[3].strip() for row in rows)}


@pytest.mark.parametrize("command", [[COMMAND], [sys.executable, "-m", "stepwell"]])
def test_the_command_gets_its_arguments_and_gives_its_status(command):
    assert stepwell.__version__ in run(*command, "--version")
    wrong = subprocess.run([*command, "no such"], capture_output=True, text=True, check=False)
    assert wrong.returncode == 2
    assert "no such" in wrong.stderr


def test_the_command_trains_on_a_compressed_log_and_python_reads_its_model():
    rows = "".join(f"{user % 2},u{user % 10}\n" for user in range(200))
    Path("log.csv").write_text("click,user\n" + rows)
    run("gzip", "log.csv")
    run(COMMAND, "train", "log.csv.gz", "--label", "click", "--save", "model")
    tables = [it for it in stepwell.load("model").values() if isinstance(it, stepwell.Table)]
    assert [len(table) for table in tables] == [10]


def test_the_command_trains_a_table_beyond_its_budget_as_if_it_fitted():
    Path("log.csv").write_text(run(COMMAND, "sample", "--rows", "10000"))
    train = [COMMAND, "train", "log.csv", "--dim", "63", "--json", "--offload-cpu-size"]
    tiered, whole = (json.loads(run(*train, size, "--save", size)) for size in ("8MB", "64MB"))
    assert tiered["host_peak_bytes"] <= 8 << 20 < tiered["table_bytes"]
    assert tiered["digest"] == whole["digest"]
    assert len(run(COMMAND, "predict", "8MB", "log.csv").splitlines()) == 10000


def test_the_readme_has_examples():
    assert EXAMPLES


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_the_readmes_example_runs(example):
    if "torch" in example:
        pytest.importorskip("torch")
    run(sys.executable, "-c", example)
