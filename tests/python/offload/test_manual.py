import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]


def run_examples(text):
    pytest.importorskip("transformers")
    names = {}
    for block in re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        exec(block, names)
    return names


def test_the_manuals_code_runs_in_order_and_uses_the_disk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_examples((ROOT / "docs" / "offload.md").read_text(encoding="utf-8"))
    assert names["text"].shape == (1, 36)
    assert names["stats"]["host_peak_bytes"] <= 2 * 2**20 < names["stats"]["disk_peak_bytes"]
