"""docs/python.md, and the package's surface."""

import inspect
import pickle
import typing

from tests.python.core.support import run
from tests.python.manual import blocks

import stepwell as sw


def test_examples_run_in_order(tmp_path):
    run("\n".join(blocks("python.md")), prelude="", cwd=tmp_path)
    assert (tmp_path / "model.ckpt").is_file()


def test_only_the_listed_names_are_public_and_each_has_a_docstring():
    public = {name: value for name, value in vars(sw).items() if not name.startswith("_")}
    public.pop("torch", None)
    assert sorted(public) == sorted(sw.__all__)
    for kind in (sw.Table, sw.Tensor, sw.Context, sw.IO):
        public |= {name: value for name, value in vars(kind).items() if not name.startswith("_")}
    assert [name for name, value in public.items() if not inspect.getdoc(value)] == []


def test_public_names_show_the_package_as_their_module():
    assert {getattr(sw, name).__module__ for name in sw.__all__} == {"stepwell"}
    assert typing.get_type_hints(sw.Adagrad)["eps"] is float


def test_pickles_name_no_private_module_and_open_without_later_arguments():
    for value in sw.Adam(lr=0.5, betas=(0.1, 0.2)), sw.Normal(1, 2), sw.Uniform(-1, 1):
        assert b"stepwell._" not in pickle.dumps(value)
        assert pickle.loads(pickle.dumps(value)) == value
    only_a_rate = b"cstepwell\nAdagrad\n)\x81(Vlr\nF0.5\ndb."
    assert pickle.loads(only_a_rate) == sw.Adagrad(lr=0.5)


def test_pytorch_and_ml_dtypes_are_not_imported_before_their_use():
    code = """
        print({"torch", "ml_dtypes"} & set(sys.modules), sw.Tensor.empty(1, "bfloat16").read())
    """
    assert run(code) == "set() [0]"
