"""Habits that take more than the budget outside it are warned of, and only those."""

import io
import warnings

import pytest
import torch
from tests.python.offload.support import context
from torch import nn

import stepwell.torch as swt

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def model_of(mib, budget):
    parameters = nn.ParameterList(torch.zeros(2**18) for _ in range(mib))
    return swt.offload(parameters, context=context(budget))


def test_pytorchs_adamw_is_warned_of_before_it_makes_more_state_than_the_budget():
    model = model_of(17, "33MB")
    for parameter in model[1:]:
        parameter.sum().backward()
    torch.optim.AdamW(model.parameters()).step()
    model[0].sum().backward()
    optimizer = torch.optim.AdamW(model.parameters())
    with pytest.raises(RuntimeWarning, match=r"34 MiB of state.*swt\.AdamW"):
        optimizer.step()
    assert not optimizer.state


def test_torch_save_is_warned_of_once_when_its_copies_outgrow_the_budget():
    tensors = list(model_of(36, "33MB").parameters())
    for half in (tensors[:18], tensors[18:]):
        torch.save(half, io.BytesIO())
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        torch.save(tensors, io.BytesIO())
    assert ["save_only_model=True" in str(each.message) for each in warned] == [True]
