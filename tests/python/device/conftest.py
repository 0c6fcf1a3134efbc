import gc
import warnings

import pytest

torch = pytest.importorskip("torch")


@pytest.fixture(scope="session", autouse=True)
def device():
    from tests.python.device.support import find_device

    return find_device()


@pytest.fixture(autouse=True)
def _repeatable_and_quiet(device):
    """A fault in a test's queued work shows in that test."""
    # Else each test's collection would walk every module that an earlier one has imported.
    gc.collect()
    gc.freeze()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", category=RuntimeWarning, module=r"stepwell\.torch")
        yield
    getattr(torch, device.type).synchronize()
    gc.collect()
