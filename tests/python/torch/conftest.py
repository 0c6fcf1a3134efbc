import warnings

import pytest

torch = pytest.importorskip("torch")


@pytest.fixture(autouse=True)
def _repeatable_and_quiet():
    """A right loop gets none of the warnings that are meant for a wrong one."""
    torch.manual_seed(0)
    torch.set_num_threads(1)
    with warnings.catch_warnings(), torch.sparse.check_sparse_tensor_invariants(False):
        warnings.filterwarnings("error", category=RuntimeWarning, module=r"stepwell\.torch")
        yield
