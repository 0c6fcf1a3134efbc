import os

import pytest

os.environ["HF_HUB_OFFLINE"] = "1"  # Every model is built here.
torch = pytest.importorskip("torch")


@pytest.fixture(autouse=True)
def _repeatable():
    if torch.__version__ < "2.8":
        pytest.skip("offloading needs PyTorch 2.8")
    torch.manual_seed(0)
    torch.set_num_threads(1)
