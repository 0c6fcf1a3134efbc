"""Version 1 of `swt.save`'s layout is a promise. version1/ was written when it was made."""

import json
from pathlib import Path

import pytest
import torch
from tests.python.offload.make_version1 import EVERY_KIND, SAVED_AFTER, STEPS, Run

import stepwell as sw
import stepwell.torch as swt

FOLDER = Path(__file__).with_name("version1")
KNOWN = json.loads((FOLDER / "known.json").read_text(encoding="utf-8"))


def test_the_saved_run_loads_and_goes_on_to_the_known_values():
    run = Run(seed=1)
    extra = swt.load(FOLDER / "run", run.model, run.optimizers)
    run.scheduler.load_state_dict(extra["scheduler"])
    assert repr(extra["kinds"]) == repr(EVERY_KIND)
    assert run.values() == KNOWN["saved"]
    # PyTorch's kernels round differently on other processors.
    losses = [run.step(number) for number in range(SAVED_AFTER, STEPS)]
    torch.testing.assert_close(losses, KNOWN["losses"], rtol=0, atol=1e-4)
    torch.testing.assert_close(run.values(), KNOWN["final"], rtol=0, atol=1e-4)


def layout_of(path):
    """All but the values, and the groups' and the scheduler's options, which are PyTorch's."""
    objects = sw.load(path)
    model, extra = (json.loads(objects[name].tobytes()) for name in ("/model", "/extra/0"))
    for optimizer in model["optimizers"]:
        optimizer["state"] = dict(optimizer["state"]["dict"])["state"]
    kinds = {name: type(each) for name, each in objects.items()}
    return kinds, {**objects.metadata, "save": None}, model, dict(extra["dict"])["kinds"]


def test_a_save_still_has_the_layout_of_version_1(tmp_path):
    run = Run(seed=1)
    run.step(0)
    run.save(tmp_path)
    assert layout_of(tmp_path) == layout_of(FOLDER / "run")


def test_a_later_version_is_refused_by_its_number(tmp_path):
    objects, model = sw.load(FOLDER / "run"), Run(seed=1).model
    sw.save(tmp_path, objects, metadata={**objects.metadata, "stepwell.torch": 2})
    with pytest.raises(ValueError, match=r"version 2 .* upgrade"):
        swt.load(tmp_path, model)
    with pytest.raises(ValueError, match=r"version 2 .* upgrade"):
        swt.offload(model, weights=tmp_path)
