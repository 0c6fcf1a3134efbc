"""docs/python.md, and the package's surface."""

import inspect
import re
from pathlib import Path

from tests.python.core.support import run

import stepwell as sw

MANUAL = (Path(__file__).parents[3] / "docs" / "python.md").read_text(encoding="utf-8")


def test_examples_run_in_order(tmp_path):
    blocks = re.findall(r"^```python\n(.*?)^```", MANUAL, re.DOTALL | re.MULTILINE)
    run("\n".join(blocks), prelude="", cwd=tmp_path)
    assert (tmp_path / "model.ckpt").is_file()


def test_only_the_listed_names_are_public_and_each_has_a_docstring():
    public = {name: value for name, value in vars(sw).items() if not name.startswith("_")}
    public.pop("torch", None)
    assert sorted(public) == sorted(sw.__all__)
    for kind in (sw.Table, sw.Tensor, sw.Context, sw.IO):
        public |= {name: value for name, value in vars(kind).items() if not name.startswith("_")}
    assert [name for name, value in public.items() if not inspect.getdoc(value)] == []


def test_pytorch_and_ml_dtypes_are_not_imported_before_their_use():
    code = """
        print({"torch", "ml_dtypes"} & set(sys.modules), sw.Tensor.empty(1, "bfloat16").read())
    """
    assert run(code) == "set() [0]"
