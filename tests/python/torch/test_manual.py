import re
from pathlib import Path

MANUAL = Path(__file__).parents[3] / "docs" / "pytorch.md"


def test_the_manuals_code_runs_in_order_and_trains(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL):
        exec(block, names)
    assert names["resumed"][0].table.clock == 8 + 4
