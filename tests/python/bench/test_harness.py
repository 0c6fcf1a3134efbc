"""The benchmarks' harness, through its commands."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[3]
PAGES = ("docs/performance.md",)


@pytest.fixture(autouse=True)
def _without_the_native_program(tmp_path, monkeypatch):
    monkeypatch.setenv("STEPWELL_BUILD_DIR", str(tmp_path))


def call(script, *arguments):
    command = [sys.executable, SOURCE / "bench/python" / script, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)


def write_results(path, figures, scale=1, machine=None):
    run = {"options": {"scale": scale}, "seconds": 1, "facts": {}, "figures": figures}
    path.write_text(json.dumps({"machine": machine or {}, "workloads": {"step": run}}))
    return path


def filled(folder, figures, scale=1):
    page = folder / "page.md"
    places = [f"<!-- figures: {name} -->\nold\n<!-- end -->\n" for name in ("headline", "step")]
    page.write_text("Prose.\n".join(places))
    done = call("pages.py", write_results(folder / "results.json", figures, scale), page)
    assert done.returncode == 0, done.stderr
    return page.read_text()


FIGURES = [
    {"place": ["Step", "over FBGEMM", "uniform"], "samples": [1, 2, 4], "at_least": 1.5},
    {"place": ["Step", "over FBGEMM", "Zipf"], "samples": [1.25], "at_least": 1.5},
    {"place": ["Step", "ms", "Zipf"], "samples": [3], "at_most": 3},
    {"place": ["Step", "over EmbeddingBag", "Zipf"], "samples": [], "why_missing": "no wheel"},
]


def test_pages_tell_what_is_met_missed_and_not_measured(tmp_path):
    page = filled(tmp_path, FIGURES)
    assert "| over FBGEMM (target: at least 1.5) | 2.00 ±75%, met | 1.25, **missed** |" in page
    assert "| ms (target: at most 3) |  | 3.00, met |" in page
    assert "| 1.25 to 2.00 | at least 1.5 | **missed** in 1 of 2 |" in page
    assert page.count("not measured: no wheel") == 2
    assert "<!-- end -->\nProse.\n" in page
    assert "\nold\n" not in page


def test_a_small_run_gets_no_verdicts(tmp_path):
    page = filled(tmp_path, FIGURES, scale=0.5)
    assert "missed" not in page
    assert ", met" not in page


def test_a_table_that_no_page_shows_is_an_error(tmp_path):
    (tmp_path / "page.md").touch()
    done = call("pages.py", write_results(tmp_path / "r.json", FIGURES), tmp_path / "page.md")
    assert done.returncode == 1
    assert "'Step' stands in 0 places" in done.stderr


def test_a_run_of_one_workload_keeps_the_others_results(tmp_path):
    path = write_results(tmp_path / "results.json", FIGURES)
    done = call("main.py", "--workload=sizing", "--results", path)
    assert done.returncode == 0, done.stderr
    runs = json.loads(path.read_text())["workloads"]
    assert runs["step"]["figures"] == FIGURES
    assert runs["sizing"]["figures"]


def test_results_of_two_machines_are_not_mixed(tmp_path):
    path = write_results(tmp_path / "results.json", FIGURES, machine={"Machine": "another"})
    done = call("main.py", "--workload=sizing", "--results", path)
    assert done.returncode == 2
    assert "another machine" in done.stderr


def test_the_manuals_figures_are_those_of_the_committed_results(tmp_path):
    copies = [Path(shutil.copy(SOURCE / page, tmp_path)) for page in PAGES]
    done = call("pages.py", SOURCE / "docs/performance/results.json", *copies)
    assert done.returncode == 0, done.stderr
    for page, copy in zip(PAGES, copies, strict=True):
        assert copy.read_bytes() == (SOURCE / page).read_bytes(), "run make bench-docs"
