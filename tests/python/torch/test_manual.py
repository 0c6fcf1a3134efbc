import re
from pathlib import Path

import stepwell.torch as swt

MANUAL = Path(__file__).parents[3] / "docs" / "pytorch.md"


def test_the_manuals_code_runs_in_order_and_trains(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL):
        exec(block, names)
    assert names["resumed"][0].table.clock == 8 + 4


def test_only_the_listed_names_are_public_and_each_shows_the_package_as_its_module():
    public = {name: value for name, value in vars(swt).items() if not name.startswith("_")}
    assert sorted(public) == sorted(swt.__all__)
    assert {value.__module__ for value in public.values()} == {"stepwell.torch"}
